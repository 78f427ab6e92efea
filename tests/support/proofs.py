"""The prover's word on a module, and the simulator's at one size."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tests.support.programs import graph
from tilegate.api import compile_graph
from tilegate.checks.numerics.policy import Policy
from tilegate.checks.numerics.transition import Transitions
from tilegate.checks.proofs.prover import Counterexample, Prover
from tilegate.checks.proofs.trials import Trials
from tilegate.checks.registry import errors
from tilegate.checks.sanitizers import sanitize
from tilegate.ir import to_text
from tilegate.ir.sizes import evaluate
from tilegate.options import CheckOptions
from tilegate.pipeline import Context
from tilegate.report.model import Proofs
from tilegate.runtimes.simulated import run_whole
from tilegate.simulator import ExecutionError
from tilegate.targets import builtin

TARGET = builtin("tiny")

# Rows are long, so that a few of them fill a tile and 40 take many trips.
ROWS = "%x: float32[n, 256]"
GRAPHS = {
    "map": ("%y = neg(%x)", "%x: float32[n, 64]"),
    "centre": ('%s = reduce(%x) [combine="add", axes=(0,)]\n%y = sub(%x, %s)', ROWS),
    "chain": (
        '%a = exp(%x)\n%s = reduce(%a) [combine="max", axes=(0,)]\n%b = div(%a, %s)\n'
        '%t = reduce(%b) [combine="add", axes=(1,)]\n%u = reduce(%t) [combine="add", axes=(0,)]\n%y = mul(%b, %u)',
        ROWS,
    ),
}


@cache
def compiled_text(name):
    """One of `GRAPHS` as a machine program."""
    return to_text(compile_graph(graph(*GRAPHS[name], "dim n"), target="tiny"))


@dataclass
class Settled:
    counterexamples: list[Counterexample]
    proofs: Proofs  # but for the counterexamples
    topics: set[str]

    @property
    def is_proved(self):
        return not self.counterexamples and not self.proofs.unknown

    @property
    def shown(self):
        """The rule and the size of each counterexample."""
        return [(each.finding.rule, each.sizes["n"]) for each in self.counterexamples]


def context():
    return Context(TARGET, 1, [])


def settled(module):
    prover = Prover(module, Trials(Transitions(Policy(CheckOptions()), context()), seed=0))
    return Settled(list(prover.counterexamples()), Proofs.total(prover.claims.values()), set(prover.claims))


def faults_at(module, n):
    """The rules that a run breaks."""
    shapes = {param.name: evaluate(param.type.shape, {"n": n}) for param in module.main.body.params}
    try:
        run = run_whole(module, {name: np.ones(shape, np.float32) for name, shape in shapes.items()}, TARGET)
    except ExecutionError as error:
        return {error.rule}
    return {finding.rule for finding in errors(sanitize(module, run.launches, context()))}
