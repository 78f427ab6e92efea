"""Our own simulator as a runtime, with the host attached."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Module
from tilegate.ir.dtypes import FUNCTION
from tilegate.runtimes.host import run_on_host
from tilegate.runtimes.runtime import NoAnswer, Run, Runtime
from tilegate.simulator import ExecutionError, Interpreter, Mode, Observer, bind
from tilegate.simulator.stream.unrolling import Launch
from tilegate.targets import Target


@dataclass(frozen=True)
class WholeRun:
    outputs: Arrays
    launches: Sequence[Launch]


def run_whole(module: Module, inputs: Arrays, target: Target, mode: Mode | None = None) -> WholeRun:
    """Run a module from its inputs to its outputs. Raises `Rejected` and `ExecutionError`."""
    launches: list[Launch] = []
    observer = Observer(launch=lambda op, sizes: launches.append((op, sizes)))
    outputs = Interpreter(module, target, run_on_host, mode, observer).run(inputs, bind(module, inputs))
    return WholeRun(dict(zip(module.output_names, outputs, strict=True)), launches)


class Simulated(Runtime):
    """Inner values go by the graph's names for them, or else by the module's."""

    name = "tilegate"

    def __init__(self, imported: Callable[[Arrays], Imported], target: Target) -> None:
        self.imported, self.target = imported, target

    @contextmanager
    def load(self, inner: Sequence[str] = ()) -> Iterator[Run]:
        def run(inputs: Arrays) -> Arrays:
            try:
                imported = self.imported(inputs)
                values = self._values(imported.module, inputs)
            except (Rejected, ExecutionError) as problem:
                raise NoAnswer(str(problem)) from None
            module = imported.module
            names = {
                name: imported.tensors.get(name, name)
                for name in inner
                if name in imported.tensors or not imported.tensors
            }
            names |= dict(zip(module.output_names, module.main.body.yields, strict=True))
            return {name: values[value] for name, value in names.items() if value in values}

        yield run

    def _values(self, module: Module, inputs: Arrays) -> dict[str, Any]:
        interpreter = Interpreter(module, self.target, run_on_host, Mode(by_reference=True))
        sizes, values = bind(module, inputs), dict(inputs)
        for op in module.main.body.ops:
            results = interpreter.run_op(module.main, op, values, sizes)
            values.update(zip((value.name for value in op.results), results, strict=True))
        return {
            name: np.asarray(x, order="C") if isinstance(x, np.ndarray) else x
            for name, x in values.items()
            if module.main.types[name].dtype != FUNCTION
        }
