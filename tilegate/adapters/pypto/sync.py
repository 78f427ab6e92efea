"""Hands a block's flags and addresses to the sanitizers that our own kernels go through."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from tilegate import ir
from tilegate.adapters.pypto import opcodes
from tilegate.adapters.pypto.dump import BLOCK_GRAPH, Function, Operation, Tensor
from tilegate.checks.registry import Place, node_names
from tilegate.checks.sanitizers.defects import RACES, Defect, Defects, Location, common_bytes, location_at, verb
from tilegate.checks.sanitizers.flags import FLAG_SET_TWICE, check_flags
from tilegate.checks.sanitizers.races import PIPE_RACE, Dependence, check_races, conflicts, dependences
from tilegate.checks.sanitizers.shadow import check_contents
from tilegate.ir.dtypes import DTYPES
from tilegate.report.model import Access, Finding, Severity
from tilegate.simulator.stream.decoding import NO_PIPE, FlagId, Instruction, Span
from tilegate.simulator.stream.happens_before import Order, happens_before
from tilegate.simulator.stream.unrolling import Stream
from tilegate.targets import DDR, Target

_PIPES = tuple(opcodes.PIPES.values())


class _Unknown(Exception):
    """Something that the race detector needs is not in the dump."""

    def __init__(self, op: Operation, what: str) -> None:
        super().__init__(what)
        self.op = op


def findings(function: Function, is_synchronized: bool, target: Target) -> list[Finding]:
    """Check that no live tile is overwritten, and once a block should have its flags, that they order its pipes."""
    has_flags = bool(function.ops(opcodes.SET, opcodes.WAIT))
    subgraphs = {op.subgraphid for op in function.operations if op.subgraphid is not None and op.subgraphid >= 0}
    if function.graphtype != BLOCK_GRAPH and not (has_flags and len(subgraphs) <= 1):
        return []
    block, defects = _Block(function, target), Defects()
    check_contents(block.contents(), defects)
    found = block.findings(defects)
    try:
        if has_flags or is_synchronized:
            found += _misused_flags(block)
            found += _races(block)
    except _Unknown as unknown:
        place = Place(function.name, unknown.op.label, unknown.op.origin)
        unsearched = PIPE_RACE.in_place(place, f"{unknown}, so this block was not searched for races")
        found.append(_milder(unsearched, "warning"))
    return found


def _misused_flags(block: "_Block") -> list[Finding]:
    """Report deadlocks and misused flags.

    PyPTO takes an id again as soon as its wait stands earlier in the block, though no flag makes the setting pipe wait
    for that. It does so in all large blocks, so that is only noted.
    """
    stream, defects, reuses = block.stream(with_work=False), Defects(), Defects()
    order = happens_before.compute(block.kernel, stream)
    check_flags(order, block.target, defects)
    for flag, sets in order.sets.items():
        for (previous, again), wait in zip(pairwise(sets), order.waits.get(flag, []), strict=False):
            key = FLAG_SET_TWICE.name, frozenset(stream.instructions[each].op for each in (previous, again))
            if wait < again and key in defects.found:
                reuses.found[key] = defects.found.pop(key)
    return block.findings(defects) + [_milder(each, "note") for each in block.findings(reuses)[:1]]


def _races(block: "_Block") -> list[Finding]:
    order = happens_before.compute(block.kernel, block.stream(with_work=True))
    if order.stuck:
        return []
    instructions, defects, doubts = order.stream.instructions, Defects(), Defects()
    needed = dependences(order.stream, overlapping=[_PIPES.index(pipe) for pipe in opcodes.BARRIERS.values()])
    check_races(order, needed, defects)
    for opcode, pipe in opcodes.BARRIERS.items():
        within = [pair for pair in needed if all(_PIPES[instructions[each].pipe] == pipe for each in pair)]
        # The Ascend 950 keeps its vector ops in order itself, and a dump does not say which chip it is for.
        may_be_in_order = pipe == "V" and not block.function.ops(opcode)
        _check_barriers(order, within, doubts if may_be_in_order else defects)
    return block.findings(defects) + [_milder(each, "warning") for each in block.findings(doubts)[:1]]


def _check_barriers(order: Order, needed: Sequence[Dependence], defects: Defects) -> None:
    """Report each dependence within a pipe that neither a barrier orders, nor flags to another pipe and back."""
    stream = order.stream
    for earlier, later in needed:
        first, second = stream.instructions[earlier], stream.instructions[later]
        if first.op is not second.op and order.clocks[later][first.pipe] < earlier:
            (old, wrote), (new, writes) = next(conflicts(first, second))
            locations, pipe = (location_at(stream, later, new), location_at(stream, earlier, old)), _PIPES[first.pipe]
            message = (
                f"{verb(writes)} {common_bytes(*locations)}, which {{other}} {verb(wrote)}, both on {pipe} with no "
                f"BAR.{pipe} between them: a {RACES[wrote, writes]} race"
            )
            defects.add(PIPE_RACE, message, *locations)


class _Block:
    """A block's ops, as instructions."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target = function, target
        self.kernel = ir.Function(function.name, ir.Region(()))
        self.ops = [(op, ir.Op(op.label, origin=tuple(op.origin))) for op in function.operations]
        self.stored = _stored_whole(function)

    def findings(self, defects: Defects) -> list[Finding]:
        return [_finding(self.function, defect) for defect in defects.found.values()]

    def stream(self, with_work: bool) -> Stream:
        """List the flags and fences, and if asked the barriers and the work. Raises `_Unknown`."""
        instructions: list[Instruction] = []
        for op, stand_in in self.ops:
            if op.opcode in (opcodes.SET, opcodes.WAIT):
                instructions.append(_flag_instruction(op, stand_in))
            elif op.opcode == opcodes.FENCE:
                instructions.append(Instruction(stand_in, "fence"))
            elif with_work and op.opcode in opcodes.BARRIERS:
                instructions += _barrier(opcodes.BARRIERS[op.opcode], stand_in)
            elif with_work and _does_work(op):
                self._require_addresses(op)
                instructions += self._work(op, stand_in, _PIPES.index(self._pipe(op)))
        return Stream(tuple(instructions), _PIPES, [0])

    def contents(self) -> Stream:
        """List the work in program order, with only its reads of tiles that one op wrote whole."""
        producers = self.function.producers
        whole = {str(magic) for magic, ops in producers.items() if len(ops) == 1 and _does_work(ops[0])}
        instructions = []
        for op, stand_in in (each for each in self.ops if _does_work(each[0])):
            for each in self._work(op, stand_in, NO_PIPE):
                instructions.append(replace(each, reads=tuple(span for span in each.reads if span.tile in whole)))
        return Stream(tuple(instructions), ("",), [0])

    def _work(self, op: Operation, stand_in: ir.Op, pipe: int) -> Iterator[Instruction]:
        """Yield one instruction for each tile that an op writes. Its scratch comes first, and its result last."""
        reads, writes = self._spans(op.ioperands), self._spans(op.ooperands)
        yield Instruction(stand_in, "work", pipe, reads, writes[-1] if writes else None)
        yield from (Instruction(stand_in, "work", pipe, (), span) for span in reversed(writes[:-1]))

    def _spans(self, magics: Sequence[int | None]) -> tuple[Span, ...]:
        tensors = self._on_chip(magics)
        on_chip = (Span(str(each.tier), *each.bytes, str(each.magic)) for each in tensors if each.bytes)
        return (*on_chip, *(self.stored[magic] for magic in magics if magic in self.stored))

    def _on_chip(self, magics: Sequence[int | None]) -> list[Tensor]:
        tensors = (self.function.tensors[magic] for magic in magics)
        return [tensor for tensor in tensors if tensor.tier not in (DDR, None)]

    def _require_addresses(self, op: Operation) -> None:
        for tensor in self._on_chip(op.ioperands + op.ooperands):
            if tensor.bytes is None and tensor.size:
                raise _Unknown(op, f"has tensor {tensor.magic}, which has no address")

    def _pipe(self, op: Operation) -> str:
        if opcodes.is_on_cube(op.opcode):
            return "M"
        if opcodes.is_on_vector_unit(op.opcode):
            return "V"
        is_copy = op.opcode in (*opcodes.COPY_INS, *opcodes.LOADS, *opcodes.STORES, *opcodes.OTHER_COPIES)
        if is_copy and op.ioperands and op.ooperands:
            source, result = (self.function.tensors[magics[0]] for magics in (op.ioperands, op.ooperands))
            if (path := self.target.path(source.tier, result.tier)) and path.pipe in _PIPES:
                return path.pipe
        raise _Unknown(op, "runs on a pipe that is not known here")


