"""Holds a program's outputs against the user's expected values, or against an implementation that is not ours."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tilegate.checks.numerics import locating
from tilegate.checks.numerics.baseline import Baseline, Case
from tilegate.checks.numerics.comparison import Comparison, compare, describe, is_vacuous
from tilegate.checks.numerics.tolerances import share_of, tolerances
from tilegate.checks.registry import reported
from tilegate.frontends.source import Arrays, NoAnswer, Witness
from tilegate.ir import Module
from tilegate.report import Finding

EXPECTED = "the expected outputs"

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


@dataclass
class Judgement:
    compared: bool = False
    error: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    blames_input: bool = False


class Panel:
    """The witnesses for one program. Each is run at most once, on all its input sets, and then freed."""

    def __init__(
        self, witnesses: Sequence[Witness], cases: Sequence[Case], expected: Sequence[Arrays], tolerance: float | None
    ) -> None:
        self.witnesses, self.cases, self.tolerance = witnesses, cases, tolerance
        self.expected = {case.index: expected[case.index] for case in cases if case.index < len(expected)}
        self.answers: dict[str, dict[int, Arrays] | None] = {}
        self.refusals: list[str] = []
        self.believed: dict[tuple[int, str], tuple[str, Any]] = {}  # by input set and output: who said what
        self.shares: dict[str, float] = {}

    def consult(self, module: Module) -> None:
        """Ask ahead for what `judge` will need, so that a witness and the kept values are never in memory together."""
        for case in self.cases:
            for name in module.output_names:
                if name not in self.expected.get(case.index, ()):
                    next(self._opinions(case, name), None)

    def has_an_answer(self) -> bool:
        return any(self._answers(witness) for witness in self.witnesses)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(who for who, _ in self.believed.values()))

    def judge(self, module: Module, baselines: Sequence[Baseline], tensors: Mapping[str, str]) -> Judgement:
        """The first run of a graph. `tensors` maps the submitted graph's inner tensors to the module's."""
        shares, judgement = tolerances(module), Judgement()
        for name, value in zip(module.output_names, module.main.body.yields, strict=True):
            if share_of(module.main.types[value].dtype) or module.main.types[value].dtype == "object":
                self.shares[name] = shares[value] if self.tolerance is None else self.tolerance
        for baseline in baselines:
            for name, got in zip(module.output_names, baseline.outputs, strict=True):
                self._judge_output(module, baseline, name, got, judgement, tensors)
        if all(is_vacuous(output) for baseline in baselines for output in baseline.outputs):
            judgement.findings.append(VACUOUS.finding("Every output is empty, zero or NaN."))
        return judgement

    def confirm(self, module: Module, baselines: Sequence[Baseline]) -> Judgement:
        """A later run, against what was believed of the first."""
        judgement = Judgement(compared=True)
        for baseline in baselines:
            for name, got in zip(module.output_names, baseline.outputs, strict=True):
                who, want = self.believed[baseline.case.index, name]
                found = compare(got, want, self.shares.get(name, 0.0))
                judgement.error = max(judgement.error, found.error)
                if not found.agrees:
                    judgement.findings.append(self._differs(module, baseline, name, who, found, (got, want)))
        return judgement

    def _judge_output(
        self, module: Module, baseline: Baseline, name: str, got: Any, judgement: Judgement, tensors: Mapping[str, str]
    ) -> None:
        case, share = baseline.case, self.shares.get(name, 0.0)
        opinions = self._opinions(case, name)
        given = self.expected.get(case.index, {})
        first = (EXPECTED, given[name]) if name in given else next(opinions, None)
        self.believed[case.index, name] = first or ("the graph's first run", got)
        if first is None:
            return
        (who, want), judgement.compared = first, True
        found = compare(got, want, share)
        second = (
            None if found.agrees else next((each for each in opinions if compare(got, each[1], share).agrees), None)
        )
        if second and who != EXPECTED:
            mismatch = found.mismatch(name, case.index)
            message = f"{who} disagrees on {name} ({describe(mismatch)}), but {second[0]} agrees."
            judgement.findings.append(WITNESSES_DISAGREE.finding(message, mismatch=mismatch))
            self.believed[case.index, name], found = second, compare(got, second[1], share)
        elif second and not self._has_support(case, name, want):
            mismatch = found.mismatch(name, case.index)
            message = f"The expected {name} of input set {case.index} is not what the graph computes"
            message += f", by tilegate and by {second[0]}: {describe(mismatch)}"
            judgement.findings.append(EXPECTED_IS_WRONG.finding(message, mismatch=mismatch))
            judgement.blames_input = True
        elif not found.agrees:
            inner = self._first_inner(module, baseline, tensors) if not judgement.findings else None
            judgement.findings += filter(None, [inner, self._differs(module, baseline, name, who, found, (got, want))])
        judgement.error = max(judgement.error, found.error)

    def _has_support(self, case: Case, name: str, expected: Any) -> bool:
        """Whether the most trusted witness sides with the expected values."""
        first = next(self._opinions(case, name), None)
        return first is not None and compare(first[1], expected, self.shares.get(name, 0.0)).agrees

    def _opinions(self, case: Case, output: str) -> Iterator[tuple[str, Any]]:
        for witness in self.witnesses:
            if (answers := self._answers(witness)) and output in answers[case.index]:
                yield witness.name, answers[case.index][output]

    def _answers(self, witness: Witness) -> dict[int, Arrays] | None:
        if witness.name not in self.answers:
            try:
                outputs = witness.run([case.inputs for case in self.cases], ())
                self.answers[witness.name] = {case.index: each for case, each in zip(self.cases, outputs, strict=True)}
            except NoAnswer as refusal:
                self.answers[witness.name] = None
                self.refusals.append(f"{witness.name} could not run the graph: {refusal}")
        return self.answers[witness.name]

    def _first_inner(self, module: Module, baseline: Baseline, tensors: Mapping[str, str]) -> Finding | None:
        """Where in the graph the difference begins."""
        kept = {name: value for name, value in tensors.items() if value in baseline.values}
        shares = tolerances(module)
        for witness in self.witnesses if kept else ():
            with suppress(NoAnswer):
                theirs = witness.run([baseline.case.inputs], list(kept))[0]
                for name in (name for name in kept if name in theirs):
                    got, want = baseline.values[kept[name]], theirs[name]
                    if not (found := compare(got, want, shares[kept[name]])).agrees:
                        return self._differs(module, baseline, name, witness.name, found, (got, want), kept[name])
                return None
        return None

    def _differs(
        self,
        module: Module,
        baseline: Baseline,
        name: str,
        who: str,
        found: Comparison,
        sides: tuple[Any, Any],
        value: str = "",
    ) -> Finding:
        assert found.wrong is not None
        value = value or module.main.body.yields[module.output_names.index(name)]
        op = next((op for op in module.main.body.ops if any(each.name == value for each in op.results)), None)
        mismatch = found.mismatch(name, baseline.case.index, locating.pattern(found.wrong, *sides))
        message = f"gives a {name} that differs from {who}: {describe(mismatch)}"
        return OUTPUTS_MATCH.at(module, module.main, op, message, mismatch=mismatch)
