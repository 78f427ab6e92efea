"""What is worth a warning in a graph's first run, though no pass is at fault."""

from collections.abc import Iterator, Sequence

import numpy as np

from tilegate.checks.numerics.comparison import all_finite, holds_floats, is_vacuous
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.differential import OutputNoise
from tilegate.checks.numerics.noise import is_all_noise
from tilegate.checks.registry import reported
from tilegate.checks.snapshot import Snapshot
from tilegate.frontends.source import Imported
from tilegate.ops import Trait, has
from tilegate.report import Finding

NOT_FINITE = reported(
    "values-stay-finite",
    "VALUE_NOT_FINITE",
    """This is the first op to make a NaN or an infinity from finite operands, as half precision does past 65,504.

    That may be meant, as in a mask. If not, scale the operands or compute in a wider type.""",
    "warning",
)
VACUOUS = reported(
    "outputs-say-something",
    "OUTPUTS_VACUOUS",
    """Every output is empty, zero or NaN, so agreeing on them shows little.

    Give inputs on which the graph does some work.""",
    "warning",
)
ALL_NOISE = reported(
    "output-above-noise",
    "OUTPUT_ALL_NOISE",
    """Rounding alone moves most of an output's elements by as much as their size, so its values say nothing.

    The graph is then judged layer by layer, where each value is held to the noise of one layer. To compare the output
    itself, make the graph well-conditioned, or give it inputs on which it is.""",
    "warning",
)


def first_not_finite(flow: Dataflow, imported: Imported, snapshot: Snapshot) -> Iterator[Finding]:
    """Report the first node to make a NaN, and the first to make an infinity, from operands that had none.

    Only the graph's own tensors count. What an op's expansion computes and then discards is no concern of the user's.
    """
    tensors = {flow.named[value] for value in imported.tensors.values() if value in flow.named}
    shown = {*(tensors or flow.terms), *flow.outputs.values()}
    not_finite = [term for term in flow.terms if not all_finite(term.value)]
    for what, test in {"a NaN": np.isnan, "an infinity": np.isinf}.items():
        for term in (term for term in not_finite if term in shown and _has(test, term.value)):
            sources = backward_slice(term.made_by.operands, shown.__contains__)
            read = [operand for each in (term, *sources) for operand in each.made_by.operands]
            given = [each for each in read if each in shown or each.step is None or not each.step.operands]
            if read and not has(term.made_by.op, Trait.MOVEMENT) and not any(_has(test, x.value) for x in given):
                place = snapshot.locate(term.made_by.function, term.made_by.op, term.made_by.origin)
                yield NOT_FINITE.in_place(place, f"makes {what} in {term.value.dtype}")
                break


def vacuous(flows: Sequence[Dataflow]) -> Iterator[Finding]:
    if all(is_vacuous(term.value) for flow in flows for term in flow.outputs.values()):
        yield VACUOUS.finding("Every output is empty, zero or NaN.")


def all_noise(outputs: OutputNoise) -> Iterator[Finding]:
    for name, term in outputs.flow.outputs.items():
        if is_all_noise(term.own, outputs.bound(name)):
            yield ALL_NOISE.finding(f"{name} is all rounding noise, so the graph is judged by its layers.")


def _has(test: np.ufunc, value: object) -> bool:
    return holds_floats(value) and bool(test(value).any())
