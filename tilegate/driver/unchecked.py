"""Runs the passes with no checker around them, for `opt` and `codegen`."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilegate.checks.checkers import RuleChecker
from tilegate.checks.recorder import Ledger, PassFault
from tilegate.driver.job import Job, Resume, require_passes
from tilegate.driver.setup import Setup
from tilegate.errors import Rejected
from tilegate.frontends import read_graph
from tilegate.frontends.reading import onnx_file
from tilegate.frontends.source import Source
from tilegate.ir import Module
from tilegate.pipeline import Context, Halt, Instrument, Pass


def compile_unchecked(setup: Setup, graph: object, inputs: Sequence[object], until: str | None) -> tuple[Module, Job]:
    job = Job(_rewritten(setup, graph), inputs, [], setup.target, setup.options)
    pipeline, ledger = job.pipeline(setup.ir_passes), Ledger()
    require_passes(pipeline, [until] if until else [], setup.options.opt_level)
    steps = list(pipeline.leaves())
    names = [step.name for step in steps]
    # Passes may assume a sound module, so a hand-written one is held to the rules until it is repaired.
    repaired = max((k for k, step in enumerate(steps) if step.repairs), default=0) + 1
    gate = RuleChecker(ledger, own_form=True, check_before=False, unchecked=names[repaired:])
    hooks = [ledger, Resume(pipeline), _Until(names[names.index(until) + 1 :] if until else []), *[gate] * job.own_form]
    module = Context(setup.target, setup.options.opt_level, hooks).run(pipeline, Module({}))
    if ledger.cause is not None:
        raise Rejected(f"{ledger.row.name}: {ledger.cause.message}")
    return module, job


def _rewritten(setup: Setup, graph: object) -> Source:
    if not setup.onnx_passes or (file := onnx_file(graph)) is None:
        return read_graph(graph)
    with tempfile.TemporaryDirectory(prefix="tilegate-") as folder:  # weights that are mapped outlive their files
        latest = file.as_plain_file(Path(folder, "input.onnx"))
        for number, step in enumerate(setup.onnx_passes):
            try:
                step.rewrite(latest, latest := Path(folder, f"pass-{number}.onnx"))
            except PassFault as fault:
                raise Rejected(f"{step.name}: {fault}") from None
        return read_graph(latest)


@dataclass
class _Until(Instrument):
    later: Sequence[str]

    def should_run(self, step: Pass, module: Module, context: Context) -> bool:
        if step.name in self.later:
            raise Halt
        return True
