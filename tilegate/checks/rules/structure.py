"""Well-formedness of single ops, and of the module around them."""

from collections.abc import Iterator

from tilegate.checks.registry import STRUCTURE, Subject, Violation, rule
from tilegate.checks.rules.scopes import find_cycle
from tilegate.ir import Op
from tilegate.ir.reading import MISSING
from tilegate.ops import PRIMITIVES, Primitive, Trait
from tilegate.ops.primitive import INT, INTS, MANY

_FUNCTION_ATTRS = {"cores": INT, "plan": INTS.listed("").listed("a list of schedules")}


def known_ops(subject: Subject) -> Iterator[tuple[Op, Primitive]]:
    """List the ops that are primitives, each with its definition."""
    return ((op, PRIMITIVES[op.kind]) for op in subject.function.ops if op.kind in PRIMITIVES)


@rule("entry-is-callable", "MODULE_INVALID_ENTRY", STRUCTURE, on="module")
def entry_is_callable(subject: Subject) -> Iterator[Violation]:
    """The entry function exists, is not a kernel, and returns one value for each of the module's outputs.

    Name an ordinary function as `entry`, and give each result a distinct name in `outputs`.
    """
    module, yields = subject.module, subject.function.body.yields
    if module.entry not in module.functions:
        yield Violation(None, "is the entry, but the module has no such function")
    elif subject.function.primitive:
        yield Violation(None, "is the entry, but is marked primitive")
    elif not yields:
        yield Violation(None, "returns nothing")
    elif module.outputs and len(module.outputs) != len(yields):
        yield Violation(None, f"returns {len(yields)} values for {len(module.outputs)} named outputs")


@rule("known-op", "OP_UNKNOWN", STRUCTURE)
def known_op(subject: Subject) -> Iterator[Violation]:
    """Each op is a primitive of its function's level: tile ops in a tiled kernel, and graph ops anywhere else.

    Check its spelling against the IR's manual, and that the module's `properties` say `tiled` only if it is.
    """
    tiled = subject.function.primitive and subject.module.has("tiled")
    for op in subject.function.ops:
        if op.kind not in PRIMITIVES:
            yield Violation(op, "is no primitive")
        elif not PRIMITIVES[op.kind].traits & (Trait.TILE if tiled else Trait.GRAPH):
            yield Violation(op, f"cannot stand in {'a tiled kernel' if tiled else 'a graph'}")


@rule("operand-present", "OP_NULL_POINTER", STRUCTURE)
def operand_present(subject: Subject) -> Iterator[Violation]:
    """No operand or result is null.

    Name the value, or take the entry out of the list.
    """
    for op in subject.function.ops:
        if MISSING in op.operands:
            yield Violation(op, "has a null operand")
        if any(value.name == MISSING for value in op.results):
            yield Violation(op, "has a null result")


@rule("operand-count", "OP_INVALID_OPERAND_COUNT", STRUCTURE)
def operand_count(subject: Subject) -> Iterator[Violation]:
    """Each op has as many operands, results and regions as its primitive takes.

    A `view`, `assemble` or `convert`, for one, has exactly one input and one output.
    """
    for op, primitive in known_ops(subject):
        counts = {
            "operands": (len(op.operands), *primitive.operands),
            "results": (len(op.results), *primitive.results),
            "regions": (len(op.regions), primitive.regions, primitive.regions),
        }
        for what, (count, fewest, most) in counts.items():
            if not fewest <= count <= most:
                wanted = fewest if fewest == most else f"at least {fewest}" if most == MANY else f"{fewest} to {most}"
                yield Violation(op, f"has {count} {what}, and takes {wanted}")


@rule("attribute-present", "OP_NULL_POINTER", STRUCTURE)
def attribute_present(subject: Subject) -> Iterator[Violation]:
    """Each op has the attributes that its primitive requires, such as a view's offset.

    A pass that rebuilds an op must carry its attributes over.
    """
    for op, primitive in known_ops(subject):
        for key, attr in primitive.attrs.items():
            if attr.required and key not in op.attrs:
                yield Violation(op, f"lacks the attribute `{key}`")


@rule("attribute-valid", "OP_INVALID_ATTRIBUTE", STRUCTURE)
def attribute_valid(subject: Subject) -> Iterator[Violation]:
    """Each attribute is one that its primitive knows, with a value of the right kind.

    In JSON, a symbolic size in an attribute is written `{"size": "n - 1"}`.
    """
    owners = [
        (None, subject.function.attrs, _FUNCTION_ATTRS),
        *((op, op.attrs, p.attrs) for op, p in known_ops(subject)),
    ]
    for op, attrs, known in owners:
        for key, value in attrs.items():
            if key not in known:
                yield Violation(op, f"has the unknown attribute `{key}`")
            elif not known[key].accepts(value):
                yield Violation(op, f"has {key}={repr(value)[:60]}, which is not {known[key].description}")


@rule("known-callee", "CALL_UNKNOWN_CALLEE", STRUCTURE)
def known_callee(subject: Subject) -> Iterator[Violation]:
    """Each function that a `call` or `let` names is in the module.

    A pass that removes or renames a function must mend what refers to it.
    """
    for op in subject.function.ops:
        if op.callee is not None and op.callee not in subject.module.functions:
            yield Violation(op, f"names @{op.callee}, which is not in the module")


@rule("no-recursion", "CALL_RECURSIVE", STRUCTURE, on="module")
def no_recursion(subject: Subject) -> Iterator[Violation]:
    """No function reaches itself through the functions that it names: an NPU has no call stack.

    Write the repetition as a `loop`.
    """
    if cycle := find_cycle({name: function.callees for name, function in subject.module.functions.items()}):
        yield Violation(None, f"is in a module whose calls form a cycle: {' → '.join(cycle[:8])}")
