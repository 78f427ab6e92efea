"""What others say that a graph's outputs are: the user's expected values, and implementations that are not ours."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilegate.checks.numerics.baseline import Case
from tilegate.frontends.source import Arrays, NoAnswer, Witness


class Opinion(NamedTuple):
    who: str
    value: Any
    witness: Witness | None = None


class Panel:
    """Each witness is run at most once, on all the input sets of one program, and then freed."""

    def __init__(self, witnesses: Sequence[Witness], cases: Sequence[Case], expected: Sequence[Arrays]) -> None:
        self.witnesses, self.cases, self._expected = witnesses, cases, expected
        self.refusals: list[str] = []
        self._answers: dict[str, dict[int, Arrays] | None] = {}

    def expected(self, case: Case, output: str) -> Opinion | None:
        given = self._expected[case.index] if case.index < len(self._expected) else {}
        return Opinion("the expected outputs", given[output]) if output in given else None

    def opinions(self, case: Case, output: str) -> Iterator[Opinion]:
        """The most trusted first. A witness is run only when its turn comes."""
        for witness in self.witnesses:
            if (answers := self._ask(witness)) and output in answers[case.index]:
                yield Opinion(witness.name, answers[case.index][output], witness)

    def consult(self, outputs: Sequence[str]) -> None:
        """Ask ahead, so that a witness and the kept values are never in memory together."""
        for case in self.cases:
            for name in outputs:
                if self.expected(case, name) is None:
                    next(self.opinions(case, name), None)

    def has_an_answer(self) -> bool:
        return any(map(self._ask, self.witnesses))

    def _ask(self, witness: Witness) -> dict[int, Arrays] | None:
        if witness.name not in self._answers:
            try:
                outputs = witness.run([case.inputs for case in self.cases], ())
                self._answers[witness.name] = {case.index: each for case, each in zip(self.cases, outputs, strict=True)}
            except NoAnswer as refusal:
                self._answers[witness.name] = None
                self.refusals.append(f"{witness.name} could not run the graph: {refusal}")
        return self._answers[witness.name]
