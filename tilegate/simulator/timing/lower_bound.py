"""The fewest cycles in which a target could run a graph: its multiplies at peak rate, or its data moved once.

A second bound also counts what the vector units do.

Wherever it cannot be told what a run needs, the least is taken: the cheaper branch, and no trips of a loop that has a
condition.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilegate.ir import Constant, Function, Module, Op, Region
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Const, GraphLoop, Window, host_reason
from tilegate.ops.layout import dense_bytes
from tilegate.ops.typing import aliases, call_parts
from tilegate.ops.units import dtypes_of, macs, vector_cycles
from tilegate.simulator.stream.phases import Call
from tilegate.targets import Target


class Work(NamedTuple):
    """A kind of op, on its operands' types and its result's."""

    kind: str
    dtypes: tuple[str, ...]

    @classmethod
    def of(cls, op: Op, function: Function) -> "Work":
        return cls(op.kind, tuple(dtypes_of(op, function.types)))


class Bounds(NamedTuple):
    multiplies_and_data: int
    all_work: int


@dataclass
class Needs:
    """The least work that some results take."""

    work: Counter[Work] = field(default_factory=Counter)  # MACs of a matmul, and elements of any other op
    # How many elements of each value and each weight must be read. Readers may share them, so the most counts.
    elements: Counter[str | Constant] = field(default_factory=Counter)

    def read(self, source: str | Constant, elements: int) -> None:
        self.elements[source] = max(self.elements[source], elements)


def graph_bound(graph: Module, sizes: Bindings, target: Target) -> Bounds:
    """Bound a run's cycles from below, by the work and the data that the graph's outputs need."""
    main, walker = graph.main, _Walker(graph, sizes)
    made = _made_on_device(main)
    needs = walker.region(main, main.body, {name: walker.size(main, name) for name in made})
    return _cycles(needs.work, _source_bytes(main, needs) + _bytes(main, made, sizes), target)


def program_bound(module: Module, calls: Sequence[Call], sizes: Bindings, target: Target) -> Bounds:
    """Bound a run's cycles from below, by the work that it did and the inputs and weights that it loaded."""
    main, needs = module.main, Needs()
    definitions = _definitions(main)
    for (op, unrolled), times in Counter((call.op, call.unrolled) for call in calls).items():
        for stream in unrolled.distinct:
            for instruction, count in stream.counts.items():
                if instruction.cost.unit and not has(instruction.op, Trait.GENERATOR):
                    amount = instruction.cost.macs or instruction.cost.elements
                    needs.work[Work.of(instruction.op, unrolled.kernel)] += amount * count * len(stream.cores) * times
        for name, param in zip(op.operands, unrolled.kernel.body.params, strict=True):
            loaded = sum(unrolled.instruction(access).cost.moved for access in unrolled.accesses.get(param.name, ()))
            if loaded:
                size = math.prod(evaluate(param.type.shape, unrolled.sizes))
                source = definitions.get(name := _renamed(name, definitions))
                weight = Const(source).value if source and source.kind == "const" else None
                needs.read(weight or name, min(size, 8 * loaded // DTYPES[param.type.dtype].bits))
    return _cycles(needs.work, _source_bytes(main, needs) + _bytes(main, _made_on_device(main), sizes), target)


def _cycles(work: Counter[Work], moved: int, target: Target) -> Bounds:
    """Units work side by side, so the busiest one sets each bound."""
    multiplying: defaultdict[str, float] = defaultdict(float)
    working: defaultdict[str, float] = defaultdict(float)
    for each, amount in work.items():
        unit, cycles = _on_its_unit(each, amount, target)
        working[unit] += cycles / target.cores
        if each.kind == "matmul":
            multiplying[unit] += cycles / target.cores
    links = sum(path.bytes_per_cycle for path in target.paths if target.off_chip in (path.source, path.destination))
    moving = moved / min(target.ddr_bytes_per_cycle, links * target.cores)
    return Bounds(math.ceil(max([moving, *multiplying.values()])), math.ceil(max([moving, *working.values()])))


def _on_its_unit(work: Work, amount: int, target: Target) -> tuple[str, float]:
    if work.kind != "matmul":
        unit = target.vector_for(work.kind, *work.dtypes) or target.vector
        return target.name_of(unit), vector_cycles(Op(work.kind), work.dtypes, amount, target)
    factors = work.dtypes[:2]
    if cube := target.cube_for(*factors):
        return target.name_of(cube), amount / (cube.rate(*factors) or 1)
    unit = target.vector_for(work.kind, *work.dtypes) or target.vector
    return target.name_of(unit), amount * DTYPES[factors[0]].bits / (8 * unit.rate(work.kind, work.dtypes))


def _source_bytes(main: Function, needs: Needs) -> int:
    dtypes: dict[str | Constant, str] = {param.name: param.type.dtype for param in main.body.params}
    dtypes |= {weight: weight.dtype for weight in needs.elements if isinstance(weight, Constant)}
    return sum(dense_bytes(dtype, [needs.elements[source]]) for source, dtype in dtypes.items() if dtype in DTYPES)


def _bytes(function: Function, names: Iterable[str], sizes: Bindings) -> int:
    types = (function.types[name] for name in names)
    known = (type_ for type_ in types if type_.dtype in DTYPES and names_in(type_.shape) <= sizes.keys())
    return sum(dense_bytes(type_.dtype, evaluate(type_.shape, sizes)) for type_ in known)


def _definitions(function: Function) -> dict[str, Op]:
    return {value.name: op for op in function.ops for value in op.results}


def _renamed(name: str, definitions: dict[str, Op]) -> str:
    while (op := definitions.get(name)) and has(op, Trait.RENAMES) and op.operands:
        name = op.operands[0]
    return name


def _made_on_device(main: Function) -> list[str]:
    """List the outputs that are not just an input, a weight or the host's result under another name."""
    definitions = _definitions(main)
    names = dict.fromkeys(_renamed(name, definitions) for name in main.body.yields)
    return [name for name in names if name in definitions and _is_made_by_a_kernel(definitions[name])]


def _is_made_by_a_kernel(op: Op) -> bool:
    return op.kind != "const" and not host_reason(op)


class _Walker:
    """Goes back from what is wanted to what that needs, so dead ops and unread rows count for nothing."""

    def __init__(self, graph: Module, sizes: Bindings) -> None:
        self.graph, self.sizes = graph, sizes
        self.entered = {graph.entry}

    def shape(self, function: Function, name: str) -> tuple[int, ...]:
        shape = function.types[name].shape
        return tuple(evaluate(size, self.sizes) if names_in(size) <= self.sizes.keys() else 0 for size in shape)

    def size(self, function: Function, name: str) -> int:
        return math.prod(self.shape(function, name))

    def region(self, function: Function, region: Region, wanted: dict[str, int]) -> Needs:
        needs = Needs()
        for name, elements in wanted.items():
            needs.read(name, elements)
        for op in reversed(region.ops):
            if any(results := [needs.elements.pop(value.name, 0) for value in op.results]):
                inner = self._op(function, op, results)
                needs.work += inner.work
                for source, elements in inner.elements.items():
                    needs.read(source, elements)
        return needs

    def _op(self, function: Function, op: Op, wanted: list[int]) -> Needs:
        needs = Needs()
        match op.kind:
            case "const":
                needs.read(Const(op).value, wanted[0])
            case "if":
                a, b = (self.region(function, r, dict(zip(r.yields, wanted, strict=True))) for r in op.regions)
                return Needs(a.work & b.work, a.elements & b.elements)
            case "loop":
                return self._loop(function, op, wanted)
            case "call":
                return self._call(function, op, wanted)
            case "host":
                pass
            case _:
                for index, name in enumerate(op.operands):
                    needs.read(name, self._needs(function, op, index, wanted[0]))
                if has(op, Trait.COMPUTE) and not has(op, Trait.GENERATOR):
                    needs.work[Work.of(op, function)] = self._amount(function, op, wanted[0])
        return needs

    def _amount(self, function: Function, op: Op, wanted: int) -> int:
        if op.kind == "matmul":
            left, right = (self.shape(function, name) for name in op.operands[:2])
            return macs(op.attrs, left, right)
        return wanted if has(op, Trait.ELEMENTWISE) else self.size(function, op.operands[0])

    def _needs(self, function: Function, op: Op, index: int, wanted: int) -> int:
        """Count the elements of one operand that this many of the result need."""
        size = self.size(function, op.operands[index])
        unwanted = self.size(function, op.result.name) - wanted
        if has(op, Trait.RENAMES | Trait.PERMUTES) or op.kind == "slice" or (op.kind == "gather" and index == 0):
            return min(size, wanted)
        if op.kind in ("broadcast", "pad", "concat"):
            return max(0, size - unwanted)
        if op.kind == "window":
            return 0 if unwanted else _covered(Window(op), self.shape(function, op.result.name))
        return size

    def _loop(self, function: Function, op: Op, wanted: list[int]) -> Needs:
        loop = GraphLoop(op)
        body = loop.body
        if loop.conditional or loop.trips is None or not names_in(loop.trips) <= self.sizes.keys():
            return Needs()
        if (trips := evaluate(loop.trips, self.sizes)) <= 0:
            return Needs()
        # Only the last trip surely makes a carried result. An earlier one makes its rows, and what the next reads.
        yields = {name: self.size(function, name) for name, used in zip(body.yields, wanted, strict=True) if used}
        last = self.region(function, body, yields)
        passed_on = {name: last.elements[param.name] for name, param in zip(body.yields, body.params, strict=False)}
        rows = {name: yields[name] for name in body.yields[len(body.params) :] if name in yields}
        earlier = self.region(function, body, passed_on | rows)
        for work, count in (earlier.work & last.work).items():
            last.work[work] += count * (trips - 1)
        for name, param in zip(op.operands, body.params, strict=True):
            last.read(name, min(last.elements.pop(param.name, 0), earlier.elements[param.name]))
        return last

    def _call(self, function: Function, op: Op, wanted: list[int]) -> Needs:
        name, arguments = call_parts(op, aliases(function) if op.callee is None else {})
        if name is None or name not in self.graph.functions or name in self.entered:
            return Needs()
        callee = self.graph.functions[name]
        self.entered.add(name)
        inner = self.region(callee, callee.body, dict(zip(callee.body.yields, wanted, strict=True)))
        self.entered.remove(name)
        passed = [inner.elements.pop(param.name, 0) for param in callee.body.params]
        for argument, elements in zip(arguments, passed, strict=True):
            inner.read(argument, elements)
        return inner


def _covered(window: Window, shape: tuple[int, ...]) -> int:
    """Bound from below how many elements lie under some position of a window."""
    kept = len(shape) - 2 * len(window.sizes)
    axes = zip(shape[kept:], window.sizes, window.strides, window.dilations, strict=False)
    along = (size + (count - 1) * (min(size, stride) if gap == 1 else 1) for count, size, stride, gap in axes)
    return math.prod(shape[:kept]) * math.prod(along)
