"""Compiles an ONNX model as `tvm.compile` does by default, under a recorder. This serves a worker's requests."""

import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from tilegate.adapters.recordings.journal import brief
from tilegate.adapters.recordings.wire import Unsupported
from tilegate.adapters.tvm.recorder import Recorder


def record(path: str, folder: str, shapes: dict[str, list[int]]) -> None:
    """Import a model for inputs of these shapes, and compile it for this processor."""
    try:
        module = from_onnx(onnx.load(path), shape_dict=shapes)
    except Exception as problem:  # the importer has no base class for its errors
        raise Unsupported(brief(problem)) from None
    with tvm.transform.PassContext(instruments=[Recorder(folder)]):
        tvm.compile(relax.transform.DecomposeOpsForInference()(module), target="llvm")
