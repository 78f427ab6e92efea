"""A job's uploads, laid out in a fresh folder.

graph/        the graph and its weights, and nothing else: the compiler confines external data to this folder
inputs-K/     each file under the name that the user gave it, which is the name that messages use
expected-K/
target/
tmp/          the compiler's temporary files, so that they go with the job however it ends
"""

import json
import re
import shutil
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from tilegate.report.encoding import as_json
from tilegate.store.blobs import CHUNK_BYTES, Blobs
from tilegate.store.request import JobRequest, Upload

from .compiler import Submission

RecordT = TypeVar("RecordT", bound=BaseModel)


def lay_out(request: JobRequest, blobs: Blobs, root: Path) -> Submission:
    def copy(upload: Upload, folder: str) -> Path:  # not a link: ONNX's readers refuse both kinds
        path = root / folder / upload.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with blobs.open(upload.digest) as source, path.open("xb") as destination:
            shutil.copyfileobj(source, destination, CHUNK_BYTES)
        return path

    for weights in request.weights:
        copy(weights, "graph")
    (root / "tmp").mkdir()
    return Submission(
        graph=copy(request.graph, "graph"),
        inputs=[copy(upload, f"inputs-{k}") for k, upload in enumerate(request.inputs)],
        expected=[copy(upload, f"expected-{k}") for k, upload in enumerate(request.expected)],
        target=copy(request.target, "target").read_bytes() if request.target else request.options.target,
        options=request.options.of_check(),
        tmp=root / "tmp",
    )


def without_paths(record: RecordT, root: Path) -> RecordT:
    """Cut the server's folders out of a report. A message quoted from a library may hold a whole path."""
    folder = re.escape(json.dumps(str(root), ensure_ascii=False)[1:-1])
    return record.model_validate_json(re.sub(rf"{folder}(/[\w-]+/)?", "", as_json(record)))
