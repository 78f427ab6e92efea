"""What the runtimes of ONNX models share. Each reads the submitted file afresh, and sees nothing of the import."""

import ctypes
import re
import sys
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import onnx

from tilegate.frontends.inputs import Port
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.source import Arrays
from tilegate.ir import UNTYPED
from tilegate.ir.dtypes import dtype_name
from tilegate.runtimes.runtime import NoAnswer, Run, Runtime, Unimplemented

Evaluate = Callable[[list[str], Arrays], Any]  # from the names wanted and the inputs to a list of values

# How the runtimes say that they lack an op.
_LACKS_AN_OP = re.compile(
    "not a registered function/op|NOT_IMPLEMENTED|only \\*guarantees\\*|Unsupported model IR|No implementation"
)


class OnnxModelRuntime(Runtime):
    def __init__(self, file: ModelFile, outputs: Sequence[Port]) -> None:
        self.file, self.outputs = file, outputs

    @abstractmethod
    def start(self, inner: Sequence[str]) -> Evaluate:
        """Load the model, with these inner tensors as further outputs."""

    @contextmanager
    def load(self, inner: Sequence[str] = ()) -> Iterator[Run]:
        names = list(dict.fromkeys([*(port.name for port in self.outputs), *inner]))
        with self._refusing():
            loaded = [self.start(names[len(self.outputs) :])]

        def run(inputs: Arrays) -> Arrays:
            with self._refusing():
                answer = dict(zip(names, map(as_array, loaded[0](names, dict(inputs))), strict=True))
            self._require_declared(answer)
            return answer

        try:
            yield run
        finally:
            loaded.clear()
            _give_back_memory()

    def exposing(self, inner: Sequence[str]) -> onnx.ModelProto:
        """Read the model, and make these inner tensors outputs."""
        model = self.file.load()
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        return model

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                yield
        except NoAnswer:
            raise
        except Exception as problem:  # neither runtime has a base class for its errors
            message = brief(problem).replace(f"{self.file.folder}/", "")
            raise (Unimplemented if _LACKS_AN_OP.search(str(problem)) else NoAnswer)(message) from None

    def _require_declared(self, answer: Arrays) -> None:
        for port in self.outputs:
            value = answer[port.name]
            dtype = dtype_name(value.dtype) if isinstance(value, np.ndarray) else "no tensor"
            if not port.container and port.dtype not in (dtype, UNTYPED.dtype):
                raise NoAnswer(f"it gives {port.name!r} as {dtype}, where the graph declares {port.dtype}")


def brief(problem: Exception) -> str:
    """Word a runtime's error as one short line."""
    return " ".join(str(problem).split())[:300] or "it gave no reason"


def as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value


def _give_back_memory() -> None:
    """Return freed memory to the system. glibc would keep it, and here it is a copy of every weight."""
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)
