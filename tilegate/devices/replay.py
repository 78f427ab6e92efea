"""Finds the kernel behind a mismatch. Each call is given the model's own values, so no error reaches the next."""

from dataclasses import dataclass

import numpy as np

from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.layers import for_a_witness
from tilegate.checks.numerics.noise import Noise
from tilegate.checks.numerics.perturbation import Perturbation, is_quantised_term
from tilegate.checks.numerics.steps import Term
from tilegate.checks.registry import node_names
from tilegate.devices.driver import Call, Session
from tilegate.devices.order import Sample
from tilegate.options import Precision
from tilegate.report.model import KernelFault


@dataclass(frozen=True)
class Replay:
    fault: KernelFault | None = None
    flips: int = 0  # roundings that went the other way, each within its noise of a tie
    complete: bool = True  # every call that the outputs need was compared, alone or together with a later one


def replay(session: Session, flow: Dataflow, sample: Sample, precision: Precision | None = None) -> Replay:
    """Hold each call's results on the device to their own noise. `flow` is the model's run of the sample."""
    calls = [Call(op, [term.value for term in terms], sizes) for op, sizes, terms in flow.calls]
    shown: set[Term] = set()
    flips = 0
    for (op, _, terms), results in zip(flow.calls, session.replay(sample.inputs, calls), strict=True):
        for value, term, got in zip(op.results, terms, results, strict=True):
            if got is None:
                continue
            between = [*backward_slice(term.made_by.operands, shown.__contains__), term]
            found = Noise(between, [term], Perturbation(flow, precision)).judge(term, got, for_a_witness)
            if found.wrong is not None:
                mismatch = found.mismatch(value.name, sample.index, localisation.pattern(found.wrong, got, term.value))
                where = {
                    "function": str(op.callee),
                    "op": flow.runner.module.main.label(op),
                    "origin": node_names(op.origin),
                }
                return Replay(KernelFault.model_validate({**where, "mismatch": mismatch}))
            flips += int(np.count_nonzero(got != term.value)) if is_quantised_term(term) else 0
            shown.add(term)
    unseen = backward_slice(flow.outputs.values(), shown.__contains__)
    return Replay(None, flips, complete=not any(term.made_by.kernel for term in unseen))
