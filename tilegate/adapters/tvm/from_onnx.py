"""Records TVM's default pipeline on an ONNX model, in a process of its own."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilegate.adapters.recordings.journal import JOURNAL
from tilegate.adapters.recordings.worker import Worker
from tilegate.adapters.tvm.snapshot import TvmRecording
from tilegate.errors import Rejected
from tilegate.runtimes import NoAnswer


def record_onnx(
    model: str | os.PathLike[str], folder: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]] | None = None
) -> None:
    """Write a folder for `tilegate.trace`. `shapes` fixes inputs whose sizes are dynamic.

    Raises `Rejected` if TVM is missing, or cannot import the model. A later crash is in the recording.
    """
    (journal := Path(folder, JOURNAL)).unlink(missing_ok=True)
    python = os.environ.get("TILEGATE_TVM_PYTHON") or sys.executable
    worker = Worker(python, "tilegate.adapters.tvm.default_pipeline", {}, TvmRecording.hidden)
    sizes = {name: list(map(int, shape)) for name, shape in (shapes or {}).items()}
    try:
        worker.ask("record", str(Path(model).absolute()), str(Path(folder).absolute()), sizes)
    except NoAnswer as reason:
        if not journal.exists():
            raise Rejected(f"TVM cannot import {Path(model).name}: {reason}") from None
    finally:
        worker.stop()
