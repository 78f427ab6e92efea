"""What came of comparing values on one input set."""

from collections.abc import Sequence
from dataclasses import dataclass

from tilegate.checks.registry import errors
from tilegate.report import Finding


@dataclass(frozen=True)
class Outcome:
    method: str  # what was compared with what, or why nothing was
    error: float = 0.0
    findings: Sequence[Finding] = ()  # about values
    compared: bool = True
    other_findings: Sequence[Finding] = ()  # of the rules and the sanitizers, which can say why values are wrong
    notes: Sequence[str] = ()
    witness: str | None = None  # a runtime that agreed
    random: Sequence[str] = ()  # outputs that differ from run to run, and so were left out

    @property
    def failed(self) -> bool:
        return bool(errors([*self.other_findings, *self.findings]))
