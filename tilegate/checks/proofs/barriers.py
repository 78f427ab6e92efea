"""Claims that calls with no barrier between them share no bytes, unless they only read them or run on one core."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tilegate.checks.proofs.claims import Claim, Formula, Topic, all_of, below
from tilegate.checks.proofs.sites import Path
from tilegate.checks.proofs.stacking import Extent, Stacking
from tilegate.ir import Module, Op, Region, Size, symbol
from tilegate.ir.sizes import Bindings, evaluate, maximum, product, substitute
from tilegate.ops.attributes import GraphLoop, Loop, cores_of
from tilegate.simulator.stream.unrolling import Launch
from tilegate.targets import Target


@dataclass(frozen=True, eq=False)
class Running:
    """A call in which some core may still be."""

    call: Op
    path: Path
    earlier: Mapping[str, Size] = field(default_factory=dict)  # its loop's variable, if it was made on the last trip

    def launch(self, sizes: Bindings) -> Launch:
        return self.call, {**sizes, **{name: evaluate(trip, sizes) for name, trip in self.earlier.items()}}


_Found = tuple[Claim, Running, Running]


class BarrierClaims:
    """Walks the entry function, knowing which calls may be running. Each claim comes with its two calls."""

    def __init__(self, module: Module, target: Target) -> None:
        self.module, self.stacking = module, Stacking(module, target.tiers[target.off_chip].alignment)

    def __iter__(self) -> Iterator[_Found]:
        return self._region(self.module.main.body, [], Path())

    def _region(self, region: Region, running: list[Running], path: Path) -> Generator[_Found, None, list[Running]]:
        for op in region.ops:
            if op.kind == "barrier":
                running = []
            elif op.kind == "call" and op.callee in self.module.functions:
                new = Running(op, path)
                yield from ((claim, old, new) for old in running for claim in self._apart(old, new))
                running = [*running, new]
            elif op.kind == "loop":
                running = yield from self._loop(op, running, path.into(op))
            elif op.regions:
                left: list[Running] = []
                for branch in op.regions:
                    left += yield from self._region(branch, running, path.into(op))
                running = list(dict.fromkeys(left))
        return running

    def _loop(self, op: Op, running: list[Running], path: Path) -> Generator[_Found, None, list[Running]]:
        loop = GraphLoop(op)
        left = yield from self._region(loop.body, running, path)
        last_trip = {loop.var: symbol(loop.var) - 1}
        if own := [replace(each, earlier={**each.earlier, **last_trip}) for each in left if each not in running]:
            yield from (found for found in self._region(loop.body, own, path) if found[1] in own)
        return list(dict.fromkeys([*running, *left]))

    def _apart(self, old: Running, new: Running) -> Iterator[Claim]:
        shared = [trips for each in (old, new) if (trips := self._shared_trips(each)) is not None]
        if not shared:
            return
        both_run: Formula = (*old.path.facts, *all_of(old.earlier.values()), tuple(below(1, each) for each in shared))
        # With few trips, each core may happen to meet only its own elements.
        cores = max(cores_of(self.module.functions[str(each.call.callee)]) for each in (old, new))
        narrowings = [all_of(below(times, each) for each in shared) for times in (1, cores, 3 * cores)]
        for one, wrote in self._uses(old):
            for other, writes in self._uses(new):
                if wrote or writes:
                    yield Claim(Topic.CORES, (*both_run, *self.stacking.overlap(one, other)), narrowings=narrowings)

    def _shared_trips(self, running: Running) -> Size | None:
        """Count the trips that a call's cores share out, or give None if it has one core."""
        kernel = self.module.functions[str(running.call.callee)]
        spread = [product(Loop(op).trips) for op in kernel.body.ops if Loop(op).spread]
        if cores_of(kernel) == 1:
            return None
        return substitute(maximum(*spread), running.earlier) if spread else cores_of(kernel)

    def _uses(self, running: Running) -> Iterator[tuple[Extent, bool]]:
        written = [value.name for value in running.call.results]
        for name in dict.fromkeys([*running.call.operands, *written]):
            if (type_ := self.module.main.types[name]).address is not None:
                start, end, tier = Extent.of(type_)
                yield (
                    Extent(substitute(start, running.earlier), substitute(end, running.earlier), tier),
                    name in written,
                )
