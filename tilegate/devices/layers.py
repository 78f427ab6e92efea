"""Replays a graph layer by layer: the device shows its inner tensors, and each is recomputed from its own operands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.comparison import Comparison, compare, holds_floats, is_numeric
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.layers import Apart, Difference, Following, for_a_witness
from tilegate.checks.numerics.noise import Noise
from tilegate.checks.numerics.perturbation import Perturbation, is_quantised_term, quantises
from tilegate.checks.numerics.policy import Tolerance
from tilegate.checks.numerics.steps import Step, Term
from tilegate.devices.driver import Answer
from tilegate.devices.model import Declared, Model
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir.dtypes import numpy_dtype
from tilegate.report.model import KernelFault


@dataclass(frozen=True)
class Layers:
    """What a replay found."""

    fault: KernelFault | None = None
    flips: int = 0  # quantised values that were a step away
    # The first layer that differs where a value is past the declared type's range. It is at fault if the outputs are.
    overflow: KernelFault | None = None


def tensors_to_show(model: Model, imported: Imported) -> list[set[str]]:
    """List the sets of inner tensors to ask a device for: all that it can hold, and failing that those of products."""
    flow, declared = model.flow, model.declared
    terms = {tensor: flow.named[value] for tensor, value in imported.tensors.items() if value in flow.named}
    held = {
        tensor: term
        for tensor, term in terms.items()
        if term.from_inputs and _can_be_returned(term.value) and not _overflows(term.value, declared)
    }
    multiplying = {term.made_by.origin for term in flow.terms if _is_product(term)}
    fewer = {tensor for tensor, term in held.items() if term.step and term.step.origin in multiplying}
    fewer |= {tensor for tensor, term in held.items() if is_quantised_term(term)}
    return [set(held), fewer] if 0 < len(fewer) < len(held) else [set(held)]


def follow(model: Model, imported: Imported, shown: Answer) -> Layers:
    """Hold each of the device's tensors to the noise of the one layer that made it."""
    following = _OnADevice(model, imported, shown.outputs)
    try:
        following.follow()
    except Apart as at:
        return Layers(following.fault(at.difference), following.flips, following.overflow)
    return Layers(None, following.flips, following.overflow)


class _OnADevice(Following):
    def __init__(self, model: Model, imported: Imported, theirs: Arrays) -> None:
        self.sample, self.declared = model.sample, model.declared
        tolerance = Tolerance(precision=self.declared.floats)
        super().__init__(model.flow.runner, self.sample.inputs, imported, theirs, tolerance)
        self.overflow: KernelFault | None = None

    def judge(self, tensor: str, term: Term, theirs: Any) -> Comparison:
        between = self.since_followed(term)
        may_step = self.declared.int8 and is_quantised_term(term) and any(quantises(each.made_by) for each in between)
        if may_step and (found := compare(term.value, theirs, 1.0)).agrees:
            return found
        found = super().judge(tensor, term, theirs)
        if found.wrong is None or found.types_differ:
            return found
        if may_step:
            return compare(term.value, theirs, np.where(found.wrong, 1.0, np.inf))
        if self._is_right_if_fused(term, theirs, between):
            return compare(term.value, theirs, np.inf)
        read = (operand for each in between for operand in each.made_by.operands)
        if any(_overflows(each.value, self.declared) for each in (term, *read)):
            self.overflow = self.overflow or self.fault(Difference(tensor, term, theirs, found))
            return Comparison()
        return found

    def perturbation(self) -> Perturbation:
        """In the graph's own types, a scale of 1 rounds nothing, and so excuses no tie that goes the other way."""
        return super().perturbation() if self.declared.floats else Perturbation(self.flow, is_changed=_may_round)

    def _is_right_if_fused(self, term: Term, theirs: Any, between: Sequence[Term]) -> bool:
        """Hold a tensor to the noise of the whole function of one value that it ends, such as a GELU spelt out.

        A compiler may compute that in one go, and not from the steps on the way, even as it shows those.
        """
        if not holds_floats(term.value) or any(map(_is_product, between)):
            return False
        heads = _heads_of_chains(self.flow)
        chain = backward_slice([term], lambda each: each in heads and each not in between)
        noise = Noise(chain, [term], self.perturbation())
        return len(chain) > len(between) and noise.judge(term, theirs, for_a_witness).agrees

    def fault(self, difference: Difference) -> KernelFault:
        term, found = difference.term, difference.comparison.reversed()
        assert found.wrong is not None
        pattern = None if found.types_differ else localisation.pattern(found.wrong, difference.theirs, term.value)
        mismatch = found.mismatch(difference.tensor, self.sample.index, pattern)
        layer = _most_at_fault_first(self.since_followed(term))
        if not layer:  # an output that is an input, or is a tensor that was right under another name
            return KernelFault(function=self.module.main.name, op="return", mismatch=mismatch)
        step = layer[0].made_by
        origin = list(dict.fromkeys(name for each in layer for name in each.made_by.origin))
        return KernelFault(
            function=step.function.name, op=step.function.label(step.op), origin=origin, mismatch=mismatch
        )


def _heads_of_chains(flow: Dataflow) -> set[Term]:
    """Find the terms that are no function of one earlier such term: products, quantised values, and joins."""
    head: dict[Term, Term] = {}
    for term in (term for term in flow.terms if term.from_inputs):
        sources = {head.get(each, each) for each in term.made_by.operands if each.from_inputs}
        is_head = len(sources) != 1 or _is_product(term) or is_quantised_term(term)
        head[term] = term if is_head else sources.pop()
    return set(head.values())


def _may_round(step: Step) -> bool:
    is_by_one = step.op.kind in ("mul", "div") and bool(np.all(step.operands[1].value == 1))
    return bool(step.operands) and not is_by_one


def _is_product(term: Term) -> bool:
    return term.made_by.op.kind == "matmul"


def _most_at_fault_first(between: Sequence[Term]) -> list[Term]:
    """Order a layer's terms: its products, and then the rest from the last back."""

    def rank(term: Term) -> tuple[bool, bool, int]:
        return term.from_inputs, _is_product(term), term.made_by.number

    return sorted(between, key=rank, reverse=True)


def _can_be_returned(value: Any) -> bool:
    """Tell whether a value is of one of NumPy's own types, which are all that a runtime's bindings give."""
    return is_numeric(value) and value.dtype.isbuiltin == 1


def _overflows(value: Any, declared: Declared) -> bool:
    if declared.floats is None or not holds_floats(value):
        return False
    sizes = np.abs(value[np.isfinite(value)])
    return float(sizes.max(initial=0)) > float(ml_dtypes.finfo(numpy_dtype(declared.floats)).max)
