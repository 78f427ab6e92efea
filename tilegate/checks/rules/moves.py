"""Tiles, their tiers, and the moves between them: the conditions from `plan-tiles` to `generate-moves`."""

import math
from collections.abc import Iterator
from typing import Any

from tilegate.checks.registry import CONSEQUENCES, TYPES, Subject, Violation, rule
from tilegate.checks.rules.types import values
from tilegate.ir import Op, Value
from tilegate.ir.sizes import names_in
from tilegate.ops import Trait, has, kinds
from tilegate.ops.attributes import Matmul, named_pipe
from tilegate.ops.units import operand_tiers, pipe_of, result_tier

_BEFORE_MOVES: dict[str, Any] = {"on": "kernel", "since": "assigned", "until": "moved"}


def tiles(subject: Subject) -> Iterator[tuple[Op, Value]]:
    """List the values of a kernel that need a buffer of their own, or share one through a loop."""
    for op, value in values(subject.function):
        if op is not None and not has(op, Trait.ALIAS | Trait.STORES):
            yield op, value


@rule("plan-is-possible", "KERNEL_INVALID_PLAN", on="kernel", since="planned", until="tiled")
def plan_is_possible(subject: Subject) -> Iterator[Violation]:
    """A kernel's plan has a tile size of at least 1 for each axis, and no matmul step deeper than its panel.

    Each schedule is four lists: the tile, the depth of a step, the depth of a panel, and the inner axes. Two more may
    follow: the chunk of a matmul's tile that the vector unit takes at once, and the operands that are read as patches.
    """
    kernel = subject.function
    rank = kernel.types[kernel.body.yields[0]].rank
    contracted = sum(Matmul(op).contract for op in subject.ops("matmul"))
    most = max(size for tier, size in subject.target.capacities().items() if tier != subject.target.off_chip)
    for schedule in kernel.attrs.get("plan", ()):
        if [len(part) for part in schedule[:3]] != [rank, contracted, contracted] or len(schedule) not in (4, 6):
            yield Violation(None, f"has the schedule {schedule}, for {rank} axes and {contracted} contracted ones")
        elif min(sum(schedule[:3], (1,))) < 1 or any(map(int.__gt__, *schedule[1:3])):
            yield Violation(None, f"has the schedule {schedule}, with an empty tile or a step past its panel")
        elif schedule[4:] and not _chunk_is_possible(schedule[4], schedule[5], schedule[0]):
            yield Violation(None, f"has the schedule {schedule}, with a chunk or an operand that its tile lacks")
        elif math.prod(schedule[0]) > 8 * most:
            yield Violation(None, f"plans tiles of {list(schedule[0])}, which no tier could hold")


def _chunk_is_possible(chunk: tuple[int, ...], patches: tuple[int, ...], tile: tuple[int, ...]) -> bool:
    fits = len(chunk) == len(tile) and all(1 <= part <= whole for part, whole in zip(chunk, tile, strict=True))
    return (fits or not chunk) and set(patches) <= {0, 1}


@rule("tile-is-static", "TENSOR_DYNAMIC_TILE", on="kernel", since="tiled")
def tile_is_static(subject: Subject) -> Iterator[Violation]:
    """A tile's shape is made of integers. Only its valid part may be symbolic.

    Give the tile its largest shape, and clamp it with `extent`.
    """
    for op, value in tiles(subject):
        if names_in(value.type.shape):
            yield Violation(op, f"makes a tile of the symbolic shape {list(value.type.shape)}")


@rule("output-is-stored", "KERNEL_INVALID", on="kernel", since="tiled")
def output_is_stored(subject: Subject) -> Iterator[Violation]:
    """A tiled kernel returns exactly the outputs that its stores write.

    Write each result with `assemble`, and return that op's name.
    """
    returned, stores = subject.function.body.yields, [op for op in subject.function.ops if has(op, Trait.STORES)]
    for name in sorted(set(returned) - {op.result.name for op in stores}):
        yield Violation(subject.uses.definitions.get(name), f"returns %{name}, which no store writes")
    for op in (op for op in stores if returned.count(op.result.name) != 1):
        yield Violation(op, f"writes %{op.result.name}, which the kernel does not return once")


@rule("buffer-is-written", "TENSOR_NEVER_WRITTEN", on="kernel", since="tiled")
def buffer_is_written(subject: Subject) -> Iterator[Violation]:
    """No op reads a `buffer`, which is a tile that nothing has written. Only a loop may start from one.

    The copy or the fill that should have made the tile is missing.
    """
    for op in subject.ops("buffer"):
        for user in (user for user in subject.uses.users[op.result.name] if user.kind != "for"):
            yield Violation(user, f"reads %{op.result.name}, which nothing writes")


@rule("value-has-tier", "TENSOR_INVALID_MEMORY_TYPE", TYPES, on="kernel", since="assigned")
def value_has_tier(subject: Subject) -> Iterator[Violation]:
    """Each value of a kernel is in one of the target's tiers, and its parameters and outputs are in shared ones.

    Check that the module was lowered for this target.
    """
    target = subject.target
    for op, value in values(subject.function):
        if value.type.tier not in target.tiers:
            yield Violation(op, f"puts %{value.name} in {value.type.tier or 'no tier'}, which the target lacks")
        elif (op is None or has(op, Trait.STORES)) and not target.is_shared(value.type.tier):
            yield Violation(op, f"has the tensor %{value.name} in {value.type.tier}, not in {target.off_chip}")


@rule("view-has-consumer", "OP_PRODUCER_CONSUMER", **_BEFORE_MOVES)
def view_has_consumer(subject: Subject) -> Iterator[Violation]:
    """Something reads each view.

    Remove a view whose reader is gone.
    """
    for op in subject.ops("view"):
        if not subject.uses.is_read(op.result.name):
            yield Violation(op, f"makes %{op.result.name}, which has no consumer")


