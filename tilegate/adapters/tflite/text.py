"""Writes a TFLite model in the manner of the IR's text form, so that the same pages can show and compare it."""

import hashlib
import json
from collections.abc import Iterable, Iterator

import numpy as np

from tilegate.frontends.tflite.model import ABSENT, Graph, Model, TensorInfo
from tilegate.ir.dtypes import Array

_MOST_SHOWN = 16


def function_name(graph: int) -> str:
    return f"subgraph{graph}" if graph else "main"


def to_text(model: Model) -> str:
    lines = (line for number in model.reachable() for line in _function(model, number))
    return "".join(line.replace("\n", "\\n") + "\n" for line in lines)


def _function(model: Model, number: int) -> Iterator[str]:
    graph = model.graphs[number]
    yield f"func @{function_name(number)}({_declared(graph, graph.inputs)}) {{"
    for index, info in enumerate(graph.tensors):
        if info.data is not None:
            yield f"  {_declared(graph, [index])} = weight({_numbers(info.data)})"
    for position, operator in enumerate(graph.operators):
        options = ", ".join(f"{name}={np.asarray(value).tolist()}" for name, value in operator.options.items())
        call = f"{operator.kind}({_names(graph, operator.inputs)}){f' [{options}]' if options else ''}"
        origin = json.dumps(model.node_name(number, position))
        yield f"  {_declared(graph, operator.outputs)} = {call}  #{position} from {origin}"
    yield f"  return {_names(graph, graph.outputs)}"
    yield "}"


def _names(graph: Graph, indices: Iterable[int]) -> str:
    return ", ".join("none" if index == ABSENT else f"%{graph.tensors[index].name}" for index in indices)


def _declared(graph: Graph, indices: Iterable[int]) -> str:
    return ", ".join(f"%{graph.tensors[index].name}: {_type(graph.tensors[index])}" for index in indices)


def _type(info: TensorInfo) -> str:
    plain = f"{info.dtype}{list(info.signature or info.shape)}"
    if info.quantisation is None:
        return plain
    return f"{plain} scale({_numbers(info.quantisation.scales)}) zero({_numbers(info.quantisation.zeros)})"


def _numbers(array: Array) -> str:
    """Write a small array by its values, and a large one by a digest, so that a diff shows a changed weight."""
    if array.size <= _MOST_SHOWN:
        return ", ".join(map(str, array.flat))
    return hashlib.sha256(array.tobytes()).hexdigest()[:8]
