"""Serves a worker's requests about recorded graphs, in a Python that has torch."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import torch

from tilegate.adapters.fx.flattening import Flattener
from tilegate.adapters.fx.tensors import pack, unpack
from tilegate.adapters.fx.tracing import Json, Tensors, loaded, replay
from tilegate.adapters.recordings.wire import Listing, Packed, Unsupported

Inputs = dict[str, Packed]
Named = list[tuple[str, Packed]]

torch.set_grad_enabled(False)


def release() -> str:
    return str(torch.__version__)


def run(path: str, inputs: Inputs, inner: Sequence[str]) -> Named:
    """Return the outputs, and the results of the nodes that `inner` names."""
    recorded = _recorded_run(path, inputs)
    if "trace" not in recorded:
        if any(pack(loaded(recorded["inputs"][name], _reader(path))) != each for name, each in inputs.items()):
            raise Unsupported(f"it was run on the example inputs only, since {recorded['why_not_traced']}")
        return [(name, pack(loaded(each, _reader(path)))) for name, each in recorded["outputs"].items()]
    shown, outputs = _replayed(path, inputs, set(inner).__contains__)
    return [*shown, *((name, pack(each)) for name, each in outputs.items())]


def steps(path: str, inputs: Inputs) -> Named:
    return _replayed(path, inputs, lambda name: True)[0]


def listing(path: str, inputs: Inputs, known: frozenset[str]) -> Listing:
    trace, tensors = _trace(path, inputs)
    flattener = Flattener(tensors, known)
    with flattener:
        outputs = replay(trace, tensors, _reader(path), flattener.end_node)
    flattener.listing.outputs = {name: flattener.ref(each) for name, each in outputs.items()}
    return flattener.listing


def _replayed(path: str, inputs: Inputs, is_wanted: Callable[[str], bool]) -> tuple[Named, Tensors]:
    shown: Named = []

    def keep(name: str, result: torch.Tensor | None) -> None:
        if result is not None and is_wanted(name):
            shown.append((name, pack(result)))

    return shown, replay(*_trace(path, inputs), _reader(path), keep)


def _trace(path: str, inputs: Inputs) -> tuple[Json, Tensors]:
    recorded = _recorded_run(path, inputs)
    if "trace" not in recorded:
        raise Unsupported(recorded["why_not_traced"])
    return recorded["trace"], {name: unpack(inputs[name], each["strides"]) for name, each in recorded["inputs"].items()}


def _recorded_run(path: str, inputs: Inputs) -> Json:
    for recorded in _runs(path):
        if all(tuple(each["shape"]) == inputs[name].shape for name, each in recorded["inputs"].items()):
            if "outputs" not in recorded:
                raise Unsupported(recorded.get("why_not_run") or recorded["failure"]["error"])
            return recorded
    raise Unsupported("it was not recorded at these sizes")


@lru_cache(4)
def _runs(path: str) -> list[Json]:
    return list(json.loads(Path(path).read_bytes())["runs"])


def _reader(path: str) -> Callable[[str], bytes]:
    return lambda name: Path(path).with_name(name).read_bytes()
