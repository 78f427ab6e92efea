"""Well-formedness of types."""

from collections.abc import Iterator

from tilegate.checks.registry import STRUCTURE, TYPES, Subject, Violation, rule
from tilegate.ir import UNTYPED, Function, Op, Value
from tilegate.ir.dtypes import DTYPES, OFF_DEVICE
from tilegate.ops import IllTyped
from tilegate.ops.typing import aliases, plain, result_types

MAX_RANK = 32


def values(function: Function) -> Iterator[tuple[Op | None, Value]]:
    """List every value, with the op that defines it."""
    yield from ((None, param) for param in function.body.params)
    for op in function.ops:
        yield from ((op, value) for value in (*op.results, *(p for region in op.regions for p in region.params)))


@rule("result-typed", "TYPE_MISSING", STRUCTURE, repairable=True)
def result_typed(subject: Subject) -> Iterator[Violation]:
    """Each result has a type.

    Write it out. In a graph that is not yet normalized, `normalize` infers it wherever the op's rule gives one.
    """
    function, known = subject.function, aliases(subject.function)
    for op in function.ops:
        if untyped := [value.name for value in op.results if value.type == UNTYPED]:
            yield Violation(op, f"gives %{untyped[0]} no type{_refusal(op, subject, known)}")


def _refusal(op: Op, subject: Subject, known: dict[str, str]) -> str:
    try:
        if all(subject.types[name] != UNTYPED for name in op.operands):
            result_types(op, subject.types, subject.module, known)
    except IllTyped as problem:
        return f", and none can be inferred: {problem}"
    except (LookupError, ValueError, TypeError):
        pass  # the op is broken in a way that another rule reports
    return ""


@rule("type-possible", "TYPE_INVALID", STRUCTURE)
def type_possible(subject: Subject) -> Iterator[Violation]:
    """Each type has a known dtype, no negative size, and at least one slot.

    Dtypes are spelled as numpy spells them: `float32`, `int8`, `bfloat16`.
    """
    for op, value in values(subject.function):
        type_ = value.type
        if type_ == UNTYPED and op is not None and value in op.results:
            continue
        if type_.dtype not in DTYPES and type_.dtype not in OFF_DEVICE:
            yield Violation(op, f"gives %{value.name} the unknown dtype {type_.dtype!r}")
        elif type_.slots < 1 or type_.rank > MAX_RANK or any(isinstance(n, int) and n < 0 for n in type_.shape):
            yield Violation(op, f"gives %{value.name} the impossible type {type_}")


@rule("result-type", "TENSOR_TYPE_MISMATCH", TYPES)
def result_type(subject: Subject) -> Iterator[Violation]:
    """Each op's operands meet its type rule, and its results have the dtypes and shapes that the rule gives.

    This covers accumulators: a sum or a matmul of narrow floats must be gathered in float32.
    """
    known = aliases(subject.function)
    for op in subject.function.ops:
        if not op.results and not op.regions and op.kind != "call":
            continue
        try:
            wanted = result_types(op, subject.types, subject.module, known)
        except IllTyped as problem:
            yield Violation(op, f"is ill-typed: {problem}")
            continue
        declared = [plain(value.type) for value in op.results]
        if declared != wanted:
            yield Violation(op, f"is declared to give {declared}, but gives {wanted}")


TYPE_RULES = (result_type,)
