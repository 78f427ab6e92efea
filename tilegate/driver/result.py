"""What a check or a trace gives its caller: a frozen value, which holds nothing of the session that made it."""

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

from tilegate.driver.record import Record, Specialisation
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.report import Report

if TYPE_CHECKING:
    from tilegate.devices import Order


@dataclass(frozen=True)
class Result:
    report: Report
    record: Record | None = field(default=None, repr=False)  # internal; None if the check could not even start

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """For each input set, from the simulated NPU."""
        served = {index: each.outputs for program in self._programs for index, each in program.served.items()}
        return [served[index] for index in sorted(served)]

    @property
    def modules(self) -> dict[str, Module]:
        """Of a failure: `Before<Pass>` and `After<Pass>`."""
        sides = self.record.around_the_fault if self.record else {}
        return {name: snapshot.module for name, snapshot in sides.items() if snapshot.module is not None}

    def timeline(self, input_set: int = 0) -> dict[str, Any]:
        """Return the cycle model's schedule for one run, as a Chrome trace."""
        from tilegate.simulator.timing.chrome_trace import chrome_trace

        for program in self._programs:
            if input_set in program.served and program.module.has("synchronized"):
                return chrome_trace(program.module, program.served[input_set].launches, program.analyses)
        raise Rejected(f"There is no timeline: no machine program ran on input set {input_set}.")

    def order(self) -> "Order":
        """Return all that a device needs to run the final programs and be judged. Raises `Rejected` if none ran."""
        from tilegate.driver.ordering import order_of

        return order_of(self.record, self.report)

    def save_order(self, path: str | PathLike[str]) -> None:
        """Write the work order as one file, which `tilegate.devices.open_order` reads."""
        self.order().save(path)

    def save_reproducer(self, path: str | PathLike[str]) -> None:
        """Write one archive on which `tilegate.check` fails as this did. Raises `Rejected` if this did not fail."""
        from tilegate.driver.reproducers.packing import save_reproducer

        if self.record is None or self.report.verdict != "failed":
            raise Rejected(f"There is no failure to reproduce: the verdict is {self.report.verdict}.")
        save_reproducer(self.record, self.report, path)

    @property
    def _programs(self) -> tuple[Specialisation, ...]:
        return self.record.programs if self.record else ()
