"""What a check or a trace gives its caller."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

from tilegate.driver.examination import Examination
from tilegate.driver.program import Program
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.report import Report

if TYPE_CHECKING:
    from tilegate.devices import Order


@dataclass(frozen=True)
class Result:
    report: Report
    examination: Examination | None = field(default=None, repr=False)  # internal; None if it could not even start

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """For each input set, from the simulated NPU."""
        served = {index: each.outputs for program in self._programs for index, each in program.served.items()}
        return [served[index] for index in sorted(served)]

    @property
    def modules(self) -> dict[str, Module]:
        """Of a failure: `Before<Pass>` and `After<Pass>`."""
        return self._programs[-1].ledger.kept if self._programs else {}

    def timeline(self, input_set: int = 0) -> dict[str, Any]:
        """The cycle model's schedule for one run, as a Chrome trace."""
        from tilegate.simulator.timing.chrome_trace import chrome_trace

        for program in self._programs:
            if input_set in program.served and program.module.has("synchronized"):
                return chrome_trace(program.module, program.served[input_set].launches, program.context)
        raise Rejected(f"There is no timeline: no machine program ran on input set {input_set}.")

    def order(self) -> "Order":
        """All that a device needs to run the final programs and be judged. Raises `Rejected` if none ran."""
        from tilegate.driver.ordering import order_of

        return order_of(self._programs, self.report)

    def save_order(self, path: str | PathLike[str]) -> None:
        """Write the work order as one file, which `tilegate.devices.open_order` reads."""
        self.order().save(path)

    def save_reproducer(self, path: str | PathLike[str]) -> None:
        """Write one archive on which `tilegate.check` fails as this did. Raises `Rejected` if this did not fail."""
        from tilegate.driver.reproducers.packing import save_reproducer

        if self.examination is None or self.report.verdict != "failed":
            raise Rejected(f"There is no failure to reproduce: the verdict is {self.report.verdict}.")
        save_reproducer(self.examination, self.report, path)

    @property
    def _programs(self) -> Sequence[Program]:
        return self.examination.programs if self.examination else ()
