"""Holds a program's outputs against the panel's, and works out who is wrong when they differ."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tilegate.checks.numerics import locating
from tilegate.checks.numerics.alignment import flipped_roundings
from tilegate.checks.numerics.baseline import Baseline, Case
from tilegate.checks.numerics.comparison import Comparison, compare, describe, is_vacuous
from tilegate.checks.numerics.panel import Opinion, Panel
from tilegate.checks.numerics.tolerances import QUANTISED, tolerances
from tilegate.checks.registry import reported
from tilegate.frontends.source import NoAnswer
from tilegate.ir import Module
from tilegate.ir.dtypes import OBJECT, is_float
from tilegate.report import Finding
from tilegate.targets import Target

OUTPUTS_MATCH = reported(
    "outputs-match-witness",
    "NUMERIC_MISMATCH",
    """An output differs from the expected values, or from every independent implementation that can run the graph.

    After `import`, the finding names the first node whose value differs. After the last pass, when every pass was
    sound by itself, rounding has added up: the graph is ill-conditioned on these inputs, so set `--tolerance`.""",
)
EXPECTED_IS_WRONG = reported(
    "expected-matches-graph",
    "EXPECTED_MISMATCH",
    """The expected outputs are not what the graph computes: tilegate and an independent witness agree on other values.

    Check that each file of expected outputs goes with its input set, and with this version of the model.""",
)
WITNESSES_DISAGREE = reported(
    "witnesses-agree",
    "WITNESS_DISAGREES",
    """The first witness disagrees with tilegate, and the second agrees with it, so the second was believed.

    One of the two witnesses has a fault or a looser reading of the op. Give expected outputs to settle it.""",
    "warning",
)
VACUOUS = reported(
    "outputs-say-something",
    "OUTPUTS_VACUOUS",
    """Every output is empty, zero or NaN, so agreeing on them shows little.

    Give inputs on which the graph does some work.""",
    "warning",
)
ROUNDINGS_FLIPPED = reported(
    "roundings-agree",
    "ROUNDINGS_FLIPPED",
    """An output of a quantised graph is past its tolerance only because a few roundings went the other way.

    Followed through each rounding, the graph matches the witness to the tolerance of unquantised arithmetic, so the
    compiler is not at fault: the model amplifies single steps. Set `--tolerance` to hold it to a fixed `t`.""",
    "warning",
)


@dataclass
class Judgement:
    compared: bool = False
    error: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    blames_input: bool = False


class Referee:
    """`graph` is the first module that could run, and `tensors` maps the submitted graph's tensors to its values."""

    def __init__(
        self, panel: Panel, graph: Module, tensors: Mapping[str, str], target: Target, tolerance: float | None
    ) -> None:
        self.panel, self.graph, self.tensors, self.target, self.tolerance = panel, graph, tensors, target, tolerance
        self.inner_shares = tolerances(graph)
        self.shares = {
            name: self.inner_shares[value] if tolerance is None else tolerance
            for name, value in zip(graph.output_names, graph.main.body.yields, strict=True)
            if is_float(graph.main.types[value].dtype) or graph.main.types[value].dtype == OBJECT
        }
        self.believed: dict[tuple[int, str], Opinion] = {}  # by input set and output
        self._flips: dict[int, int | None] = {}

    @property
    def names(self) -> str:
        return " and ".join(dict.fromkeys(opinion.who for opinion in self.believed.values()))

    def judge(self, baselines: Sequence[Baseline]) -> Judgement:
        """The graph's first run."""
        judgement = Judgement()
        for baseline, name, got in _outputs(self.graph, baselines):
            self._judge(baseline, name, got, judgement)
        if all(is_vacuous(output) for baseline in baselines for output in baseline.outputs):
            judgement.findings.append(VACUOUS.finding("Every output is empty, zero or NaN."))
        return judgement

    def confirm(self, module: Module, baselines: Sequence[Baseline]) -> Judgement:
        """A later run, against what was believed of the first. A warning holds only if every pass is sound."""
        judgement = Judgement(compared=True)
        for baseline, name, got in _outputs(module, baselines):
            opinion = self.believed[baseline.case.index, name]
            found = self._compare(name, got, opinion.value)
            judgement.error = max(judgement.error, found.error)
            if not found.agrees:
                excuse = self._flipped(baseline.case, name, opinion, found)
                judgement.findings.append(excuse or _differs(module, baseline.case, name, got, opinion, found))
        return judgement

    def _compare(self, name: str, got: Any, want: Any) -> Comparison:
        return compare(got, want, self.shares.get(name, 0.0))

    def _judge(self, baseline: Baseline, name: str, got: Any, judgement: Judgement) -> None:
        case, witnesses = baseline.case, self.panel.opinions(baseline.case, name)
        first = self.panel.expected(case, name) or next(witnesses, None)
        self.believed[case.index, name] = first or Opinion("the graph's first run", got)
        if first is None:
            return
        found, judgement.compared = self._compare(name, got, first.value), True
        if found.agrees:
            pass
        elif excuse := self._flipped(case, name, first, found):
            judgement.findings.append(excuse)
        else:
            ally = next((each for each in witnesses if self._compare(name, got, each.value).agrees), None)
            mismatch = found.mismatch(name, case.index)
            if ally and first.witness:
                message = f"{name} differs from {first.who} ({describe(mismatch)}), but matches {ally.who}."
                judgement.findings.append(WITNESSES_DISAGREE.finding(message, mismatch=mismatch))
                self.believed[case.index, name], found = ally, self._compare(name, got, ally.value)
            elif ally and not self._backing(case, name, first):
                message = f"The expected {name} of input set {case.index} is not what tilegate and {ally.who} compute"
                judgement.findings.append(
                    EXPECTED_IS_WRONG.finding(f"{message}: {describe(mismatch)}", mismatch=mismatch)
                )
                judgement.blames_input = True
            else:
                inner = None if judgement.findings else self._first_inner(baseline)
                judgement.findings += filter(None, [inner, _differs(self.graph, case, name, got, first, found)])
        judgement.error = max(judgement.error, found.error)

    def _backing(self, case: Case, name: str, opinion: Opinion) -> Opinion | None:
        """The most trusted witness's opinion, if it is on this one's side."""
        trusted = next(self.panel.opinions(case, name), None)
        return trusted if trusted and self._compare(name, trusted.value, opinion.value).agrees else None

    def _flipped(self, case: Case, name: str, opinion: Opinion, found: Comparison) -> Finding | None:
        if self.tolerance is not None or self.shares.get(name, 0.0) < QUANTISED or found.error == float("inf"):
            return None
        if (backing := self._backing(case, name, opinion)) is None or backing.witness is None:
            return None
        if case.index not in self._flips:
            self._flips[case.index] = flipped_roundings(self.graph, self.tensors, case, backing.witness, self.target)
        if (flips := self._flips[case.index]) is None:
            return None
        mismatch = found.mismatch(name, case.index)
        message = (
            f"{name} is up to {found.error:.3g} from {opinion.who}, past t = {self.shares[name]:g}. Followed through "
            f"each rounding, of which {flips} went the other way, the graph matches {backing.who} at full precision."
        )
        return ROUNDINGS_FLIPPED.finding(message, mismatch=mismatch)

    def _first_inner(self, baseline: Baseline) -> Finding | None:
        """Where in the graph the difference begins."""
        kept = {name: value for name, value in self.tensors.items() if value in baseline.values}
        for witness in self.panel.witnesses if kept else ():
            with suppress(NoAnswer):
                theirs = witness.run([baseline.case.inputs], list(kept))[0]
                for name, value in ((name, value) for name, value in kept.items() if name in theirs):
                    got, opinion = baseline.values[value], Opinion(witness.name, theirs[name])
                    if not (found := compare(got, opinion.value, self.inner_shares[value])).agrees:
                        return _differs(self.graph, baseline.case, name, got, opinion, found, value)
                return None
        return None


def _outputs(module: Module, baselines: Sequence[Baseline]) -> Iterator[tuple[Baseline, str, Any]]:
    return ((each, *output) for each in baselines for output in zip(module.output_names, each.outputs, strict=True))


def _differs(
    module: Module, case: Case, name: str, got: Any, opinion: Opinion, found: Comparison, value: str | None = None
) -> Finding:
    assert found.wrong is not None
    value = value or module.main.body.yields[module.output_names.index(name)]
    op = next((op for op in module.main.body.ops if any(each.name == value for each in op.results)), None)
    mismatch = found.mismatch(name, case.index, locating.pattern(found.wrong, got, opinion.value))
    message = f"makes {name} unlike {opinion.who}: {describe(mismatch)}"
    return OUTPUTS_MATCH.at(module, module.main, op, message, mismatch=mismatch)
