"""Blobs in an S3 bucket. Credentials, the region and the endpoint come from AWS's usual variables and files."""

import errno
import io
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tilegate.store.blobs.storage import place_of
from tilegate.store.settings import BadSetting

PATIENCE = Config(connect_timeout=5, read_timeout=60, retries={"mode": "standard", "total_max_attempts": 3})
# With threads, an upload keeps up to ten parts of 8 MiB in memory. Without, it keeps one.
TRANSFER = TransferConfig(use_threads=False)
MARKER = ".tilegate"  # an empty object beside the blobs, which shows that they can be written and read

# The permission that an operation needs, where that is not named after it.
PERMISSIONS = {
    "HeadObject": "GetObject",
    "CreateMultipartUpload": "PutObject",
    "UploadPart": "PutObject",
    "CompleteMultipartUpload": "PutObject",
    "ListMultipartUploads": "ListBucketMultipartUploads",
}

log = logging.getLogger(__name__)


class S3Blobs:
    """Blobs as the objects of a bucket. It needs no right to list the bucket. A refusal is a `PermissionError`."""

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        if not address.netloc or "@" in address.netloc or ":" in address.netloc or address.query:
            raise BadSetting("The blob URL must look like s3://BUCKET/PREFIX. Name a server in AWS_ENDPOINT_URL.")
        self.bucket, self.prefix = address.netloc, f"{unquote(address.path).strip('/')}/".lstrip("/")
        try:
            self._s3 = boto3.session.Session().client("s3", config=PATIENCE)
        except (BotoCoreError, ValueError) as problem:
            raise BadSetting(f"Cannot use S3: {problem}") from None
        self._has_written_marker = False

    def put(self, digest: str, content: IO[bytes]) -> None:
        with _as_os_errors():
            self._s3.upload_fileobj(content, **self._object(digest), Config=TRANSFER)

    def has(self, digest: str) -> bool:
        try:
            with self._reading():
                self._s3.head_object(**self._object(digest))
        except FileNotFoundError:
            return False
        return True

    def open(self, digest: str) -> IO[bytes]:
        with self._reading():
            return io.BufferedReader(_Download(self._s3.get_object(**self._object(digest))["Body"]))

    def delete(self, digest: str) -> None:
        with _as_os_errors():
            self._s3.delete_object(**self._object(digest))

    def tidy(self, seconds: float) -> None:
        try:
            with _as_os_errors():
                for upload in self._uploads_begun_before(time.time() - seconds):
                    with suppress(self._s3.exceptions.NoSuchUpload):  # another worker was quicker
                        self._s3.abort_multipart_upload(Bucket=self.bucket, **upload)
        except PermissionError as refusal:  # a lifecycle rule of the bucket can do the same
            log.warning("unfinished uploads are left in the bucket: %s", refusal.strerror)

    def ping(self) -> None:
        marker = {"Bucket": self.bucket, "Key": self.prefix + MARKER}
        if self._has_written_marker:
            with suppress(FileNotFoundError, PermissionError), _as_os_errors():  # it may only have been deleted
                self._s3.head_object(**marker)
                return
        # Some servers would make a misspelt bucket at the first write. Asking for it takes the right to list.
        with suppress(PermissionError), _as_os_errors():
            self._s3.head_bucket(Bucket=self.bucket)
        with _as_os_errors():
            self._s3.put_object(**marker, Body=b"")
            self._s3.get_object(**marker)["Body"].close()
        self._has_written_marker = True

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Raise `FileNotFoundError` for a blob that is not there.

        To those who may not list a bucket, S3 answers 403 for a missing key. If the marker can be read, that is why.
        """
        try:
            with _as_os_errors():
                yield
        except PermissionError as refusal:
            self.ping()
            raise FileNotFoundError(errno.ENOENT, "S3 has no such object") from refusal

    def _uploads_begun_before(self, moment: float) -> Iterator[dict[str, str]]:
        pages = self._s3.get_paginator("list_multipart_uploads").paginate(Bucket=self.bucket, Prefix=self.prefix)
        for upload in (upload for page in pages for upload in page.get("Uploads", [])):
            ours = upload["Key"].startswith(self.prefix) and len(upload["Key"]) == len(self._key("0" * 64))
            if ours and "Initiated" in upload and upload["Initiated"].timestamp() < moment:
                yield {"Key": upload["Key"], "UploadId": upload["UploadId"]}

    def _object(self, digest: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self._key(digest)}

    def _key(self, digest: str) -> str:
        return self.prefix + place_of(digest)


class _Download(io.RawIOBase):
    """An object's body, which raises `OSError` if it is cut short."""

    def __init__(self, body: Any) -> None:
        self._body = body

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_os_errors():
            chunk = self._body.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._body.close()
        super().close()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise S3's failures as `OSError`.

    The message names no endpoint, since it may reach a report. The cause does, for the log.
    """
    try:
        yield
    except ClientError as problem:
        raise _os_error(problem) from problem
    except BotoCoreError as problem:
        raise OSError(errno.EIO, f"S3 failed with {type(problem).__name__}") from problem


def _os_error(problem: ClientError) -> OSError:
    status, operation = problem.response["ResponseMetadata"]["HTTPStatusCode"], problem.operation_name
    code = problem.response.get("Error", {}).get("Code", "")
    answer = f"S3 answered {operation} with {status}" + (f" {code}" if code.isalpha() else "")
    if status == 403:
        advice = f"check the credentials, and that they allow s3:{PERMISSIONS.get(operation, operation)}"
        return OSError(errno.EACCES, f"{answer}: {advice}")
    return OSError(errno.ENOENT if status == 404 else errno.EIO, answer)
