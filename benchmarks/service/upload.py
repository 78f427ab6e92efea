"""How much an upload of 1 GiB adds to the API's peak memory, by each route, into a folder and into S3."""

import os
from functools import partial
from pathlib import Path

import httpx

from benchmarks.service.measuring import memory_bytes
from tests.support.cluster import cluster
from tests.support.processes import EXAMPLES
from tests.support.servers import S3
from tilegate.client import Client


def as_a_blob(url: str, path: Path) -> None:
    with Client(url) as client:
        client.submit(EXAMPLES / "mlp.onnx", [path])


def as_a_part(url: str, path: Path) -> None:
    with path.open("rb") as file:
        httpx.post(f"{url}/v1/jobs", files={"graph": file}, timeout=600).raise_for_status()


def main() -> None:
    with cluster() as servers, S3() as s3:
        os.environ |= S3.ACCOUNT | {"AWS_ENDPOINT_URL": s3.url}
        for storage, urls in {"folder": {}, "S3": {"blob_url": s3.new_bucket()}}.items():
            for route, send in {"PUT /v1/blobs": as_a_blob, "multipart": as_a_part}.items():
                with (path := servers.folder / "large").open("wb") as file:
                    file.write(os.urandom(32))  # so that the service does not hold it already
                    file.truncate(2**30)
                with servers.api(**urls) as api:
                    memory = partial(memory_bytes, api.process.pid)
                    before = memory("VmRSS")
                    send(api.url, path)
                    print(f"{storage:8}{route:15}{(memory('VmHWM') - before) / 1e6:5.0f} MB more")


if __name__ == "__main__":
    main()