@rule("view-consumer-takes-ddr", "OP_PRODUCER_CONSUMER", **_BEFORE_MOVES)
def view_consumer_takes_ddr(subject: Subject) -> Iterator[Violation]:
    """What reads a view that stays in DDR takes any tier, takes DDR, or is a `convert` with a path from DDR.

    Put a `convert` between the view and its reader.
    """
    for view in (op for op in subject.ops("view") if subject.target.is_shared(op.result.type.tier)):
        memory = str(view.result.type.tier)
        for user in dict.fromkeys(subject.uses.users[view.result.name]):
            wanted = operand_tiers(user, subject.types, subject.target)
            if user.kind == "convert":
                if subject.target.route(memory, str(user.result.type.tier)) is None:
                    yield Violation(view, f"feeds {subject.function.label(user)}, which has no path from {memory}")
            elif wanted and (tier := wanted[user.operands.index(view.result.name)]) != memory:
                yield Violation(view, f"stays in {memory}, but {subject.function.label(user)} reads it from {tier}")


@rule("convert-changes-tier", "TENSOR_INVALID_MEMORY_TYPE", **_BEFORE_MOVES)
def convert_changes_tier(subject: Subject) -> Iterator[Violation]:
    """A convert moves a tile to another tier, which the target can reach.

    Remove one whose two ends are in the same tier.
    """
    for op in subject.ops("convert"):
        source, tier = str(subject.types[op.operands[0]].tier), str(op.result.type.tier)
        if not subject.target.route(source, tier):
            yield Violation(
                op, f"converts %{op.operands[0]} from {source} to {'the same tier' if source == tier else tier}"
            )


@rule("convert-keeps-shape", "TENSOR_SHAPE_MISMATCH", TYPES, on="kernel", since="tiled", until="moved")
def convert_keeps_shape(subject: Subject) -> Iterator[Violation]:
    """A convert changes a tile's tier and nothing else.

    Take a `view` to change the shape.
    """
    for op in subject.ops("convert"):
        if (shape := subject.types[op.operands[0]].shape) != op.result.type.shape:
            yield Violation(op, f"converts a tile of {list(shape)} into one of {list(op.result.type.shape)}")


@rule("no-convert-left", "OP_NOT_LOWERED", on="kernel", since="moved")
def no_convert_left(subject: Subject) -> Iterator[Violation]:
    """No `convert` or `duplicate` is left once moves are generated, and no `assemble` that has no copy to do it.

    Replace it by copies along the target's paths.
    """
    for op in subject.ops(*kinds(Trait.NEEDS_LOWERING)):
        yield Violation(op, "was not turned into a copy")


@rule("move-same-memory", "TENSOR_INVALID_MEMORY_TYPE", on="kernel", since="assigned")
def move_same_memory(subject: Subject) -> Iterator[Violation]:
    """A `view`, `assemble` or `reshape` has its input and output in one tier, and so has what a loop carries.

    Only a `convert`, and later a copy, changes tier. Before `generate-moves` a view or an assemble may too, since that
    pass turns it into a copy.
    """
    moves = ("view", "assemble") if subject.module.has("moved") else ()
    for op in subject.ops(*moves, "reshape", "for"):
        ends = [op.operands, [value.name for value in op.results]]
        ends += [names for body in op.regions for names in ([param.name for param in body.params], body.yields)]
        for names in zip(*ends, strict=True):
            if len(tiers := dict.fromkeys(str(subject.types[name].tier) for name in names)) > 1:
                yield Violation(op, f"takes %{names[0]} through {' and '.join(tiers)} with no copy")


@rule("operand-in-unit-tier", "TENSOR_INVALID_MEMORY_TYPE", on="kernel", since="assigned")
def operand_in_unit_tier(subject: Subject) -> Iterator[Violation]:
    """Each operand is in a tier that its unit reads, and each result in the tier that its unit writes.

    Move the operand there first.
    """
    types, target = subject.types, subject.target
    for op in subject.function.ops:
        if (wanted := operand_tiers(op, types, target)) is not None:
            ends = [*zip(op.operands, wanted, strict=True), (op.result.name, result_tier(op, types, target))]
            for name, tier in ends:
                if types[name].tier != tier:
                    yield Violation(op, f"needs %{name} in {tier}, but it is in {types[name].tier}")


@rule("move-on-path", "OP_NO_PATH", on="kernel", since="moved")
def move_on_path(subject: Subject) -> Iterator[Violation]:
    """Each copy runs on a path that the target has, and a `copy_in` starts from a shared tier.

    Route it through the tiers between, or through DDR.
    """
    for op in (op for op in subject.function.ops if has(op, Trait.COPY)):
        source, tier = subject.types[op.operands[0]].tier, op.result.type.tier
        if subject.target.path(source, tier) is None:
            yield Violation(op, f'copies from {source} to {tier}, and target "{subject.target.name}" has no such path')
        elif op.kind == "copy_in" and not subject.target.is_shared(source):
            yield Violation(op, f"copies in from {source}, not from {subject.target.off_chip}")


@rule("instruction-on-its-pipe", "OP_WRONG_PIPE", CONSEQUENCES, on="kernel", since="moved")
def instruction_on_its_pipe(subject: Subject) -> Iterator[Violation]:
    """Each copy names the pipe of its path, and each computation the pipe of its unit.

    Flags order pipes, so an instruction on the wrong one is ordered against the wrong things.
    """
    for op in subject.function.ops:
        if (pipe := pipe_of(op, subject.types, subject.target)) != named_pipe(op):
            yield Violation(op, f"is on {named_pipe(op) or 'no pipe'}, but runs on {pipe}")
