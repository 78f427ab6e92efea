import io
import shutil
from types import SimpleNamespace

import pytest

from tilegate.util.archives import Archive, BadArchive, stream

CONTENT = bytes(range(256)) * 40
ZIP = b"".join(stream({"a/b": lambda: io.BytesIO(CONTENT)}))


def test_a_streamed_archive_unpacks(tmp_path):
    with Archive(io.BytesIO(ZIP)) as archive:
        archive.unpack(tmp_path)
    assert (tmp_path / "a/b").read_bytes() == CONTENT


@pytest.mark.parametrize("content", [b"", ZIP[:-30], ZIP[:60] + bytes(40) + ZIP[100:]], ids=["empty", "cut", "garbled"])
def test_any_damage_is_one_exception(content):
    with pytest.raises(BadArchive, match="damaged"):
        Archive(io.BytesIO(content)).read("a/b")


def test_an_archive_that_would_fill_the_disk_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    with pytest.raises(BadArchive, match="unpacks to 10,240 bytes"):
        Archive(io.BytesIO(ZIP)).unpack(tmp_path)
    assert not any(tmp_path.iterdir())
