"""Holds a graph's outputs to the expected ones and to independent witnesses, and works out who is wrong."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from tilegate.cache import Entry, Kind, digest_of
from tilegate.checks.numerics import localisation
from tilegate.checks.numerics.comparison import Comparison, all_finite, compare, describe, holds_floats, relative_bound
from tilegate.checks.numerics.dataflow import Dataflow, backward_slice
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.jitter import SAMPLES_FOR_DOUBT, Jitter
from tilegate.checks.numerics.layers import Apart, Difference, Following, for_a_witness
from tilegate.checks.numerics.lineage import lineage
from tilegate.checks.numerics.noise import Noise
from tilegate.checks.numerics.oracle import Oracle
from tilegate.checks.numerics.perturbation import GAIN, Perturbation, quantises
from tilegate.checks.numerics.policy import Tolerance, ceiling
from tilegate.checks.numerics.steps import Term
from tilegate.checks.registry import reported
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Op
from tilegate.ir.dtypes import is_integer, limits
from tilegate.ops import Trait, has
from tilegate.report import Finding
from tilegate.runtimes import NoAnswer, Runtime
from tilegate.simulator import ExecutionError

EXPECTED = "the expected outputs"
LARGE_WEIGHT = 1 << 22  # elements, of which a witness would hand over a copy

OUTPUTS_MATCH = reported(
    "outputs-match-witness",
    "NUMERIC_MISMATCH",
    """An output differs from the expected values, or from every independent implementation that can run the graph.

    After `import`, the finding names the first node whose value differs. After a later pass, every pass was sound by
    itself, and their roundings have added up to more than the output's bound.""",
)
EXPECTED_IS_WRONG = reported(
    "expected-matches-graph",
    "EXPECTED_MISMATCH",
    """The expected outputs are not what the graph computes: tilegate and an independent witness agree on other values.

    Check that each file of expected outputs goes with its input set, and with this version of the model. If they were
    computed in a lower precision, give `--tolerance`.""",
)
WITNESSES_DISAGREE = reported(
    "witnesses-agree",
    "WITNESS_DISAGREES",
    """The first witness disagrees with tilegate, and the second agrees with it, so the second was believed.

    One of the two witnesses has a fault or a looser reading of the op. Give expected outputs to settle it.""",
    "warning",
)
ROUNDINGS_FLIPPED = reported(
    "roundings-agree",
    "ROUNDINGS_FLIPPED",
    """An output of a quantised graph differs from its witness only because a few roundings went the other way.

    Each of those values lies within its noise of a tie, and node by node the graph matches the witness. So the compiler
    is not at fault: the model amplifies single steps. Set `--tolerance` to hold it to a fixed `t`.""",
    "warning",
)


class OutputNoise:
    """The noise of a run's outputs, from the whole graph. It is measured only if some output differs."""

    def __init__(self, flow: Dataflow, tolerance: Tolerance) -> None:
        self.flow, self.tolerance = flow, tolerance

    @cached_property
    def noise(self) -> Noise:
        outputs = list(self.flow.outputs.values())
        everything = backward_slice(outputs, lambda term: False)
        # Larger errors flip more roundings, but each by the same step. So such noise grows only as their root.
        gain = GAIN**0.5 if self.is_quantised else GAIN
        flow, precision = self.flow, self.tolerance.precision
        run = cache(lambda: digest_of(lineage(flow, [*outputs, *everything]), precision, gain))

        def entry_of(term: Term, rounds: int) -> Entry:
            return flow.cache.entry(Kind.NOISE, lambda: (run(), outputs.index(term), rounds))

        return Noise(everything, outputs, Perturbation(flow, precision), gain, entry_of)

    @cached_property
    def is_quantised(self) -> bool:
        return any(term.from_inputs and quantises(term.made_by) for term in self.flow.terms)

    def held_to(self, tolerance: Tolerance) -> "OutputNoise":
        return self if tolerance == self.tolerance else OutputNoise(self.flow, tolerance)

    def bound(self, output: str) -> Any:
        return for_a_witness(self.noise.bound(self.flow.outputs[output]))

    def compare(self, output: str, theirs: Any) -> Comparison:
        """Hold our output to another's value of it, within its bound."""
        term = self.flow.outputs[output]
        if self.tolerance.rtol is not None:
            return compare(term.own, theirs, relative_bound(theirs, self.tolerance.rtol))
        return self.noise.judge(term, theirs, for_a_witness).reversed()

    def settles(self, output: str, theirs: Any) -> Comparison:
        """Compare as `compare` does, but let no noise excuse a large difference: that is for the layers to judge."""
        found = compare(self.flow.outputs[output].own, theirs, ceiling(theirs, self.tolerance.precision))
        return self.compare(output, theirs) if found.agrees or self.tolerance.rtol is not None else found


@dataclass(frozen=True)
class Testimony:
    """What one witness says of our run."""

    witness: str
    outputs: Arrays
    error: float
    differences: list[Difference]  # where it begins, if that is known, and then an output
    by_layers: bool = False  # the outputs are apart, but node by node it agrees
    flips: int = 0

    @property
    def agrees(self) -> bool:
        return not self.differences


