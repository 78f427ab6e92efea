"""What the graph passes must leave behind."""

from collections.abc import Iterator

from tilegate.checks.registry import Subject, Violation, rule
from tilegate.ir import Op
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import names_in
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Fill, host_reason


@rule("constants-folded", "OP_NOT_FOLDED", on="graph", after="fold-constants")
def constants_folded(subject: Subject) -> Iterator[Violation]:
    """No elementwise op on constant scalars is left.

    Replace it by a `fill` of its value.
    """
    scalars = {op.result.name for op in subject.ops("const")}
    scalars |= {op.result.name for op in subject.ops("fill") if not names_in(Fill(op).value)}
    for op in subject.function.ops:
        if has(op, Trait.ELEMENTWISE) and not op.result.type.rank and scalars.issuperset(op.operands):
            yield Violation(op, "has only constant operands")


@rule("no-idle-op", "OP_REDUNDANT", on="graph", after="simplify")
def no_idle_op(subject: Subject) -> Iterator[Violation]:
    """No reshape, broadcast or cast is left whose result has its operand's type.

    Use the operand in its place.
    """
    for op in subject.ops("reshape", "broadcast", "cast"):
        if subject.types[op.operands[0]] == op.result.type:
            yield Violation(op, f"changes nothing in %{op.operands[0]}")


@rule("no-twin-ops", "OP_REDUNDANT", on="graph", after="cse")
def no_twin_ops(subject: Subject) -> Iterator[Violation]:
    """No two ops of one region have the same kind, attributes and operands.

    Use the first one's results in place of the second's.
    """
    function = subject.function
    for region in (function.body, *(region for op in function.ops for region in op.regions)):
        first: dict[object, Op] = {}
        for op in (op for op in region.ops if op.results and not op.regions and op.kind != "host"):
            if (twin := first.setdefault((op.signature, op.callee, op.operands), op)) is not op:
                yield Violation(op, f"repeats {function.label(twin)}")


@rule("compute-in-kernels", "OP_NOT_FUSED", on="graph", since="fused")
def compute_in_kernels(subject: Subject) -> Iterator[Violation]:
    """Outside kernels there are only constants, reshapes, calls, control flow and host ops.

    Move the op into a function marked primitive, and call that.
    """
    for op in subject.function.ops:
        if not has(op, Trait.SEQUENCED) and not host_reason(op):
            yield Violation(op, "is in no kernel")


@rule("kernel-is-flat", "KERNEL_INVALID", on="kernel", since="fused", until="tiled")
def kernel_is_flat(subject: Subject) -> Iterator[Violation]:
    """A kernel computes one tensor from its parameters, with no calls, control flow or weights of its own.

    Pass weights as arguments, and split a kernel that has several results.
    """
    body = subject.function.body
    if len(body.yields) != 1 or body.yields[0] not in subject.uses.definitions:
        yield Violation(None, "does not return exactly one value that it computes")
    for op in body.ops:
        if (has(op, Trait.SEQUENCED) and not has(op, Trait.TILE)) or host_reason(op):
            yield Violation(op, "cannot stand in a kernel")


@rule("call-is-direct", "CALL_THROUGH_ALIAS", on="graph", since="direct")
def call_is_direct(subject: Subject) -> Iterator[Violation]:
    """No call reaches a kernel or a global function through a chain of `let` aliases.

    Name the function in the call's `callee`. A call through a parameter may stay.
    """
    functions: dict[str, str] = {}
    for op in subject.ops("let", "call"):
        callee = functions.get(op.operands[0]) if op.operands and op.callee is None else None
        if op.kind == "let" and (callee := callee or op.callee):
            functions[op.result.name] = callee
        elif callee:
            yield Violation(op, f"reaches @{callee} through the alias %{op.operands[0]}")


@rule("no-unused-let", "VALUE_UNUSED", on="graph", after="dce")
def no_unused_let(subject: Subject) -> Iterator[Violation]:
    """No `let`, and no other op, is left whose results nothing uses.

    Remove it, and then whatever only it used.
    """
    for op in subject.function.ops:
        if op.results and not any(subject.uses.is_read(value.name) for value in op.results):
            yield Violation(op, f"defines %{op.result.name}, which nothing uses")


@rule("only-kernel-calls", "CALL_NOT_INLINED", on="entry", since="inlined")
def only_kernel_calls(subject: Subject) -> Iterator[Violation]:
    """The entry function binds no aliases, and calls only kernels, directly.

    Expand any other function in place.
    """
    for op in subject.ops("let", "call"):
        if op.kind == "let" or op.callee is None or not subject.module.functions[op.callee].primitive:
            yield Violation(op, "is not a direct call of a kernel")


@rule("yield-has-own-buffer", "REGION_YIELD_SHARED", on="entry", since="carried")
def yield_has_own_buffer(subject: Subject) -> Iterator[Violation]:
    """Each tensor that a branch or a loop yields is written by a call in that region, and is yielded once.

    Yield a copy: the tensor will be given the address of the op's result.
    """
    for op in subject.ops("if", "loop"):
        for region in op.regions:
            written = {value.name for inner in region.ops if inner.kind == "call" for value in inner.results}
            for index, name in enumerate(region.yields):
                if subject.types[name].dtype in DTYPES and (name not in written or name in region.yields[:index]):
                    yield Violation(op, f"yields %{name}, which is not that region's alone")
