"""Two other implementations of ONNX. Each reads the submitted file afresh, and sees nothing of the import."""

import ctypes
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tilegate.frontends.formats import opened, peek
from tilegate.frontends.inputs import Port
from tilegate.frontends.onnx.files import ExternalData, ModelFile, external_tensors
from tilegate.frontends.onnx.structure import arrange, subgraphs
from tilegate.frontends.onnx.support import all_nodes
from tilegate.frontends.onnx.tensors import external_array
from tilegate.frontends.source import Arrays, NoAnswer, Witness
from tilegate.ir import UNTYPED
from tilegate.ir.dtypes import dtype_name

Runner = Callable[[list[str], Arrays], Any]


def witnesses(file: ModelFile, outputs: Sequence[Port]) -> list[Witness]:
    starts = {"onnxruntime": _onnxruntime, "onnx.reference": _reference}
    return [Witness(name, partial(_ask, start, file, outputs)) for name, start in starts.items()]


def _ask(
    start: Callable[[ModelFile, Sequence[str]], Runner],
    file: ModelFile,
    outputs: Sequence[Port],
    input_sets: Sequence[Arrays],
    inner: Sequence[str],
) -> list[Arrays]:
    names = list(dict.fromkeys([*(port.name for port in outputs), *inner]))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            run = start(file, names[len(outputs) :])
            answers = [dict(zip(names, map(_plain, run(names, dict(each))), strict=True)) for each in input_sets]
    except Exception as problem:  # neither has a base class for its errors
        message = " ".join(str(problem).split()).replace(f"{file.folder}/", "")
        raise NoAnswer(message[:300] or type(problem).__name__) from None
    del run
    _give_back_memory()
    for answer in answers:
        _require_declared(answer, outputs)
    return answers


def _give_back_memory() -> None:
    """glibc keeps what was freed, which here is a copy of every weight."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)


def _onnxruntime(file: ModelFile, inner: Sequence[str]) -> Runner:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")  # it would hold each weight twice
    options.add_session_config_entry("session.load_model_format", "ONNX")
    if inner or not _is_plain(file):
        model: str | bytes = _exposing(file, inner).SerializeToString()
        if file.folder:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(file.folder))
    else:
        model = str(file.given.absolute()) if isinstance(file.given, Path) else file.given
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    runner: Runner = session.run
    return runner


def _reference(file: ModelFile, inner: Sequence[str]) -> Runner:
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    class Erf(OpRun):
        """Its own rounds every result to float32."""

        def _run(self, x: Any) -> Any:
            return (np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype),)

    model = _exposing(file, inner)
    arrange(model)
    for node, _ in all_nodes(model):
        _decline_known_defects(node)
    external = ExternalData(file, model)
    for tensor in external_tensors(model):
        tensor.CopyFrom(numpy_helper.from_array(external_array(tensor, external), tensor.name))
    return ReferenceEvaluator(model, new_ops=[Erf]).run


def _decline_known_defects(node: onnx.NodeProto) -> None:
    """No answer is better than a wrong one, which would be blamed on the import."""
    if node.op_type == "Optional":
        raise NoAnswer("it takes an optional for a sequence of one")
    if node.op_type != "Loop":
        return
    if not all(node.input[1:2]):
        raise NoAnswer("it takes a Loop with no condition to have no trips")
    stacked = (output for _, body in subgraphs(node) for output in body.output[len(node.input) - 1 :])
    if any(len(output.type.tensor_type.shape.dim) != 1 for output in stacked):
        raise NoAnswer("it stacks a Loop's outputs rightly only if they are vectors")


def _is_plain(file: ModelFile) -> bool:
    """Whether it is a binary protobuf as it stands, and not gzip or text."""
    with opened(file.given, file.name) as stream:
        return peek(stream).startswith(b"\x08")


def _exposing(file: ModelFile, inner: Sequence[str]) -> onnx.ModelProto:
    model = file.load()
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    return model


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value


def _require_declared(answer: Arrays, outputs: Sequence[Port]) -> None:
    for port in outputs:
        value = answer[port.name]
        dtype = dtype_name(value.dtype) if isinstance(value, np.ndarray) else type(value).__name__
        if not port.container and port.dtype not in (dtype, UNTYPED.dtype):
            raise NoAnswer(f"it gives {port.name!r} as {dtype}, where the graph declares {port.dtype}")
