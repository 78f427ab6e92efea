"""The record of passes that work on a form other than tilegate's IR."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tilegate.checks.recorder import Ledger, PassFault
from tilegate.pipeline.instruments import snapshot_name
from tilegate.report import PassReport


@dataclass(frozen=True)
class Stage:
    """What one pass left."""

    name: str
    text: Callable[[], str]  # in the manner of the IR's text form
    file: Path | None = None
    earlier: "Stage | None" = None  # what it was made from


@dataclass
class Trail:
    ledger: Ledger
    names: list[str]  # of all its passes, whether they are reached or not
    stages: list[Stage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    witnesses: list[str] = field(default_factory=list)
    tolerances: dict[str, float] = field(default_factory=dict)
    input_sets: int = 0

    @contextmanager
    def row(self, name: str) -> Iterator[PassReport]:
        self.ledger.open(name)
        try:
            yield self.ledger.row
            self.ledger.passed()
        except PassFault as fault:
            self.ledger.add([fault.finding])
        finally:
            self.ledger.close()

    @property
    def rows(self) -> list[PassReport]:
        return [*self.ledger.rows, *(PassReport(name=name) for name in self.names[len(self.ledger.rows) :])]

    def around_the_fault(self) -> dict[str, Stage]:
        """`Before<Pass>` and `After<Pass>`, as far as they exist."""
        if self.ledger.blame is None or not self.stages:
            return {}
        name, last = self.ledger.row.name, self.stages[-1]
        sides = {"before": last.earlier, "after": last} if last.name == name else {"before": last}
        return {snapshot_name(phase, name): stage for phase, stage in sides.items() if stage}
