"""Claims that no call writes over a tensor of the arena that is yet to be read."""

from collections.abc import Iterator
from functools import partial

from tilegate.checks.proofs.claims import Claim, all_of, below
from tilegate.checks.sanitizers.shadow import OVERWRITTEN_WHILE_LIVE
from tilegate.ir import Module, Size, Value
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops.layout import tensor_bytes
from tilegate.targets import DDR


def arena_claims(module: Module) -> Iterator[Claim]:
    """Yield a claim for each pair of tensors that are live together. The program must have no branch or loop."""
    body = module.main.body
    last_read = {name: index for index, op in enumerate(body.ops) for name in op.operands}
    last_read |= dict.fromkeys(body.yields, len(body.ops))
    live: list[Value] = []
    for index, op in enumerate(body.ops):
        # A kernel writes while it still reads, so its operands count as live.
        live = [value for value in live if last_read.get(value.name, -1) >= index]
        for new in (value for value in op.results if op.kind == "call" and value.type.address is not None):
            for old in live:
                starts, ends = zip(_extent(old), _extent(new), strict=True)
                overlap = all_of(below(start, end) for start in starts for end in ends)
                yield Claim(OVERWRITTEN_WHILE_LIVE, module.main, op, overlap, partial(_describe_overlap, old, new))
            live.append(new)


def _extent(value: Value) -> tuple[Size, Size]:
    assert value.type.address is not None
    return value.type.address, value.type.address + tensor_bytes(value.type)


def _describe_overlap(old: Value, new: Value, sizes: Bindings) -> str:
    starts, ends = zip(*evaluate((_extent(old), _extent(new)), sizes), strict=True)
    return f"overwrites bytes {max(starts):,} to {min(ends):,} of {DDR}, where %{old.name} is live"
