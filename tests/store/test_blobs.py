import hashlib
import io
import tracemalloc

import pytest

from tilegate.store.blobs import FolderBlobs, open_blobs
from tilegate.store.settings import BadSetting

DIGEST = hashlib.sha256(b"weights").hexdigest()


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def test_equal_content_is_kept_once_under_its_digest(tmp_path):
    blobs = FolderBlobs(tmp_path)
    for _ in range(2):
        blobs.put(DIGEST, io.BytesIO(b"weights"))
    assert files_in(tmp_path) == [DIGEST]
    with blobs.open(DIGEST) as blob:
        assert blob.read() == b"weights"


def test_a_stream_that_breaks_leaves_nothing_behind(tmp_path):
    class Breaking(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError("cut off")
            return super().read(size)

    with pytest.raises(OSError, match="cut off"):
        FolderBlobs(tmp_path).put(DIGEST, Breaking(b"half"))
    assert files_in(tmp_path) == []


def test_a_large_file_is_streamed(tmp_path):
    with (tmp_path / "large").open("w+b") as large:
        large.truncate(2**25)
        tracemalloc.start()
        FolderBlobs(tmp_path / "blobs").put(DIGEST, large)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 2**22


def test_only_a_digest_can_be_opened(tmp_path):
    with pytest.raises(ValueError, match="not a digest"):
        FolderBlobs(tmp_path).open("../jobs.db")


def test_a_blob_url_is_a_path_or_a_file_url(tmp_path):
    folder = tmp_path / "a b%20#c"
    assert open_blobs(str(folder)).root == open_blobs(folder.as_uri()).root == folder
    with pytest.raises(BadSetting, match="must be a folder"):
        open_blobs("ftp://127.0.0.1/blobs")
