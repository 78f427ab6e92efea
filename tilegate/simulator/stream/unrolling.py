"""Unrolls a kernel, at given sizes, into each core's instructions. No values are needed for that."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, TypeAlias

from tilegate.ir import Expr, Function, Module, Op, Region
from tilegate.ir.sizes import Bindings, evaluator, names_in, symbolic
from tilegate.ops import Trait, Trap, has
from tilegate.ops.attributes import Copy, Loop
from tilegate.ops.boxes import Box
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.simulator.launch import active_cores, trips
from tilegate.simulator.stream.decoding import Decoder, Instruction

Launch: TypeAlias = tuple[Op, Bindings]  # a kernel call or a barrier, with the sizes in force


@dataclass(eq=False)
class Stream:
    """One core's instructions in program order. Cores that do the same on chip share one."""

    instructions: tuple[Instruction, ...]
    pipes: tuple[str, ...]
    cores: list[int] = field(default_factory=list)

    @cached_property
    def counts(self) -> Counter[Instruction]:
        return Counter(self.instructions)


class TensorAccess(NamedTuple):
    """An instruction's access to one of the kernel's tensors."""

    core: int
    position: int  # in that core's stream
    writes: bool
    box: Box | None  # None for the whole tensor


@dataclass(eq=False)
class UnrolledKernel:
    """All that a kernel does at given sizes: each core's instructions, and their accesses to its tensors."""

    kernel: Function
    sizes: Bindings
    streams: list[Stream] = field(default_factory=list)  # by core
    accesses: dict[str, list[TensorAccess]] = field(default_factory=dict)  # by tensor, one core after another
    problem: str | None = None  # why it could not be unrolled, in which case it is empty

    @property
    def distinct(self) -> list[Stream]:
        return list(dict.fromkeys(self.streams))

    def instruction(self, access: TensorAccess) -> Instruction:
        return self.streams[access.core].instructions[access.position]


def is_straight(module: Module) -> bool:
    """Tell whether each kernel call is made once, in order, whatever the values."""
    ops = module.main.body.ops
    callees = (module.functions.get(op.callee or "") for op in ops if op.kind == "call")
    return not any(op.regions for op in ops) and all(each and each.primitive for each in callees)


def launches_of(module: Module, sizes: Bindings) -> list[Launch]:
    """List what a run of a straight program would observe."""
    return [(op, sizes) for op in module.main.body.ops if op.kind in ("call", "barrier")]


def unroll(module: Module, launch: Launch, context: Context) -> UnrolledKernel | None:
    """Unroll the kernel that a launch calls, or give None for a barrier."""
    op, sizes = launch
    kernel = module.functions.get(op.callee or "")
    if kernel is None or not kernel.primitive:
        return None
    used = tuple((name, sizes[name]) for name in context.analyse(sizes_used, kernel) if name in sizes)
    return context.analyse(_unroll, kernel, used, context)


@analysis("sizes-used")
def sizes_used(kernel: Function) -> list[str]:
    """List the names of the sizes that a kernel depends on."""
    types = tuple((type_.shape, type_.valid, type_.address) for type_ in kernel.types.values())
    return sorted(names_in((types, tuple(tuple(op.attrs.values()) for op in kernel.ops))))


@analysis("instruction-trace")
def _unroll(kernel: Function, sizes: tuple[tuple[str, int], ...], context: Context) -> UnrolledKernel:
    unrolled = UnrolledKernel(kernel, dict(sizes))
    shared: dict[tuple[Instruction, ...], Stream] = {}
    try:
        decoder = Decoder(kernel, context.target)
        body, cores = _region(kernel.body, decoder), active_cores(kernel, unrolled.sizes)
        for number in range(cores):
            core = _Core(number, cores, dict(sizes), [], unrolled.accesses)
            body(core)
            instructions = tuple(core.instructions)
            unrolled.streams.append(shared.setdefault(instructions, Stream(instructions, decoder.pipes)))
            unrolled.streams[-1].cores.append(number)
    except Trap as trap:
        return UnrolledKernel(kernel, unrolled.sizes, problem=f"a loop {trap}")
    except KeyError as missing:
        if missing.args[0] not in context.analyse(sizes_used, kernel):
            raise
        problem = f"the size `{missing.args[0]}` has no value where it is used"
        return UnrolledKernel(kernel, unrolled.sizes, problem=problem)
    return unrolled


