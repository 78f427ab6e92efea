"""An ONNX model's files: the model in any of its forms, and the external data beside it."""

import hashlib
import math
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError, Message

from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes, opened
from tilegate.frontends.onnx.limits import require_within_limits

_FIRST_BYTE = b"\x08"  # the tag of `ir_version`, which every writer puts first


def parts_of(message: Message) -> Iterator[Message]:
    """Yield a protobuf and every message inside it, but for those inside tensors."""
    stack = [message]
    while stack:
        yield (part := stack.pop())
        if not isinstance(part, onnx.TensorProto):
            for field, value in part.ListFields():
                if field.message_type is not None:
                    stack.extend([value] if isinstance(value, Message) else value)


def tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    """Yield every tensor anywhere in a protobuf: in attributes, subgraphs, functions and sparse tensors too."""
    return (part for part in parts_of(message) if isinstance(part, onnx.TensorProto))


def external_files(path: Path) -> list[str]:
    """List the locations that a model keeps external data in, unchecked, or none if it is not readable ONNX."""
    try:
        model = ModelFile(Path(path)).load()
    except Rejected:
        return []
    return list(dict.fromkeys(_entries(tensor).get("location", "") for tensor in external_tensors(model)))


def save_model(model: onnx.ModelProto, path: Path) -> None:
    """Save a model as one file, or with external data if its weights are past what one can hold."""
    if sum(math.prod(tensor.dims) for tensor in tensors_in(model)) < 2**27:
        path.write_bytes(model.SerializeToString())
    else:
        onnx.save(model, path, "protobuf", save_as_external_data=True, location=f"{path.name}.data")


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in tensors_in(model) if is_external(tensor)]


def is_external(tensor: onnx.TensorProto) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {str(entry.key): str(entry.value) for entry in tensor.external_data}


@dataclass(frozen=True)
class ModelFile:
    given: Path | bytes

    @property
    def name(self) -> str:
        return self.given.name if isinstance(self.given, Path) else "The graph"

    @property
    def folder(self) -> Path | None:
        return self.given.absolute().parent if isinstance(self.given, Path) else None

    def load(self) -> onnx.ModelProto:
        """Read the model, without its external data."""
        return self.parse(graph_bytes(self.given, self.name))

    def digest(self) -> bytes:
        """Hash the model, without its external data."""
        if not isinstance(self.given, Path):
            return hashlib.sha256(self.given).digest()
        with self.given.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def load_whole(self) -> onnx.ModelProto:
        model = self.load()
        ExternalData(self, model)  # refuses locations outside the folder
        onnx.load_external_data_for_model(model, str(self.folder))
        return model

    def as_plain_file(self, spare: Path) -> Path:
        """Get a path to the model as binary ONNX: the file itself if it is that, or else `spare`, written now."""
        with opened(self.given, self.name) as file:
            if isinstance(self.given, Path) and file.read(1) == _FIRST_BYTE:
                return self.given.absolute()
        save_model(self.load_whole(), spare)
        return spare

    def parse(self, content: bytes) -> onnx.ModelProto:
        text = as_text(content)
        model = self._from_binary(content) if text is None else self._from_text(text)
        if not model.HasField("graph"):
            raise Rejected(f"{self.name} holds no graph: it is truncated, or not an ONNX model.")
        require_within_limits(model)  # here, since ONNX's checker and the runtimes would expand its functions too
        return model

    def _from_binary(self, content: bytes) -> onnx.ModelProto:
        model = onnx.ModelProto()
        try:
            model.ParseFromString(content)
        except DecodeError:
            if content.startswith(_FIRST_BYTE):
                raise Rejected(f"{self.name} is truncated or damaged, or its subgraphs nest too deeply.") from None
            raise Rejected(f"{self.name} is not a graph: not ONNX, TFLite or tilegate's JSON.") from None
        return model

    def _from_text(self, text: str) -> onnx.ModelProto:
        start = re.sub(r"(?m)^\s*#.*", "", text[:10_000]).lstrip()
        model = onnx.ModelProto()
        try:
            if start.startswith("{"):
                json_format.Parse(text, model)
            elif re.match(r"\w+\s*[:{]", start):
                text_format.Parse(text, model)
            elif start.startswith("<") or "=>" in text:
                model = onnx.parser.parse_model(text)
            else:
                raise Rejected(f"{self.name} is text, but not a graph: neither ONNX nor tilegate's JSON form.")
        except (
            json_format.Error,
            text_format.Error,
            onnx.parser.ParseError,
            ValueError,
            RuntimeError,
            IndexError,
        ) as problem:
            detail = problem.args[0].decode(errors="replace") if isinstance(problem.args[0], bytes) else str(problem)
            raise Rejected(f"{self.name} cannot be parsed as ONNX text: {' '.join(detail.split())[:300]}") from None
        return model


class ExternalData:
    """Maps a model's external data. Every location is checked before any file is opened."""

    def __init__(self, file: ModelFile, model: onnx.ModelProto) -> None:
        self.file = file
        locations = dict.fromkeys(_entries(tensor).get("location", "") for tensor in external_tensors(model))
        paths = {location: self._confined(location) for location in locations}
        self.maps = {location: self._map(location, path) for location, path in paths.items()}

    def bytes_of(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        entries = _entries(tensor)
        location = entries.get("location", "")
        offset, length = entries.get("offset", "0"), entries.get("length", str(size))
        if not offset.isdecimal() or length != str(size):
            raise ValueError(f"it needs {size:,} bytes, but names offset {offset!r} and length {length!r}")
        data = self.maps[location][int(offset) : int(offset) + size]
        if len(data) < size:
            raise Rejected(f"{_base(location)} is truncated: it ends before the weight {tensor.name!r} does.")
        return data

    def _confined(self, location: str) -> Path:
        name, folder = self.file.name, self.file.folder
        if folder is None:
            raise Rejected(f"{name} keeps weights in {_base(location)!r}, so it must be given as a path.")
        try:
            path = (folder / location).resolve()
        except (ValueError, OSError, RuntimeError):
            raise Rejected(f"{name} keeps weights in {location!r}, which is no usable path.") from None
        parts = PurePosixPath(location)
        if parts.is_absolute() or ".." in parts.parts or not path.is_relative_to(folder.resolve()):
            raise Rejected(f"{name} keeps weights in {location!r}, which is outside its folder and is not read.")
        return path

    def _map(self, location: str, path: Path) -> memoryview:
        if not path.exists():
            raise Rejected(
                f"{self.file.name} keeps weights in {location!r}, which is missing. It belongs beside the model."
            )
        with opened(path, _base(location)) as file:
            if file.read(23) == b"version https://git-lfs":
                raise Rejected(f"{_base(location)} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _base(location: str) -> str:
    return PurePosixPath(location).name
