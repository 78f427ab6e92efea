"""A digest of all that `Kernel` makes of a tiled kernel. Two kernels that share it make the same numpy calls.

It leaves out what the functional model cannot see: flags, pipes, and, until tiles have addresses, their tiers and the
copies that only take a whole tile from one to another.
"""

import hashlib
from collections.abc import Iterator
from itertools import count

from tilegate.ir import Function, Op, Region, Value
from tilegate.ops import Trait, has
from tilegate.ops.tiles import clamped
from tilegate.simulator.stream.unrolling import sizes_used

_HAND_ON = ("convert", "duplicate", "copy")


def semantic_hash(kernel: Function) -> str:
    kernel = kernel.canonical
    text = ascii([kernel.attrs.get("cores"), *_Reading(kernel).region(kernel.body)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class _Reading:
    def __init__(self, kernel: Function) -> None:
        self.types, self.numbers, self.counter = kernel.types, dict[str, int](), count()
        self.used = sizes_used.compute(kernel)

    def region(self, region: Region) -> Iterator[object]:
        yield list(map(self._defined, region.params))
        for op in region.ops:
            if self._hands_on(op):
                self.numbers[op.result.name] = self._number(op.operands[0])
            elif not has(op, Trait.SYNC):
                yield self._work(op), list(map(self._number, op.operands)), list(map(self._defined, op.results))
                yield [list(self.region(inner)) for inner in op.regions]
        yield list(map(self._number, region.yields))

    def _hands_on(self, op: Op) -> bool:
        if op.kind not in _HAND_ON or "offset" in op.attrs or len(op.operands) != 1 or len(op.results) != 1:
            return False
        source = self.types.get(op.operands[0])
        new = op.result.type
        return source is not None and new.address is None and (new.shape, new.valid) == (source.shape, source.valid)

    def _work(self, op: Op) -> object:
        kind, attrs = op.kind, {key: value for key, value in op.attrs.items() if key != "pipe"}
        if attrs.get("counter") not in self.used:
            attrs.pop("counter", None)
        if kind in ("assemble", "copy_out"):
            kind = "store"
        elif kind in ("view", "copy_in", "copy") and attrs.keys() >= {"offset", "shape"}:
            kind, attrs = "read", attrs | {"valid": clamped(op), "extent": None}
        return kind, sorted(attrs.items())

    def _defined(self, value: Value) -> object:
        type_ = value.type
        place = None if type_.address is None else (type_.tier, type_.address)
        return self._number(value.name), type_.dtype, type_.shape, type_.valid, place

    def _number(self, name: str) -> int:
        if name not in self.numbers:
            self.numbers[name] = next(self.counter)
        return self.numbers[name]
