"""A job's uploads, laid out in a fresh folder.

graph/        the graph or the snapshots, and their weights: the compiler confines external data to this folder
inputs-K/     each file under the name that the user gave it, which is the name that messages use
expected-K/
target/
details/      of a report that was made elsewhere, which lies in graph/
tmp/          the compiler's temporary files, so that they go with the job however it ends
out/          what the compiler leaves here becomes the job's artifacts
"""

import errno
import json
import re
import shutil
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tilegate.report.encoding import as_json
from tilegate.store.blobs.ownership import BlobDamaged, BlobLost, BlobOwnership
from tilegate.store.blobs.storage import CHUNK_BYTES
from tilegate.store.database import storable
from tilegate.store.jobs.request import JobRequest, Upload

from .compiler import Submission

RecordT = TypeVar("RecordT", bound=BaseModel)


def lay_out(request: JobRequest, ownership: BlobOwnership, root: Path) -> Submission:
    """Copy a job's files, each held to its digest. Raises `BlobLost`."""

    def copy(upload: Upload, folder: str) -> Path:  # not a link: ONNX's readers refuse both kinds
        path = root / folder / upload.name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with ownership.open(upload.digest) as source, path.open("xb") as destination:
                shutil.copyfileobj(source, destination, CHUNK_BYTES)
        except BlobDamaged:
            ownership.discard_if_damaged(upload.digest)
            raise BlobDamaged(errno.EBADMSG, f"{upload.name} is damaged in the blob store: send it again") from None
        except BlobLost:
            raise BlobLost(errno.ENOENT, f"{upload.name} is missing from the blob store: send it again") from None
        return path

    for upload in request.folder:
        copy(upload, "graph")
    for folder in ("tmp", "out"):
        (root / folder).mkdir()
    graph = root / "graph" / (request.graph.name if request.graph else "")
    return Submission(
        kind=request.kind,
        graph=copy(request.report, "graph") if request.report else graph,
        inputs=[copy(upload, f"inputs-{k}") for k, upload in enumerate(request.inputs)],
        expected=[copy(upload, f"expected-{k}") for k, upload in enumerate(request.expected)],
        target=copy(request.target, "target").read_bytes() if request.target else request.options.target,
        options=request.options.of_check(),
        devices=request.options.devices,
        pipeline=request.options.pipeline,
        seconds=request.seconds,
        tmp=root / "tmp",
        out=root / "out",
        share=request.share,
        details=copy(request.details, "details") if request.details else None,
    )


def keep_artifacts(out: Path, ownership: BlobOwnership, project: str) -> dict[str, str]:
    """Store each file in the folder, and return the digests by name."""
    artifacts = {}
    for path in sorted(out.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                artifacts[storable(path.relative_to(out).as_posix())] = ownership.keep(project, file)
    return artifacts


def without_paths(record: RecordT, root: Path) -> RecordT:
    """Cut the server's folders out of a report. A message quoted from a library may hold a whole path."""
    folder = re.escape(json.dumps(str(root), ensure_ascii=False)[1:-1])
    return record.model_validate_json(re.sub(rf"{folder}(/[\w-]+/)?", "", as_json(record)))
