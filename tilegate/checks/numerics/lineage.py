"""Knows a run's values by how they were made, so that the cache can tell them apart without reading them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tilegate.cache import NoDigest, digest_of
from tilegate.checks.numerics.steps import Step, Term
from tilegate.ir.sizes import evaluate, product

if TYPE_CHECKING:
    from tilegate.checks.numerics.dataflow import Dataflow

FEWEST_ELEMENTS = 4096  # of a kernel call's operands and results; a smaller one is run sooner than it is looked up


def digest_of_value(value: Any) -> str | None:
    try:
        return digest_of(value)
    except NoDigest:
        return None


def digest_of_step(step: Step) -> str | None:
    """Hash what a step computes, on what, and the types that it must give. None if an operand has no digest."""
    operands = [each.digest for each in step.classes]
    if None in operands:
        return None
    types = [(value.type.dtype, evaluate(value.type.shape, step.sizes)) for value in step.results]
    return digest_of(step.key[0], operands, types)


def is_large(step: Step) -> bool:
    """Tell whether a step is a kernel call that is worth keeping."""
    if step.kernel is None:
        return False
    results = (evaluate(product(value.type.shape), step.sizes) for value in step.results)
    return bool(sum(results) + sum(operand.like.size for operand in step.operands) >= FEWEST_ELEMENTS)


def lineage(flow: "Dataflow", terms: Iterable[Term]) -> list[object]:
    """Describe terms with all that the noise model asks about them. Raises `NoDigest`."""
    return [(_ancestry(term, 2), term.assumed, _is_an_inner_cast(flow, term)) for term in terms]


def _ancestry(term: Term, generations: int) -> object:
    """The model looks two steps back for patterns, at operands that may since have been merged with others."""
    if term.digest is None or term.equivalence.digest is None:
        raise NoDigest(term.name)
    looks_back = generations and term.step is not None and term.step.kernel is None
    operands = term.made_by.operands if looks_back else ()
    return term.digest, term.equivalence.digest, term.from_inputs, [_ancestry(x, generations - 1) for x in operands]


def _is_an_inner_cast(flow: "Dataflow", term: Term) -> bool:
    return term.step is not None and term.step.op.kind == "cast" and flow.does_arithmetic(term.step.origin)
