"""Where each buffer of an allocated program lies, and from which op to which."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from tilegate.driver.record import Specialisation
from tilegate.ir import Function, Op, Type
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops.layout import tensor_bytes, tile_bytes
from tilegate.ops.units import memory_of
from tilegate.passes.machine.lifetimes import lifetimes
from tilegate.report import Finding
from tilegate.report.details.archive import Writer
from tilegate.report.details.records import Block, Footprint, MemoryMap
from tilegate.report.html.listing import values_in
from tilegate.targets import Target

MAX_BLOCKS = 800  # in one function


def footprints_of(program: Specialisation, errors: list[Finding], writer: Writer) -> Iterator[Footprint]:
    module = program.module
    if not module.has("allocated"):
        return
    for function in (module.main, *module.kernels):
        own = [error for error in errors if error.function == function.name]
        whole = _map(function, program.sizes, program.analyses.target, own)
        peaks = {tier: max(block.end for block in blocks) for tier, blocks in whole.tiers.items()}
        writer.add(_bounded(whole))
        yield Footprint(function.name, function.primitive, peaks, any(block.blamed for block in _blocks(whole)))


def _map(function: Function, sizes: Bindings, target: Target, errors: list[Finding]) -> MemoryMap:
    def has_address(op: Op) -> bool:
        return any(value.type.address is not None for value in op.results)

    found = lifetimes(function, has_address)
    starts = [found.spans[op][0] for op in function.ops]

    def op_at(time: int) -> int:
        return bisect_right(starts, time) - 1

    named = {name for error in errors for name in values_in(error.message)}
    accused = {error.op for error in errors}
    tiers: defaultdict[str, list[Block]] = defaultdict(list)
    for buffer in (each for each in found.buffers if each.first.type.address is not None):
        type_, life = buffer.first.type, (op_at(buffer.start), op_at(buffer.end))
        blamed = function.label(buffer.definer) in accused or not named.isdisjoint(buffer.names)
        for slot, extent in enumerate(_extents(type_, function.primitive, sizes, target)):
            name = f"%{buffer.first.name}" + (f", slot {slot}" if type_.slots > 1 else "")
            tiers[type_.tier or target.off_chip].append(
                Block(name, f"{type_.dtype}{list(type_.shape)}", *extent, *life, blamed)
            )
    loops = [(op_at(start), op_at(end)) for op, (start, end) in found.spans.items() if op.kind in ("for", "loop")]
    return MemoryMap(len(function.ops), loops, dict(tiers), 0)


def _extents(type_: Type, is_tile: bool, sizes: Bindings, target: Target) -> Iterator[tuple[int, int]]:
    size = tile_bytes(type_, target.row_alignment(type_.tier or target.off_chip)) if is_tile else tensor_bytes(type_)
    start_in_tier = type_.start - (0 if is_tile else target.bases[memory_of(type_, target)])
    for slot in range(type_.slots):
        # What the inputs do not bind is a loop's counter, and trip K uses slot K.
        start, length = evaluate((start_in_tier, size), {**dict.fromkeys(names_in((type_.start, size)), slot), **sizes})
        if length > 0:
            yield int(start), int(start + length)


def _blocks(found: MemoryMap) -> list[Block]:
    return [block for blocks in found.tiers.values() for block in blocks]


def _bounded(found: MemoryMap) -> MemoryMap:
    ranked = sorted(_blocks(found), key=lambda block: (not block.blamed, block.start - block.end))
    kept = set(ranked[:MAX_BLOCKS])
    tiers = {tier: [block for block in blocks if block in kept] for tier, blocks in found.tiers.items()}
    return found._replace(tiers=tiers, left_out=len(ranked[MAX_BLOCKS:]))
