import hashlib
import io
import random
import tracemalloc

import pytest

from tilegate.store.blobs.storage import FolderBlobs, open_blobs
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


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path):
    if request.param == "folder":
        return open_blobs(str(tmp_path))
    return open_blobs(request.getfixturevalue("s3").new_bucket() + "/a prefix")


def test_a_blob_can_be_stored_read_and_deleted(blobs):
    content = random.randbytes(9 * 2**20)  # more than one part of an upload to S3
    blobs.ping()
    assert not blobs.has(DIGEST)
    blobs.put(DIGEST, io.BytesIO(content))
    blobs.tidy(0)
    with blobs.open(DIGEST) as blob:
        assert blobs.has(DIGEST) and blob.read() == content
    for _ in range(2):
        blobs.delete(DIGEST)
    with pytest.raises(FileNotFoundError):
        blobs.open(DIGEST)


def test_s3_failures_are_os_errors_that_name_no_server(s3, monkeypatch):
    with pytest.raises(OSError, match=r"S3 answered HeadBucket with 404$"):
        open_blobs("s3://no-such-bucket").ping()
    bucket = s3.new_bucket()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(PermissionError, match=r"S3 answered PutObject with 403 \w+: check the [\w ,]+ s3:PutObject$"):
        open_blobs(bucket).put(DIGEST, io.BytesIO(b"weights"))
    with pytest.raises(BadSetting, match="AWS_ENDPOINT_URL"):
        open_blobs("s3://127.0.0.1:1/bucket")
