"""A compiler that is tested by its trace: a user's script records each graph's passes, and we check the folder."""

import runpy
import tempfile
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from tilegate import api
from tilegate.checks.pass_faults import PASS_RAISED
from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays
from tilegate.fuzz.isolation import blaming
from tilegate.report import Progress, Report

RECORD = "record"  # the function, and the pass that is blamed for what its trace does not show

Record = Callable[[onnx.ModelProto, Arrays, Path], Mapping[str, Any] | None]


@cache
def load_recorder(script: Path) -> Record:
    try:
        record: Record | None = runpy.run_path(str(script)).get(RECORD)
    except (Exception, SystemExit) as problem:
        raise Rejected(f"The recorder {script} cannot be loaded: {type(problem).__name__}: {problem}") from None
    if not callable(record):
        raise Rejected(f"The recorder {script} has no function {RECORD}(model, inputs, folder).")
    return record


def trace_of(script: Path, model: onnx.ModelProto, inputs: Arrays, progress: Progress, **arguments: Any) -> Report:
    """Record one graph's passes, and check them. What the script returns overrules the arguments of that check."""
    arguments["inputs"] = [inputs]
    with tempfile.TemporaryDirectory(prefix="tilegate-fuzz-") as scratch:
        (folder := Path(scratch, "trace")).mkdir()
        progress.started(RECORD)
        try:
            arguments |= load_recorder(script)(onnx.load_from_string(model.SerializeToString()), inputs, folder) or {}
        except Rejected as reason:
            return Report(verdict="rejected", summary=str(reason))
        except Exception as problem:
            message, log = f"The compiler raised {type(problem).__name__}: {problem}", traceback.format_exc()
            so_far = api.trace(folder, progress=progress, **arguments).report
            raised = PASS_RAISED.finding(message, phase="during", log=log)
            return so_far if so_far.verdict == "failed" else blaming(RECORD, raised)
        return api.trace(folder, progress=progress, **arguments).report
