"""The host: it runs the small ONNX model that a `host` op carries."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from tilegate.frontends.onnx.files import external_tensors
from tilegate.ops import Trap
from tilegate.runtimes.onnx_models import as_array, brief
from tilegate.runtimes.onnx_reference import OnnxReference, evaluator


class HostAnswer(NamedTuple):
    runtime: str
    results: list[Any]


def run_on_host(model: bytes, operands: Sequence[Any]) -> list[Any]:
    """Return a host op's results. This is the `Host` that the simulator is handed."""
    return next(host_answers(model, operands)).results


def host_answers(content: bytes, operands: Sequence[Any]) -> Iterator[HostAnswer]:
    """Yield the host's own answer, and then that of each other implementation. Raises `Trap` if there is none."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise Trap("host-op-failed", "its `model` is not ONNX") from None
    if external_tensors(model):
        raise Trap("host-op-failed", "its `model` names external data, which a host op may not")
    try:
        feeds = {given.name: operand for given, operand in zip(model.graph.input, operands, strict=True)}
        results = evaluator(model)([output.name for output in model.graph.output], feeds)
    except MemoryError:
        raise
    except Exception as problem:
        raise Trap("host-op-failed", brief(problem)) from problem
    yield HostAnswer(OnnxReference.name, [as_array(result) for result in results])
