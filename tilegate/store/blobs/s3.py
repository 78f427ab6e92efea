"""Blobs in an S3 bucket. Credentials, the region and the endpoint come from AWS's usual variables and files."""

import errno
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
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


class S3Blobs:
    """Blobs as the objects of a bucket."""

    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        if not address.netloc or "@" in address.netloc or ":" in address.netloc or address.query:
            raise BadSetting("The blob URL must look like s3://BUCKET/PREFIX. Name a server in AWS_ENDPOINT_URL.")
        self.bucket, self.prefix = address.netloc, f"{unquote(address.path).strip('/')}/".lstrip("/")
        try:
            self._s3 = boto3.session.Session().client("s3", config=PATIENCE)
        except (BotoCoreError, ValueError) as problem:
            raise BadSetting(f"Cannot use S3: {problem}") from None

    def put(self, digest: str, content: IO[bytes]) -> None:
        with _as_os_errors():
            self._s3.upload_fileobj(content, **self._object(digest), Config=TRANSFER)

    def has(self, digest: str) -> bool:
        try:
            with _as_os_errors():
                self._s3.head_object(**self._object(digest))
        except FileNotFoundError:
            return False
        return True

    def open(self, digest: str) -> IO[bytes]:
        with _as_os_errors():
            return io.BufferedReader(_Download(self._s3.get_object(**self._object(digest))["Body"]))

    def delete(self, digest: str) -> None:
        with _as_os_errors():
            self._s3.delete_object(**self._object(digest))

    def tidy(self, seconds: float) -> None:
        with _as_os_errors():
            for upload in self._s3.list_multipart_uploads(Bucket=self.bucket, Prefix=self.prefix).get("Uploads", []):
                ours = upload["Key"].startswith(self.prefix) and len(upload["Key"]) == len(self._key("0" * 64))
                if ours and "Initiated" in upload and upload["Initiated"].timestamp() < time.time() - seconds:
                    self._s3.abort_multipart_upload(Bucket=self.bucket, Key=upload["Key"], UploadId=upload["UploadId"])

    def ping(self) -> None:
        with _as_os_errors():
            self._s3.head_bucket(Bucket=self.bucket)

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
        status = problem.response["ResponseMetadata"]["HTTPStatusCode"]
        raise OSError(errno.ENOENT if status == 404 else errno.EIO, f"S3 answered {status}") from problem
    except BotoCoreError as problem:
        raise OSError(errno.EIO, f"S3 failed with {type(problem).__name__}") from problem
