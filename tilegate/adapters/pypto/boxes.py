"""Reads the box that a view, an assemble or a copy moves, from the flat list that is its `attr`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilegate.adapters.pypto.dump import Function, Operation, concrete
from tilegate.adapters.pypto.opcodes import LOADS, STORES

_MOVES = ("VIEW", "ASSEMBLE", *LOADS, *STORES)
_PARAMETER = 2  # the kind of a copy's entry whose value is an index into its block's arguments

Sizes = Sequence[int | None]  # None for one that is known only at run time


@dataclass(frozen=True)
class Box:
    offsets: Sizes
    valid: Sizes  # empty if the op has no valid shape


def box_of(op: Operation, function: Function) -> Box | None:
    """Read the box of an op that moves one, or return None for any other."""
    if op.opcode in ("VIEW", "ASSEMBLE"):
        return _box_of_view(op, len(function.tensors[op.ioperands[0]].shape))
    return box_of_copy(op) if op.opcode in _MOVES else None


def box_of_copy(op: Operation) -> Box | None:
    """Read a copy's `attr`, or return None if it is no copy's.

    That is a direction, a tier and a rank; that many offsets, tile sizes and tensor sizes; and a counted valid shape.
    Each entry is a kind and then a value.
    """
    match op.attr:
        case [_, _, int(rank), *rest] if 0 <= 6 * rank <= len(rest):
            count, *valid = rest[6 * rank :] or [0]
            if not isinstance(count, int):
                return None
            is_paired = not valid or not isinstance(valid[0], list)
            sizes = _entries(valid[: 2 * count]) if is_paired else [concrete(each) for each in valid[:count]]
            return Box(_entries(rest[: 2 * rank]), sizes)
    return None


def _box_of_view(op: Operation, rank: int) -> Box | None:
    """Read the `attr` of a view or an assemble, or return None if it is neither's.

    That is a tier and three counted lists: offsets, symbolic offsets and a valid shape. The oldest have only offsets.
    """
    match op.attr:
        case [_, *offsets] if len(offsets) == rank:
            return Box([_integer(each) for each in offsets], [])
        case [_, *rest] if rest and rest[0] == rank:
            offsets, rest = _counted(rest)
            symbolic, rest = _counted(rest)
            valid, _ = _counted(rest)
            return Box([_integer(each) for each in symbolic or offsets], [_integer(each) for each in valid])
    return None


def _counted(entries: list[Any]) -> tuple[list[Any], list[Any]]:
    """Split a counted list off the front."""
    match entries:
        case [int(count), *rest]:
            return rest[:count], rest[count:]
    return [], []


def _entries(flat: Sequence[Any]) -> list[int | None]:
    return [None if kind == _PARAMETER else _integer(value) for kind, value in zip(flat[::2], flat[1::2], strict=False)]


def _integer(value: object) -> int | None:
    return value if isinstance(value, int) else concrete(value)


def moved_copy(op: Operation, function: Function, earlier: Function) -> Operation | None:
    """Find a copy that a pass gave another box, if it is `op` or brings `op` an operand with no computing between.

    A wrong box shows only where its elements are computed with, and the fault is the copy's.
    """
    before = {each.opmagic: each for each in earlier.operations}
    waiting, seen = [op], {op.opmagic}
    while waiting:
        each = waiting.pop(0)
        if (old := before.get(each.opmagic)) and _has_moved(each, function, old, earlier):
            return each
        for maker in (maker for magic in each.ioperands for maker in function.producers[magic]):
            if maker.opcode in _MOVES and maker.opmagic not in seen:
                seen.add(maker.opmagic)
                waiting.append(maker)
    return None


def _has_moved(op: Operation, function: Function, old: Operation, earlier: Function) -> bool:
    if (op.ioperands, op.ooperands) != (old.ioperands, old.ooperands):
        return False
    now, then = box_of(op, function), box_of(old, earlier)
    if now is None or then is None:
        return False
    return now.offsets != then.offsets or bool(now.valid and then.valid and now.valid != then.valid)