@dataclass(slots=True)
class _Core:
    """One core, part of the way through a kernel."""

    number: int
    cores: int
    sizes: dict[str, int]
    instructions: list[Instruction]
    accesses: dict[str, list[TensorAccess]]


_Step: TypeAlias = Callable[[_Core], None]


def _region(region: Region, decoder: Decoder) -> _Step:
    steps: list[_Step] = []
    running = (op for op in region.ops if not has(op, Trait.ALIAS))
    for are_loops, group in groupby(running, lambda op: op.kind == "for"):
        ops = list(group)
        steps += [_loop(op, decoder) for op in ops] if are_loops else [_Block(ops, decoder)]

    def run(core: _Core) -> None:
        for step in steps:
            step(core)

    return steps[0] if len(steps) == 1 else run


def _loop(op: Op, decoder: Decoder) -> _Step:
    region = op.regions[0]
    body, counts = _region(region, decoder), evaluator(Loop(op).trips)
    params, results = ([value.name for value in values] for values in (region.params, op.results))
    enter, again, leave = (
        [Instruction(op, "carry", carries=tuple(zip(new, map(decoder.storage, old), strict=True)))] if params else []
        for new, old in ((params, op.operands), (params, region.yields), (results, params))
    )

    def run(core: _Core) -> None:
        core.instructions += enter
        for _ in trips(op, counts(core.sizes), core.sizes, core.number, core.cores):
            body(core)
            core.instructions += again
        core.instructions += leave

    return run


class _Block:
    """Ops with no loop between them. A trip costs one look-up, by the few sizes that their decoding depends on."""

    def __init__(self, ops: list[Op], decoder: Decoder) -> None:
        self.ops, self.decoder = ops, decoder
        self.inputs = {op: tuple(dict.fromkeys(symbolic(decoder.inputs(op)))) for op in ops}
        self.varying = tuple(dict.fromkeys(size for sizes in self.inputs.values() for size in sizes))
        self.key = evaluator(self.varying)
        self.blocks: dict[tuple[int, ...], list[Instruction]] = {}
        self.decoded: dict[tuple[object, ...], Instruction] = {}
        self.accessing = [(index, *access) for index, op in enumerate(ops) for access in _tensor_accesses(op, decoder)]

    def __call__(self, core: _Core) -> None:
        key, start = self.key(core.sizes), len(core.instructions)
        if key not in self.blocks:
            values = dict(zip(self.varying, key, strict=True))
            self.blocks[key] = [self._decode(op, values, core.sizes) for op in self.ops]
        core.instructions += self.blocks[key]
        for index, tensor, writes, box in self.accessing:
            access = TensorAccess(core.number, start + index, writes, Box._make(box(core.sizes)) if box else None)
            core.accesses.setdefault(tensor, []).append(access)

    def _decode(self, op: Op, values: dict[Expr, int], sizes: Bindings) -> Instruction:
        key = op, *(values[size] for size in self.inputs[op])
        if key not in self.decoded:
            self.decoded[key] = self.decoder.decode(op, sizes)
        return self.decoded[key]


def _tensor_accesses(op: Op, decoder: Decoder) -> Iterator[tuple[str, bool, Callable[[Bindings], Box] | None]]:
    stores = has(op, Trait.STORES)
    for index, name in enumerate(op.operands):
        if (tensor := decoder.storage(name)) in decoder.tensors:
            boxed = index == 0 and name == tensor and Copy(op).has_box and not stores
            yield tensor, False, evaluator(decoder.descriptor(op)) if boxed else None
    if stores:
        yield op.result.name, True, evaluator(decoder.descriptor(op))
