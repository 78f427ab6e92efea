"""The places where a module calls its kernels, and what is known of the sizes there."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilegate.checks.proofs.claims import Formula, all_of, below
from tilegate.ir import Function, Module, Op, Region, Size, symbol
from tilegate.ops.attributes import GraphLoop


@dataclass(frozen=True)
class Path:
    """The branches and loops around an op of a graph."""

    loops: tuple[tuple[str, Size | None], ...] = ()  # each variable, with its trips if they are known
    depends_on_values: bool = False

    def into(self, op: Op) -> "Path":
        if op.kind != "loop":
            return Path(self.loops, depends_on_values=True)
        loop = GraphLoop(op)
        return Path((*self.loops, (loop.var, loop.trips)), self.depends_on_values or loop.conditional)

    @property
    def facts(self) -> Formula:
        return all_of(below(symbol(name), trips) for name, trips in self.loops if trips is not None)


@dataclass(frozen=True)
class Site:
    """One call of a kernel."""

    module: Module
    function: Function
    call: Op
    path: Path

    @property
    def kernel(self) -> Function:
        return self.module.functions[str(self.call.callee)]

    @property
    def key(self) -> tuple[str, ...]:
        """What the same call is known by after another pass, whatever its kernel is called by then."""
        return self.function.name, *(value.name for value in self.call.results)


def sites_of(module: Module) -> list[Site]:
    return list(_sites(module, module.main, module.main.body, Path()))


def _sites(module: Module, function: Function, region: Region, path: Path) -> Iterator[Site]:
    for op in region.ops:
        if op.kind == "call" and (callee := module.functions.get(op.callee or "")) is not None:
            if callee.primitive:
                yield Site(module, function, op, path)
            else:
                yield from _sites(module, callee, callee.body, path)
        for body in op.regions:
            yield from _sites(module, function, body, path.into(op))
