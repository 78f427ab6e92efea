"""Compiles and checks one program."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tilegate.checks.checkers import RuleChecker, Twice
from tilegate.checks.numerics.checker import NumericsChecker
from tilegate.checks.placement import HostCheck
from tilegate.checks.recorder import Ledger
from tilegate.checks.registry import Rule
from tilegate.driver.job import Job, Resume
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.ir.sizes import Bindings
from tilegate.pipeline import Context, Halt, Instrument, Pass, PassLimit
from tilegate.report import PassReport, Progress
from tilegate.report.model import Run
from tilegate.simulator.timing.accounting import account
from tilegate.targets import DDR


@dataclass
class Served:
    """One input set, as the final program ran it."""

    outputs: dict[str, Any]
    launches: list[tuple[Any, Bindings]]
    run: Run | None = None


@dataclass
class Program:
    job: Job
    pipeline: Pass
    module: Module = field(default_factory=lambda: Module({}))
    served: dict[int, Served] = field(default_factory=dict)

    def check(self, instruments: Sequence[Instrument], more: Sequence[Rule], progress: Progress | None) -> None:
        job, options = self.job, self.job.options
        self.ledger = ledger = Ledger(progress)
        rules = RuleChecker(ledger, job.own_form, options.check_types, options.check_before, options.unchecked, more)
        self.numerics = NumericsChecker(ledger, rules, job, options)
        # "After" hooks run from the right: the rules see a module before anything tries to run it.
        checkers: list[Instrument] = [self.numerics, *[HostCheck(ledger)] * options.forbid_host, rules]
        checkers += [Twice(ledger)] * options.twice
        limit = [] if options.pass_limit is None else [PassLimit(options.pass_limit + 1)]
        hooks = [ledger, Resume(self.pipeline), *limit, *instruments, *checkers, ledger.timing]
        self.context = Context(job.target, options.opt_level, hooks)
        try:
            self.module = self.context.run(self.pipeline, Module({}))
            with suppress(Halt):
                self.numerics.conclude(self.module, self.context)
            self._collect()
        except MemoryError:
            ledger.out_of_memory()
        finally:
            self.numerics.stepwise = self.numerics.last_run = None  # the kept values are large

    def _collect(self) -> None:
        if self.numerics.last_run is None or self.numerics.last_run[0] is not self.module:
            return
        module, first = self.module, self.numerics.first
        graph = None if first is None or first.has("tiled") else first
        for baseline in self.numerics.last_run[1]:
            served = Served(dict(zip(module.output_names, baseline.outputs, strict=True)), baseline.launches)
            self.served[baseline.case.index] = served
            if module.has("synchronized") and self.ledger.blame is None:
                served.run = account(module, baseline.launches, baseline.case.sizes(module), self.context, graph)
                served.run.dims = {dim.label: baseline.case.dims[dim.name] for dim in module.dims}
                self._require_ddr(served.run)

    def _require_ddr(self, run: Run) -> None:
        target, needed = self.job.target, run.peak_bytes[DDR]
        if needed > (capacity := target.tiers[DDR].capacity):
            raise Rejected(
                f"The program needs {needed:,} bytes of {DDR}, {run.arena_bytes:,} of them between kernels, and target "
                f'"{target.name}" has {capacity:,}: {needed - capacity:,} too few.'
            )

    def rows(self) -> list[PassReport]:
        """One for each pass of the pipeline, those that did not run included."""
        ran, steps = (
            list(self.ledger.rows),
            (s for s in self.pipeline.leaves() if s.level <= self.job.options.opt_level),
        )
        return [ran.pop(0) if ran and ran[0].name == step.name else PassReport(name=step.name) for step in steps]