@dataclass
class Judgement:
    believed: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by output: who agreed, and on what value
    error: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blames_input: bool = False


@dataclass
class DifferentialCheck:
    """One run of a graph, against all who have an opinion of it."""

    outputs: OutputNoise
    imported: Imported
    oracle: Oracle
    input_set: InputSet
    disputed: Collection[Op] = ()

    def judge(self) -> Judgement:
        expected, judgement = self.input_set.expected, Judgement()
        for name, value in expected.items():
            if (found := self.outputs.settles(name, value)).agrees:
                judgement.believed[name] = EXPECTED, value
                judgement.error = max(judgement.error, found.error)
        if judgement.believed.keys() == self.outputs.flow.outputs.keys():
            return judgement
        heard = list(self._testimonies())
        ally = next((each for each in heard if each.agrees), None)
        if ally is not None:
            self._believe(ally, heard[0], judgement)
        elif heard:
            judgement.error = heard[0].error
            judgement.findings += (self._finding(each, heard[0].witness) for each in heard[0].differences)
        for name in (name for name in expected if judgement.believed.get(name, ("",))[0] != EXPECTED):
            self._weigh_expected(name, heard, judgement)
        return judgement

    def judge_a_probe(self) -> Judgement:
        """Blame the import only if two witnesses agree against it. A probe may go where the spec says nothing."""
        if self._is_near_the_first_witness():
            return Judgement()
        heard = list(self._testimonies())
        if len(heard) < 2 or heard[-1].agrees or heard[0].differences[0].tensor != heard[1].differences[0].tensor:
            return Judgement()
        first, second = (each.differences[0].theirs for each in heard[:2])
        if not compare(first, second, ceiling(second)).agrees or not _is_defined(heard[0].differences[0]):
            return Judgement()
        if self._is_unsteady(heard[0]):
            return Judgement()
        return Judgement(findings=[self._finding(each, heard[0].witness) for each in heard[0].differences])

    def _is_unsteady(self, testimony: Testimony) -> bool:
        """Tell whether a rounding of the inputs moves a witness's outputs as far as they are from ours.

        Two witnesses can share an unstable formula, such as the spec's variance by the mean of squares.
        """
        runtime, ours = self.oracle.named(testimony.witness), self.outputs.flow.outputs
        assert runtime is not None
        jitter = Jitter(runtime, self.input_set.taken_by(self.oracle.snapshot), SAMPLES_FOR_DOUBT)
        return all(
            compare(ours[name].own, theirs, ceiling(theirs) + jitter.doubt(name, theirs)).agrees
            for name, theirs in testimony.outputs.items()
        )

    def _is_near_the_first_witness(self) -> bool:
        """Tell whether the outputs are within their ceilings of it, which spares measuring the whole graph's noise."""
        answers = (self.oracle.answer(runtime, self.input_set) for runtime in self.oracle.runtimes)
        theirs = next((answer for answer in answers if not isinstance(answer, NoAnswer)), {})
        ours = self.outputs.flow.outputs
        return all(compare(ours[name].own, value, ceiling(value)).agrees for name, value in theirs.items())

    def is_contradicted(self) -> bool:
        """Tell whether the most trusted runtime that can run the graph disagrees with our reading of it."""
        first = next(self._testimonies(), None)
        return first is not None and not first.agrees

    def _testimonies(self) -> Iterator[Testimony]:
        """Hear the witnesses, the most trusted first, until one agrees."""
        for runtime in self.oracle.runtimes:
            answer = self.oracle.answer(runtime, self.input_set)
            if not isinstance(answer, NoAnswer):
                yield (testimony := self._hear(runtime, answer))
                if testimony.agrees:
                    return

    def _hear(self, runtime: Runtime, theirs: Arrays) -> Testimony:
        outputs = self.outputs.held_to(self.outputs.tolerance.allowing(runtime.precision))
        ours = outputs.flow.outputs
        found = {name: outputs.settles(name, theirs[name]) for name in ours}
        error = max(each.error for each in found.values())
        apart = [Difference(name, ours[name], theirs[name], each) for name, each in found.items() if not each.agrees]
        if not apart:
            return Testimony(runtime.name, theirs, error, [])
        try:
            following = self._follow(runtime, outputs.tolerance)
        except Apart as at:
            shown = {each.tensor: each for each in (apart[0], at.difference)}
            return Testimony(runtime.name, theirs, error, list(shown.values())[::-1])
        except (NoAnswer, ExecutionError):
            still = [each for each in apart if not outputs.compare(each.tensor, each.theirs).agrees]
            return Testimony(runtime.name, theirs, error, still[:1])
        is_open = self.imported.random or self.imported.unordered or self.disputed
        if self.outputs.tolerance.rtol is not None and not is_open:
            return Testimony(runtime.name, theirs, error, apart[:1])
        return Testimony(runtime.name, theirs, following.error, [], by_layers=True, flips=following.flips)

    def _follow(self, runtime: Runtime, tolerance: Tolerance) -> Following:
        inputs = self.input_set.taken_by(self.oracle.snapshot)
        theirs = runtime.with_draws(self._draws()).run(inputs, self._worth_following())
        following = Following(self.outputs.flow.runner, inputs, self.imported, theirs, tolerance, self.disputed)
        following.follow()
        return following

    def _worth_following(self) -> list[str]:
        """List the inner tensors. A large weight that is only rearranged is judged by what reads it."""
        named = self.outputs.flow.named

        def is_a_large_weight(term: Term | None) -> bool:
            if term is None or term.from_inputs or term.step is None or not has(term.step.op, Trait.MOVEMENT):
                return False
            return bool(term.like.size > LARGE_WEIGHT)

        return [tensor for tensor, value in self.imported.tensors.items() if not is_a_large_weight(named.get(value))]

    def _draws(self) -> Arrays:
        """Return our run's random tensors. Sizes may follow from them, so a witness must be given the same."""
        flow = self.outputs.flow
        terms = {tensor: flow.named.get(value) for tensor, value in self.imported.tensors.items()} | flow.outputs
        return {tensor: term.value for tensor in self.imported.random if (term := terms.get(tensor)) is not None}

    def _believe(self, ally: Testimony, first: Testimony, judgement: Judgement) -> None:
        for name, value in ally.outputs.items():
            judgement.believed.setdefault(name, (ally.witness, value))
        judgement.error = max(judgement.error, ally.error)
        if first is not ally:
            mismatch = first.differences[0].comparison.mismatch(first.differences[0].tensor, self.input_set.index)
            message = (
                f"{mismatch.tensor} differs from {first.witness} ({describe(mismatch)}), but matches {ally.witness}."
            )
            judgement.findings.append(WITNESSES_DISAGREE.finding(message, mismatch=mismatch))
        if ally.flips:
            message = (
                f"Against {ally.witness}, {ally.flips:,} of the roundings went the other way, each within its noise of "
                "a tie. Node by node, the graph matches."
            )
            judgement.findings.append(ROUNDINGS_FLIPPED.finding(message))
        elif ally.by_layers:
            why = (
                "leaves some results open" if self.imported.random or self.imported.unordered else "amplifies rounding"
            )
            judgement.notes.append(f"The graph {why}, so it was held to {ally.witness} node by node.")

    def _weigh_expected(self, name: str, heard: list[Testimony], judgement: Judgement) -> None:
        """Decide on an expected output that is not plainly ours."""
        value = self.input_set.expected[name]
        found = self.outputs.compare(name, value)
        backer = heard[0] if heard and compare(heard[0].outputs[name], value, ceiling(value)).agrees else None
        if found.agrees or (backer is not None and backer.by_layers):
            judgement.believed.setdefault(name, (EXPECTED, value))
            return
        judgement.error = max(judgement.error, found.error)
        if heard and heard[-1].agrees and (backer is None or backer.agrees):
            mismatch = found.mismatch(name, self.input_set.index)
            message = f"The expected {name} is not what tilegate and {heard[-1].witness} compute: {describe(mismatch)}"
            judgement.findings.append(EXPECTED_IS_WRONG.finding(message, mismatch=mismatch))
            judgement.blames_input = True
        else:
            difference = Difference(name, self.outputs.flow.outputs[name], value, found)
            judgement.findings.append(self._finding(difference, EXPECTED))

    def _finding(self, difference: Difference, who: str) -> Finding:
        found, step = difference.comparison, difference.term.step
        assert found.wrong is not None
        pattern = localisation.pattern(found.wrong, difference.term.own, difference.theirs)
        mismatch = found.mismatch(difference.tensor, self.input_set.index, pattern)
        function, op, origin = (step.function, step.op, step.origin) if step else (self.imported.module.main, None, ())
        place = self.oracle.snapshot.locate(function, op, origin)
        message = f"makes {difference.tensor} unlike {who}: {describe(mismatch)}"
        return OUTPUTS_MATCH.in_place(place, message, mismatch=mismatch)


def _is_defined(difference: Difference) -> bool:
    """Tell whether the spec fixes a value: the witness's is finite, and nothing on the way to it has overflowed."""
    found = difference.comparison
    if found.types_differ:
        return True
    sources = backward_slice([difference.term], lambda term: False)
    computed = (term.own for term in sources if term.from_inputs and term is not difference.term)
    return all(map(all_finite, (difference.theirs, *computed))) and not any(map(_is_cast_out_of_range, sources))


def _is_cast_out_of_range(term: Term) -> bool:
    step = term.made_by
    if step.op.kind != "cast" or not is_integer(dtype := step.op.result.type.dtype):
        return False
    operand, (low, high) = step.operands[0].value, limits(dtype)
    return holds_floats(operand) and not np.all((operand >= float(low)) & (operand < float(high + 1)))