def _stored_whole(function: Function) -> dict[int | None, Span]:
    """Give a span to each tensor in DDR that one op of a block writes whole, and to the other names of it.

    Such a tensor has no address until run time, so each is a memory of its own.
    """
    spans: dict[int | None, Span] = {}
    for op in (op for op in function.operations if len(op.ioperands) == len(op.ooperands) == 1):
        source, result = function.tensors[op.ioperands[0]], function.tensors[op.ooperands[0]]
        dtype = function.dtype(result)
        if result.tier != DDR or len(function.producers[result.magic]) != 1:
            continue
        if op.opcode in ("RESHAPE", "VIEW") and source.magic in spans:
            spans[result.magic] = spans[source.magic]
        elif _does_work(op) and dtype and result.size and result.size <= (source.size or 0):
            size = result.size * DTYPES[dtype].bits // 8
            spans[result.magic] = Span(f"{DDR} tensor {result.magic}", 0, size, str(result.magic))
    return spans


def _does_work(op: Operation) -> bool:
    return bool(op.ioperands or op.ooperands) and op.opcode not in opcodes.RENAMES and not opcodes.is_alloc(op.opcode)


def _flag_instruction(op: Operation, stand_in: ir.Op) -> Instruction:
    queue = op.sync_queue
    if queue is None or queue.pipe_id not in opcodes.PIPES or queue.trig_pipe not in opcodes.PIPES:
        raise _Unknown(op, "names no two pipes that are known here")
    flag = FlagId(opcodes.PIPES[queue.pipe_id], opcodes.PIPES[queue.trig_pipe], queue.event_id)
    if op.opcode == opcodes.SET:
        return Instruction(stand_in, "set", _PIPES.index(flag.source), flag=flag)
    return Instruction(stand_in, "wait", _PIPES.index(flag.destination), flag=flag)


def _barrier(pipe: str, stand_in: ir.Op) -> list[Instruction]:
    """Write a barrier as a flag from a pipe to itself, so that the pipe's clock learns of its own past."""
    flag, number = FlagId(pipe, pipe, -1), _PIPES.index(pipe)
    return [Instruction(stand_in, "set", number, flag=flag), Instruction(stand_in, "wait", number, flag=flag)]


def _finding(function: Function, defect: Defect) -> Finding:
    accesses = [_access(function, location) for location in defect.locations]
    message = defect.message.replace("{other}", accesses[-1].op)
    return defect.rule.in_place(Place(function.name, accesses[0].op, accesses[0].origin), message, accesses=accesses)


def _access(function: Function, location: Location) -> Access:
    return Access(
        op=location.op.kind,
        function=function.name,
        pipe=location.pipe,
        core=location.core,
        tier=location.tier,
        bytes=location.bytes,
        origin=node_names(location.op.origin),
    )


def _milder(finding: Finding, severity: Severity) -> Finding:
    return finding.model_copy(update={"severity": severity})
