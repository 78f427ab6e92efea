"""A series of graphs, drawn and checked in one child process. Later graphs take after those that changed the most.

What a series learns stays in it, so a seed gives the same graphs on any number of cores.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from tilegate.errors import Rejected
from tilegate.fuzz.graphs import Graph, draw_graph
from tilegate.fuzz.graphs.mutation import Donor, mutate
from tilegate.fuzz.isolation import Relay
from tilegate.fuzz.plan import Plan, Subject
from tilegate.passes import STANDARD
from tilegate.report import Report

LENGTH = 25
ELITE = 3
SHARE_GUIDED = 0.35
FOREIGN_WORTH = 10  # of a change by a pass that is not ours, since that is the one under test

_OURS = {step.name for step in STANDARD.leaves()} | {"input", "import"}


class Ready:
    """The child has loaded what the plan names."""


@dataclass(frozen=True)
class Trial:
    """One graph, and what is to check it."""

    graph: Graph
    subject: Subject


def check_series(plan: Plan, numbers: range, send: Callable[[object], None]) -> None:
    """Send each trial, the names of its passes as they start, and its report. Or send `Rejected`, and stop."""
    try:
        for subject in plan.subjects:
            subject.require_usable()
        donors = [Donor(path) for path in plan.models]
        send(Ready())
        scored: list[tuple[int, tuple[str, ...]]] = []
        for number in numbers:
            send(trial := _draw(plan, number, donors, [recipe for _, recipe in sorted(scored)[-ELITE:]]))
            send(report := trial.subject.check(trial.graph.model, trial.graph.inputs, Relay(send)))
            scored.append((_score(report), trial.graph.recipe))
    except Rejected as reason:
        send(reason)


def _draw(plan: Plan, number: int, donors: list[Donor], elite: list[tuple[str, ...]]) -> Trial:
    draw = random.Random(seed := f"{plan.seed}/{number}")
    if donors:
        graph = mutate(draw.choice(donors), f"{seed}/graph", plan.limits)
    else:
        like = draw.choice(elite) if len(elite) == ELITE and draw.random() < SHARE_GUIDED else ()
        graph = draw_graph(f"{seed}/graph", plan.limits, like)
    subject = plan.subjects[number % len(plan.subjects)]
    if graph.is_dynamic and draw.random() < 0.5:  # tiles that are planned for any size differ from those for these
        subject = replace(subject, options={"tune_for_inputs": False, **subject.options})
    return Trial(graph, subject)


def _score(report: Report) -> int:
    return sum(1 if row.name in _OURS else FOREIGN_WORTH for row in report.passes if row.changed)
