"""The S3 backend under narrow policies. SeaweedFS has rules of its own for these, so a small server plays AWS's."""

import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tilegate.store.blobs.s3 import MARKER, S3Blobs
from tilegate.store.blobs.storage import place_of

DIGEST = hashlib.sha256(b"weights").hexdigest()
DOCUMENTED = {"GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload", "ListBucketMultipartUploads"}


class Bucket(BaseHTTPRequestHandler):
    """Its users may never list it, so a missing key is refused. It lists unfinished uploads two to a page."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        address, objects = urlsplit(self.path), self.server.objects
        key, query = address.path.removeprefix("/bucket/"), parse_qs(address.query, keep_blank_values=True)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        action = self.action(query)
        if action not in self.server.allowed or (action == "GetObject" and key not in objects):
            self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        elif action == "ListBucketMultipartUploads":
            self.reply(200, self.page(after=query.get("upload-id-marker", [""])[0]))
        elif action == "AbortMultipartUpload":
            del self.server.uploads[query["uploadId"][0]]
            self.reply(204)
        elif action == "PutObject":
            objects[key] = body
            self.reply(200)
        else:
            self.reply(200, objects[key])

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def action(self, query):
        if "uploads" in query:
            return "ListBucketMultipartUploads"
        if "uploadId" in query:
            return "AbortMultipartUpload"
        return {"PUT": "PutObject", "DELETE": "DeleteObject"}.get(self.command, "GetObject")

    def page(self, after):
        left = sorted(each for each in self.server.uploads.items() if each[0] > after)
        rows = "".join(
            f"<Upload><Key>{key}</Key><UploadId>{name}</UploadId><Initiated>2020-01-01T00:00:00Z</Initiated></Upload>"
            for name, key in left[:2]
        )
        if len(left) > 2:
            rows += f"<IsTruncated>true</IsTruncated><NextKeyMarker>{left[1][1]}</NextKeyMarker>"
            rows += f"<NextUploadIdMarker>{left[1][0]}</NextUploadIdMarker>"
        return f"<ListMultipartUploadsResult>{rows}</ListMultipartUploadsResult>".encode()

    def reply(self, status, content=b""):
        self.send_response(status)
        self.send_header("content-length", str(len(content)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, server.uploads, server.allowed = {}, {}, set(DOCUMENTED)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def blobs(bucket):
    return S3Blobs("s3://bucket/blobs")


def test_without_the_right_to_list_a_missing_blob_is_only_missing(bucket, blobs):
    blobs.ping()
    assert not blobs.has(DIGEST)
    del bucket.objects[f"blobs/{MARKER}"]
    with pytest.raises(FileNotFoundError):
        blobs.open(DIGEST)
    blobs.put(DIGEST, io.BytesIO(b"weights"))
    with blobs.open(DIGEST) as blob:
        assert blobs.has(DIGEST) and blob.read() == b"weights"


@pytest.mark.parametrize("operation", ["GetObject", "PutObject"])
def test_a_refusal_is_never_taken_for_a_missing_blob_and_names_what_is_needed(bucket, blobs, operation):
    bucket.allowed.remove(operation)
    for use in (blobs.ping, lambda: blobs.has(DIGEST), lambda: blobs.open(DIGEST)):
        with pytest.raises(PermissionError, match=f"{operation} with 403 AccessDenied: .* allow s3:{operation}$"):
            use()


def test_tidying_reads_every_page_and_spares_others_uploads(bucket, blobs):
    bucket.uploads |= {str(number): f"blobs/{place_of(DIGEST)}" for number in range(5)} | {"2a": "blobs/another's"}
    blobs.tidy(3600)
    assert list(bucket.uploads) == ["2a"]


def test_tidying_that_is_not_allowed_is_only_a_warning(bucket, blobs, caplog):
    bucket.allowed.remove("ListBucketMultipartUploads")
    blobs.tidy(3600)
    assert "allow s3:ListBucketMultipartUploads" in caplog.text
