"""The host: it runs the small ONNX model that a `host` op carries, in ONNX Runtime wherever it can."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from tilegate.frontends.onnx.draws import SEEDED_OPS, TRIP, reseed
from tilegate.frontends.onnx.files import external_tensors
from tilegate.frontends.onnx.inference import backdate
from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.onnx.structure import nodes_in
from tilegate.frontends.onnx.tensors import code_of
from tilegate.frontends.source import Arrays
from tilegate.ir.dtypes import dtype_name
from tilegate.ops import Trap
from tilegate.runtimes.onnx_models import Evaluate, OnnxModelRuntime, as_value
from tilegate.runtimes.onnx_reference import OnnxReference, evaluator
from tilegate.runtimes.onnx_runtime import OnnxRuntime
from tilegate.runtimes.runtime import NoAnswer, Unimplemented
from tilegate.runtimes.unsigned_weights import make_weights_unsigned

KEPT_MODELS = 256
_InputTypes = tuple[bytes, ...]  # each input's serialised `TypeProto`, or nothing where the model declares it


class HostAnswer(NamedTuple):
    runtime: str
    results: list[Any]


def run_on_host(model: bytes, operands: Sequence[Any]) -> list[Any]:
    """Return a host op's results. This is the `Host` that the simulator is handed."""
    return next(host_answers(model, operands)).results


def host_answers(content: bytes, operands: Sequence[Any]) -> Iterator[HostAnswer]:
    """Yield the host's own answer, and then that of each other implementation. Raises `Trap` if there is none.

    An op that draws random numbers has one answer only, since each implementation has its own generator.
    """
    model = _host_model(content)
    if len(operands) != len(model.inputs):
        raise Trap("host-op-failed", f"its `model` takes {len(model.inputs)} inputs, and is given {len(operands)}")
    feeds = dict(zip(model.inputs, map(_as_operand, operands), strict=True))
    refusals = []
    for runtime in _STARTERS:
        try:
            results = model.run(runtime, feeds)
        except NoAnswer as problem:
            refusals.append(f"{runtime.name}: {problem}")
            continue
        yield HostAnswer(runtime.name, results)
        if model.is_random:
            return
    if len(refusals) == len(_STARTERS):
        raise Trap("host-op-failed", f"the host cannot run it ({'; '.join(refusals)})")


class _HostModel:
    """A host op's model, with each runtime that has loaded it or refused to."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self.inputs = [info.name for info in proto.graph.input]
        self.outputs = [info.name for info in proto.graph.output]
        self.is_random = any(node.op_type in SEEDED_OPS for node in nodes_in(proto.graph))
        self.loaded: dict[tuple[str, _InputTypes], Evaluate] = {}
        self.refused: dict[tuple[str, _InputTypes], str] = {}

    def run(self, runtime: type[OnnxModelRuntime], feeds: Arrays) -> list[Any]:
        with runtime.refusing():
            types = tuple(
                b"" if info.type.WhichOneof("value") else _type_of(feeds[info.name]).SerializeToString()
                for info in self.proto.graph.input
            )
            trips = [int(value) for name, value in feeds.items() if self.is_random and name.startswith(TRIP)]
            return [as_value(result) for result in self._load(runtime, types, trips)(self.outputs, dict(feeds))]

    def _load(self, runtime: type[OnnxModelRuntime], types: _InputTypes, trips: Sequence[int]) -> Evaluate:
        key = runtime.name, types
        if key in self.refused:
            raise NoAnswer(self.refused[key])
        if key in self.loaded:
            return self.loaded[key]
        model = onnx.ModelProto()
        model.CopyFrom(self.proto)
        for info, type_ in zip(model.graph.input, types, strict=True):
            info.type.MergeFromString(type_)
        if trips:
            reseed(model, trips)
        try:
            with runtime.refusing():
                evaluate = _STARTERS[runtime](model)
        except NoAnswer as problem:
            self.refused[key] = str(problem)
            raise
        if not self.is_random:  # a generator that is kept would go on from where the last run left it
            self.loaded[key] = evaluate
        return evaluate


@lru_cache(KEPT_MODELS)
def _host_model(content: bytes) -> _HostModel:
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError:
        raise Trap("host-op-failed", "its `model` is not ONNX") from None
    if external_tensors(proto):
        raise Trap("host-op-failed", "its `model` names external data, which a host op may not")
    return _HostModel(proto)


def _start_onnx_runtime(model: onnx.ModelProto) -> Evaluate:
    backdate(model)
    make_weights_unsigned(model)
    try:
        session = start_session(model.SerializeToString())
    except Exception:  # its errors have no base class
        if not _set_missing_locales(model):
            raise
        session = start_session(model.SerializeToString())
    if any("float8" in output.type for output in session.get_outputs()):
        raise Unimplemented("it gives float8 results as plain bytes")
    evaluate: Evaluate = session.run
    return evaluate


def _set_missing_locales(model: onnx.ModelProto) -> bool:
    """Give C.UTF-8 to each `StringNormalizer` that names no locale, since many machines lack the default, en_US."""
    normalizers = (node for node in nodes_in(model.graph) if node.op_type == "StringNormalizer")
    lacking = [node for node in normalizers if all(each.name != "locale" for each in node.attribute)]
    for node in lacking:
        node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
    return bool(lacking)


# The most trusted first.
_STARTERS: dict[type[OnnxModelRuntime], Callable[[onnx.ModelProto], Evaluate]] = {
    OnnxRuntime: _start_onnx_runtime,
    OnnxReference: evaluator,
}


def _as_operand(value: Any) -> Any:
    """Turn a map's 0-d arrays into the plain numbers and strings that the runtimes take."""
    if isinstance(value, dict):
        return {np.asarray(key).item(): np.asarray(item).item() for key, item in value.items()}
    return as_value(value)


def _type_of(value: Any) -> onnx.TypeProto:
    """Make a type for an input that has none. What an empty container would have held does not matter."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else np.float32(0)))
    if isinstance(value, dict):
        key, item = next(iter(value.items()), (0, 0.0))
        held = np.float32(item) if isinstance(item, float) else item
        return helper.make_map_type_proto(_type_of(key).tensor_type.elem_type, _type_of(held))
    if value is None:
        return helper.make_optional_type_proto(_type_of(np.float32(0)))
    return helper.make_tensor_type_proto(code_of(dtype_name(np.asarray(value).dtype)), None)
