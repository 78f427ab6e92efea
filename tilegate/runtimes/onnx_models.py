"""What the runtimes of ONNX models share. Each reads the submitted file afresh, and sees nothing of the import."""

import ctypes
import sys
import textwrap
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilegate.frontends.inputs import Port
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.source import Arrays
from tilegate.ir import UNTYPED
from tilegate.ir.dtypes import dtype_name
from tilegate.runtimes.runtime import NoAnswer, Run, Runtime

Evaluate = Callable[[list[str], Arrays], Any]  # from the names wanted and the inputs to a list of values


class OnnxModelRuntime(Runtime):
    def __init__(self, file: ModelFile, outputs: Sequence[Port], draws: Arrays | None = None) -> None:
        self.file, self.outputs, self.draws = file, outputs, draws or {}

    def with_draws(self, draws: Arrays) -> Runtime:
        return type(self)(self.file, self.outputs, draws)

    @abstractmethod
    def start(self, inner: Sequence[str]) -> Evaluate:
        """Load the model, with these inner tensors as further outputs."""

    @staticmethod
    @abstractmethod
    def refusal(problem: Exception) -> NoAnswer:
        """Word one of the runtime's own errors for the user."""

    @contextmanager
    def load(self, inner: Sequence[str] = ()) -> Iterator[Run]:
        names = list(dict.fromkeys([*(port.name for port in self.outputs), *inner]))
        _give_back_memory()
        with self.refusing(self.file.folder):
            loaded = [self.start(names[len(self.outputs) :])]

        def run(inputs: Arrays) -> Arrays:
            with self.refusing(self.file.folder):
                answer = dict(zip(names, map(as_value, loaded[0](names, dict(inputs))), strict=True))
            self._require_declared(answer)
            return answer

        try:
            yield run
        finally:
            loaded.clear()
            _give_back_memory()

    def exposing(self, inner: Sequence[str], model: onnx.ModelProto | None = None) -> onnx.ModelProto:
        """Read the model, unless it is given, and make these inner tensors outputs."""
        model = self.file.load() if model is None else model
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        if self.draws:
            nodes = [each for node in model.graph.node for each in (node, *_overruling(node, self.draws))]
            del model.graph.node[:]
            model.graph.node.extend(nodes)
        return model

    @classmethod
    @contextmanager
    def refusing(cls, folder: Path | None = None) -> Iterator[None]:
        """Turn the runtime's errors into `NoAnswer`, with no mention of the model's folder."""
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                yield
        except NoAnswer:
            raise
        except MemoryError:
            raise NoAnswer("it ran out of memory") from None
        except Exception as problem:  # neither runtime has a base class for its errors
            refusal = cls.refusal(problem)
            raise type(refusal)(brief(refusal).replace(f"{folder}/", "")) from None

    def _require_declared(self, answer: Arrays) -> None:
        for port in self.outputs:
            value = answer[port.name]
            dtype = dtype_name(value.dtype) if isinstance(value, np.ndarray) else "no tensor"
            if not port.container and port.dtype not in (dtype, UNTYPED.dtype):
                raise NoAnswer(f"it gives {port.name!r} as {dtype}, where the graph declares {port.dtype}")


def _overruling(node: onnx.NodeProto, draws: Arrays) -> Iterator[onnx.NodeProto]:
    """Yield nodes that put given values in the place of a node's results. The shapes stay its own, to be compared."""
    for index, name in enumerate(node.output):
        if isinstance(value := draws.get(name), np.ndarray):
            node.output[index] = own = f"{name}/own"
            yield helper.make_node("Constant", [], [f"{name}/given"], value=numpy_helper.from_array(value))
            yield helper.make_node("Shape", [own], [f"{name}/shape"])
            yield helper.make_node("Reshape", [f"{name}/given", f"{name}/shape"], [name])


def brief(problem: Exception) -> str:
    """Word a runtime's error as one short line."""
    return textwrap.shorten(str(problem), 400) or "it gave no reason"


def as_value(value: Any) -> Any:
    """Give numbers the form of arrays. The maps in a sequence hold float32, which ONNX Runtime gives as Python's."""
    if isinstance(value, list):
        return [
            {key: np.asarray(score, np.float32) for key, score in item.items()}
            if isinstance(item, dict)
            else as_value(item)
            for item in value
        ]
    return np.asarray(value) if isinstance(value, np.generic) else value


def _give_back_memory() -> None:
    """Return freed memory to the system. glibc would keep it, and here it is a copy of every weight."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)
