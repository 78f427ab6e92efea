"""All that is known of one job, as its pages ask for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tilegate.report import Finding, PassReport, Report
from tilegate.report.details.archive import Details
from tilegate.report.details.records import Footprint, Kernel, RuleText, Timeline
from tilegate.report.html.links import Links


class LocatedFinding(NamedTuple):
    """A finding, and where in the report it is."""

    position: int  # of its pass
    number: int  # among that pass's findings
    finding: Finding


@dataclass(frozen=True)
class JobPages:
    """What one job's pages are made from."""

    links: Links
    passes: list[PassReport]
    report: Report | None  # None until the job is done
    details: Details | None = None
    why_none: str = "This job left no details to draw."

    @cached_property
    def fault(self) -> LocatedFinding | None:
        """The finding behind the blame. Its row may be another than the blamed pass's, such as the next one checked."""
        blame = self.report.blame if self.report else None
        faults = [
            LocatedFinding(position, number, finding)
            for position, row in enumerate(self.passes)
            for number, finding in enumerate(row.findings)
            if finding.severity == "error"
        ]
        blamed = (each for each in faults if blame and (each.finding.rule, each.finding.op) == (blame.rule, blame.op))
        return next(blamed, faults[0] if faults else None)

    @cached_property
    def stages(self) -> dict[int, int]:
        """The stage that each row left, if it left one. A pipeline may hold a pass twice, so they go by order."""
        names = [stage.name for stage in self.details.index.stages] if self.details else []
        found: dict[int, int] = {}
        for position, row in enumerate(self.passes):
            if names[len(found) : len(found) + 1] == [row.name]:
                found[position] = len(found)
        return found

    @property
    def opening_pass(self) -> int:
        return self.fault.position if self.fault else 0

    @property
    def footprints(self) -> list[Footprint]:
        return self.details.index.footprints if self.details else []

    @property
    def timeline(self) -> Timeline | None:
        return self.details.index.timeline if self.details else None

    @property
    def rules(self) -> dict[str, RuleText]:
        return self.details.index.rules if self.details else {}

    @property
    def capacities(self) -> dict[str, int]:
        return self.report.target.capacity_bytes if self.report and self.report.target else {}

    @cached_property
    def maps(self) -> list[int]:
        """The kernels' memory maps: those at fault, and then the fullest."""

        def rank(number: int) -> tuple[bool, float]:
            each = self.footprints[number]
            return each.blamed, sum(peak / self.capacities.get(tier, peak) for tier, peak in each.peaks.items())

        return sorted((k for k, each in enumerate(self.footprints) if each.is_kernel), key=rank, reverse=True)

    @cached_property
    def schedules(self) -> list[int]:
        """A race, the whole run, and then the costliest kernels."""
        if self.timeline is None:
            return []
        numbers = (self.timeline.race, self.timeline.whole, *(kernel.schedule for kernel in self.timeline.kernels))
        return [number for number in numbers if number is not None]

    @cached_property
    def map_numbers(self) -> dict[str, int]:
        """The number of each kernel's memory map."""
        return {self.footprints[number].function: number for number in self.maps}

    @cached_property
    def costs(self) -> dict[str, Kernel]:
        """The kernels that ran, by name, the costliest first."""
        return {kernel.name: kernel for kernel in self.timeline.kernels} if self.timeline else {}

    @property
    def has_every_map(self) -> bool:
        return all(self.links.memory(number) for number in self.maps)

    def kernels_in(self, schedule: int) -> list[str]:
        """Name the kernel that a schedule is of, or those that race in it."""
        if self.details and self.timeline and schedule == self.timeline.race:
            return list(dict.fromkeys(task.function for task in self.details.schedule(schedule).tasks))
        return [kernel.name for kernel in self.costs.values() if kernel.schedule == schedule]

    def map_link(self, kernel: str) -> str | None:
        return self.links.memory(self.map_numbers[kernel]) if kernel in self.map_numbers else None

    def schedule_link(self, kernel: str) -> str | None:
        number = self.costs[kernel].schedule if kernel in self.costs else None
        return None if number is None else self.links.schedule(number)

    def gap(self, part: str) -> str | None:
        """Say why `ir`, `memory` or `timeline` is missing or incomplete, if that is known."""
        return self.details.index.gaps.get(part) if self.details else self.why_none

    def op_link(self, function: str, op: str | int | None = None) -> str | None:
        """Link to a function of the final program, at an op given by its label or its number."""
        number = int(op.rpartition("#")[2]) if isinstance(op, str) else op
        return self.links.function(max(self.stages), function, op=number) if self.stages else None
