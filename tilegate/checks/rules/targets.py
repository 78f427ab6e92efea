"""What a program may ask of its target: only the units' own ops and types, and only the room that its memories have."""

from collections.abc import Iterator

from tilegate.checks.registry import CONSEQUENCES, Subject, Violation, rule
from tilegate.ir import Op
from tilegate.ir.dims import ranges_of
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import bounds, terms_of
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Call, graph_loops_in, host_reason
from tilegate.ops.layout import tensor_bytes
from tilegate.ops.units import memory_of, unit_for, why_no_unit


@rule("unit-has-op", "OP_NO_UNIT", CONSEQUENCES, on="kernel", since="fused")
def unit_has_op(subject: Subject) -> Iterator[Violation]:
    """Each computation in a kernel is in the table of one of the target's units, with all of its types.

    Narrow or quantise it, mark it as the host's, or add it to the key of the target file that the finding names.
    """
    for op in subject.function.ops:
        if has(op, Trait.COMPUTE) and unit_for(op, subject.types, subject.target) is None:
            yield Violation(op, f"has no unit: {why_no_unit(op, subject.types, subject.target)}")


@rule("lacking-op-is-the-hosts", "OP_NO_UNIT", CONSEQUENCES, on="graph", after="offload")
def lacking_op_is_the_hosts(subject: Subject) -> Iterator[Violation]:
    """Each computation that no unit of the target has is marked as the host's.

    Mark it, or add it to the key of the target file that the finding names.
    """
    for op in subject.function.ops:
        is_for_the_chip = has(op, Trait.COMPUTE) and host_reason(op) is None and op.result.type.dtype in DTYPES
        if is_for_the_chip and unit_for(op, subject.types, subject.target) is None:
            yield Violation(op, f"is left on the chip, but {why_no_unit(op, subject.types, subject.target)}")


@rule("overwritten-operand-is-dead", "TENSOR_OVERLAP", CONSEQUENCES, on="entry", since="inlined")
def overwritten_operand_is_dead(subject: Subject) -> Iterator[Violation]:
    """A call writes its result only over an operand that nothing reads afterwards, under any name.

    Drop its `in_place`, or move the call after the last reader.
    """
    main = subject.function
    overwritten: dict[str, Op] = {}
    storage = {name: name for name in subject.types}
    for op in main.body.ops:
        for name in (name for name in op.reads if storage[name] in overwritten):
            yield Violation(overwritten[storage[name]], f"overwrites %{name}, which {main.label(op)} reads later")
        if has(op, Trait.ALIAS):
            storage[op.result.name] = storage[op.operands[0]]
        elif op.kind == "call" and (index := Call(op).in_place) is not None:
            overwritten[storage[op.operands[index]]] = op
    for name in (name for name in main.body.yields if storage[name] in overwritten):
        yield Violation(overwritten[storage[name]], f"overwrites %{name}, which is an output")


@rule("tensor-is-where-expected", "TENSOR_INVALID_MEMORY_TYPE", CONSEQUENCES, on="entry", since="inlined")
def tensor_is_where_expected(subject: Subject) -> Iterator[Violation]:
    """A tensor is in one memory for its maker and for every reader, and inputs, weights and outputs are off the chip.

    Give a kernel a copy of its own for each way in which its tensors are placed.
    """
    types, target, main = subject.types, subject.target, subject.function
    given = [*(param.name for param in main.body.params), *(op.result.name for op in subject.ops("const"))]
    for name in (name for name in (*given, *main.body.yields) if types[name].tier in target.shared_on_chip):
        yield Violation(subject.uses.definitions.get(name), f"has %{name} in {types[name].tier}, which the host lacks")
    for op in subject.ops("reshape"):
        if len(ends := {memory_of(each, target) for each in (types[op.operands[0]], op.result.type)}) > 1:
            yield Violation(op, f"takes %{op.operands[0]} through {' and '.join(sorted(ends))} with no copy")
    for op in subject.ops("call") if target.shared_on_chip else ():
        kernel = subject.module.functions[str(op.callee)]
        inside = [*(param.name for param in kernel.body.params), *kernel.body.yields]
        for name, own in zip((*op.operands, *(value.name for value in op.results)), inside, strict=True):
            has_it, wants_it = memory_of(types[name], target), memory_of(kernel.types[own], target)
            if has_it != wants_it:
                yield Violation(op, f"has %{name} in {has_it}, and @{kernel.name} looks for it in {wants_it}")


@rule("tensor-within-its-memory", "TENSOR_OVER_CAPACITY", CONSEQUENCES, on="entry", since="allocated")
def tensor_within_its_memory(subject: Subject) -> Iterator[Violation]:
    """At every size, each tensor lies in its own memory's part of the address map. On the chip it is aligned, too.

    Leave a tensor off the chip if it does not fit, or if no range bounds its size.
    """
    module, target = subject.module, subject.target
    ranges = {name: each.interval for name, each in ranges_of(module).items()}
    for name, size in module.derived:
        ranges[name] = bounds(size, ranges)
    for loop in graph_loops_in(subject.function):
        if loop.trips is not None:
            ranges[loop.var] = 0, bounds(loop.trips, ranges)[1] - 1
    for op in subject.ops("call") if target.shared_on_chip else ():
        for value in (value for value in op.results if value.type.dtype in DTYPES):
            memory, start = memory_of(value.type, target), value.type.start
            base, tier = target.bases[memory], target.tiers[memory]
            low, high = bounds(start - base, ranges)[0], bounds(start + tensor_bytes(value.type) - base, ranges)[1]
            if low < 0 or (memory != target.off_chip and high > tier.capacity):
                message = f"puts %{value.name} at bytes {low:,} to {high:,} of {memory}, which has {tier.capacity:,}"
                yield Violation(op, message)
            elif memory != target.off_chip and terms_of(start).get((), 0) % tier.alignment:
                yield Violation(op, f"puts %{value.name} at {start}, which is no multiple of {tier.alignment}")
