"""Decides which ops share a kernel.

A kernel has one result. Each operand reaches it through a chain of movement ops, which becomes one strided copy.
Between those stand elementwise ops and gathers, with either one matmul or any reductions over the same axes. It
may end in transposes, which become the strides of its store. So all its compute lines up on one set of axes.
Attention is the exception: its two matmuls, and the softmax between them, share a kernel.

Ops are visited from last to first. Movement ops and generators cost nothing, and are repeated in every kernel that
reads them. Any other op joins a kernel only if all its readers are there.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from tilegate.ir import Op, Region, Shape, Type
from tilegate.ir.dtypes import DTYPES
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Reduce, host_reason
from tilegate.passes.attention import attentions_in
from tilegate.passes.indexing import split_axes

# Bounds on one kernel, so that its smallest tiles fit any sensible target.
MAX_OPS = 48
MAX_OPERANDS = 10
MAX_CHAIN = 12


@dataclass(eq=False)
class Group:
    """The ops gathered so far into one kernel."""

    ops: list[Op]  # the last op first
    core: Op | None = None  # the last op that is not a trailing transpose
    anchor: Op | None = None  # its matmul, or one of its reductions
    is_attention: bool = False
    computed: int = 0
    operands: set[str] = field(default_factory=set)
    chain: dict[Op, int] = field(default_factory=dict)  # how many movement ops stand between each and its reader

    def add(self, op: Op, types: Mapping[str, Type]) -> None:
        self.ops.append(op)
        self.operands.discard(op.result.name)
        self.operands.update(name for name in op.operands if types[name].rank)
        if self.core is None and op.kind != "transpose":
            self.core = op
        if has(op, Trait.ACCUMULATES):
            self.anchor = op
        if not has(op, Trait.MOVEMENT | Trait.GENERATOR):
            self.computed += 1


def runs_in_a_kernel(op: Op) -> bool:
    """Tell whether an op can be lowered to the NPU."""
    lowered = has(op, Trait.COMPUTE | Trait.MOVEMENT | Trait.INDEXED | Trait.ENDS_KERNEL)
    return lowered and op.result.type.dtype in DTYPES and not host_reason(op)


def group(region: Region, types: Mapping[str, Type], merge: bool) -> dict[Op, Group | None]:
    """Find the ops that stay in the region, in reverse order, each with the kernel that ends in it if there is one."""
    definitions = {value.name: op for op in region.ops for value in op.results}
    readers: defaultdict[str, list[tuple[Op, Group]]] = defaultdict(list)
    stored = set(region.yields)  # values that must exist in DDR
    staying: dict[Op, Group | None] = {}
    attentions = attentions_in(region, types) if merge else []
    mixes, inside = {each.mix for each in attentions}, {op for each in attentions for op in each.ops[:-1]}
    for op in reversed(region.ops):
        if not runs_in_a_kernel(op):
            staying[op] = None
            stored.update(op.reads)
            continue
        name, uses = op.result.name, readers[op.result.name]
        homes = list(dict.fromkeys(home for _, home in uses))
        if op in inside or (name not in stored and _joins(op, uses, homes, types, definitions, merge)):
            for reader, home in uses:
                if has(op, Trait.MOVEMENT):
                    home.chain[op] = max(home.chain.get(op, 0), home.chain.get(reader, 0) + 1)
        elif op.kind == "reshape":  # a new name for a tensor in DDR
            staying[op] = None
            stored.update(op.reads)
            continue
        else:
            homes = [Group([])]
            staying[op] = homes[0]
        for home in homes:
            home.add(op, types)
            home.is_attention |= op in mixes
            for operand in op.operands:
                readers[operand].append((op, home))
        if op.kind in ("pad", "gather"):  # their copies address the tensor itself
            stored.add(op.operands[0])
    return staying


def _joins(
    op: Op,
    uses: list[tuple[Op, Group]],
    homes: list[Group],
    types: Mapping[str, Type],
    definitions: Mapping[str, Op],
    merge: bool,
) -> bool:
    if has(op, Trait.GENERATOR):
        return not any(has(reader, Trait.MOVEMENT) or reader.kind == "matmul" for reader, _ in uses)
    if not merge:
        return False
    if has(op, Trait.MOVEMENT):
        short = all(home.chain.get(reader, 0) < MAX_CHAIN for reader, home in uses)
        return short and (op.kind != "reshape" or _folds_into_a_copy(op, types, definitions))
    return len(homes) == 1 and _computes_inside(op, [reader for reader, _ in uses], homes[0], types)


def _folds_into_a_copy(reshape: Op, types: Mapping[str, Type], definitions: Mapping[str, Op]) -> bool:
    source = definitions.get(reshape.operands[0])
    moved = source is not None and has(source, Trait.MOVEMENT) and source.kind != "reshape"
    return moved and split_axes(types[reshape.operands[0]].shape, reshape.result.type.shape) is not None


def _computes_inside(op: Op, readers: list[Op], home: Group, types: Mapping[str, Type]) -> bool:
    core, anchor = home.core, home.anchor
    if core is None:
        return not has(op, Trait.ENDS_KERNEL)
    if has(op, Trait.ENDS_KERNEL) or any(has(reader, Trait.MOVEMENT) or reader.kind == "matmul" for reader in readers):
        return False
    operands = {name for name in (*home.operands, *op.operands) if types[name].rank} - {op.result.name}
    if home.computed >= MAX_OPS or len(operands) > max(MAX_OPERANDS, len(home.operands)):
        return False
    if op.kind == "requantize" and anchor is not None:
        return False  # it ends another matmul's kernel, which would else have to store its accumulators
    if not has(op, Trait.ACCUMULATES):
        return True
    if has(core, Trait.ENDS_KERNEL) or home.is_attention:
        return False
    if op.kind == "matmul":
        return anchor is None and op.result.type.shape == core.result.type.shape
    space, axes = types[op.operands[0]].shape, Reduce(op).axes
    if anchor is not None:
        return anchor.kind == "reduce" and Reduce(anchor).axes == axes and types[anchor.operands[0]].shape == space
    return _spans(core.result.type.shape, space, axes)


def _spans(result: Shape, space: Shape, reduced: tuple[int, ...]) -> bool:
    sizes = enumerate(zip(result, space, strict=False))
    return len(result) == len(space) and all(a == b or (a == 1 and axis in reduced) for axis, (a, b) in sizes)
