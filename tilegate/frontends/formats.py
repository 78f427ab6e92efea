"""Reading a submitted file, and naming what it is when that is not what was asked for."""

import gzip
import io
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tilegate.errors import Rejected

MAX_GRAPH_BYTES = 2**31 - 1  # the most that one protobuf can hold
HEAD_BYTES = 4096
GZIP = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 24

_EXPORT = "Export it to ONNX first."
_UNPACK = "Unpack it first."
# Each pattern is matched at the start of a file.
_FOREIGN = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the file itself."),
    (rb"(?i)\s*<(!doctype html|html|head|body)", "an HTML page", "A download probably saved an error page."),
    (rb"\s*<\?xml", "an XML document", "A download may have saved an error page."),
    (rb"PK\x03\x04.{26}[^/]*/(data\.pkl|\.?data/|code/|version|byteorder|archive_format)", "a PyTorch file", _EXPORT),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", "a PyTorch file", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", "tilegate never unpickles, since that can run code."),
    (rb".{4}ORTM", "a model in ONNX Runtime's own format", "Send the ONNX file that it was made from."),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"GGUF", "a GGUF model", _EXPORT),
    (rb"\x93NUMPY", "a numpy array", "It may be meant as an input."),
    (rb"PK\x03\x04.{26}[^\0]{1,200}?\.npy", "an archive of numpy arrays", "It may be meant as an input."),
    (rb'.{4}\0{4}\{"', "a safetensors file", "That holds tensors only."),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd", "a compressed file", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "Decode it and save the array."),
)


def refuse_foreign(head: bytes, name: str, wanted: str) -> None:
    for pattern, what, advice in _FOREIGN:
        if re.match(pattern, head.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise Rejected(f"{name} is {what}, not {wanted}. {advice}")


@contextmanager
def opened(given: Path | bytes, name: str) -> Iterator[IO[bytes]]:
    """A seekable stream that is not empty. The system's errors become the user's, without the folder's name."""
    try:
        if isinstance(given, Path) and not stat.S_ISREG(given.stat().st_mode):
            raise Rejected(f"{name} is {'a folder, ' if given.is_dir() else ''}not a regular file.")
        with given.open("rb") if isinstance(given, Path) else io.BytesIO(given) as file:
            if not peek(file):
                raise Rejected(f"{name} is empty.")
            yield file
    except OSError as problem:
        raise Rejected(f"{name} cannot be read: {problem.strerror or problem}.") from None


def peek(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return head


def length(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


def graph_bytes(given: Path | bytes, name: str) -> bytes:
    """A graph file's content, unpacked if it is gzipped."""
    with opened(given, name) as file:
        if peek(file).startswith(GZIP):
            content = gunzip(file, name)
        else:
            refuse_foreign(peek(file), name, "a graph")
            _require_within_limit(length(file), name)
            return file.read()
    if not content:
        raise Rejected(f"{name} is empty once unpacked.")
    refuse_foreign(content[:HEAD_BYTES], name, "a graph")
    return content


def gunzip(file: IO[bytes], name: str) -> bytes:
    """Measures first and keeps nothing, so that a small file which unpacks without end costs no memory."""
    try:
        with gzip.open(file) as stream:
            while stream.read(_CHUNK_BYTES):
                _require_within_limit(stream.tell(), f"{name}, unpacked,")
            size = stream.tell()
            stream.seek(0)
            return stream.read(size)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Rejected(f"{name} is gzipped, but truncated or damaged.") from None


def _require_within_limit(size: int, name: str) -> None:
    if size > MAX_GRAPH_BYTES:
        raise Rejected(
            f"{name} is past the limit of {MAX_GRAPH_BYTES:,} bytes for one file. "
            "A larger model keeps its weights as external data."
        )


def as_text(content: bytes) -> str | None:
    """The content if it is text, without a byte order mark or Windows line ends."""
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    if re.search(r"[\x00-\x08\x0e-\x1f]", content[:HEAD_BYTES].decode(encoding, "ignore")):
        return None
    try:
        return content.decode(encoding).replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None
