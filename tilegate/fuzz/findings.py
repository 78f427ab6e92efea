"""Reduces a failing graph, and writes its folder."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from tilegate.errors import Rejected
from tilegate.frontends.inputs.writing import write_npz
from tilegate.frontends.source import Arrays
from tilegate.fuzz.causes import cause_of, symptom_of
from tilegate.fuzz.isolation import GRACE_SECONDS, Loss, Relay, isolated, report_from
from tilegate.fuzz.plan import Plan, Subject
from tilegate.fuzz.recorders import load_recorder
from tilegate.fuzz.series import Trial
from tilegate.reduction import reduce
from tilegate.reduction.onnx import OnnxTestCase
from tilegate.reduction.shrinking import Shrinker
from tilegate.report import Report
from tilegate.report.encoding import as_json
from tilegate.report.fuzzing import INPUTS, MODEL, REPORT, REPRODUCER, Failure
from tilegate.util.children import Launcher


def write_case(folder: Path, model: onnx.ModelProto, inputs: Arrays | None, report: Report) -> None:
    onnx.save(model, folder / MODEL)
    if inputs:
        write_npz(folder / INPUTS, inputs)
    (folder / REPORT).write_text(as_json(report, indent=2) + "\n", encoding="utf-8")


def write_reduced(plan: Plan, trial: Trial, report: Report, folder: Path, send: Callable[[object], None]) -> None:
    """Write the smallest graph that fails as this one did into an empty folder, and send its cause and failure."""
    reduced = None
    if report.verdict == "failed" and not isinstance(report, Loss) and not trial.subject.recorder:
        reduced = _by_the_reducer(plan, trial, folder)
    report, subject = reduced or (_in_isolation(plan, trial, report, folder), trial.subject)
    model = onnx.load(folder / MODEL)
    send((cause_of(report, model), failure_of(model, subject, report)))


def failure_of(model: onnx.ModelProto, subject: Subject, report: Report) -> Failure:
    return Failure(
        verdict=report.verdict,
        summary=report.summary,
        target=subject.target,
        nodes=len(model.graph.node),
        tune_for_inputs=subject.options.get("tune_for_inputs", True),
    )


def _by_the_reducer(plan: Plan, trial: Trial, folder: Path) -> tuple[Report, Subject] | None:
    """Reduce it and pack a reproducer. If the reducer refuses, leave the folder empty and return None."""
    graph, arguments = trial.graph, trial.subject.arguments
    try:
        found = reduce(graph.model, folder / MODEL, [graph.inputs], seconds=plan.reduce_seconds, **arguments)
        result = found.check_again()
    except Rejected:
        for file in folder.iterdir():
            file.unlink()
        return None
    result.save_reproducer(folder / REPRODUCER)
    (folder / REPORT).write_text(as_json(result.report, indent=2) + "\n", encoding="utf-8")
    return result.report, replace(trial.subject, options=found.options)


def _in_isolation(plan: Plan, trial: Trial, report: Report, folder: Path) -> Report:
    """Shrink a graph that the reducer cannot take, as after a crash, with each trial in a process of its own."""
    if trial.subject.recorder:  # once, so that each trial does not import the compiler anew
        load_recorder(trial.subject.recorder)
    launcher = Launcher(multiprocessing.get_context("fork"), GRACE_SECONDS)
    symptom, deadline = symptom_of(report, trial.graph.model), time.monotonic() + plan.reduce_seconds

    def fails(case: OnnxTestCase) -> bool:
        nonlocal report
        if time.monotonic() > deadline:
            raise TimeoutError
        with isolated(launcher, partial(_check, trial.subject, case), lambda: None) as receive:
            found = report_from(receive, plan.hang_seconds)
        if is_same := found.verdict == report.verdict and symptom_of(found, case.model) == symptom:
            report = found
        return is_same

    shrinker = Shrinker(OnnxTestCase(trial.graph.model, trial.graph.inputs), fails)
    with suppress(TimeoutError):
        shrinker.shrink()
    write_case(folder, shrinker.best.model, shrinker.best.inputs, report)
    return report


def _check(subject: Subject, case: OnnxTestCase, send: Callable[[object], None]) -> None:
    send(subject.check(case.model, case.inputs, Relay(send)))
