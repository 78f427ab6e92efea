"""Turns a result into its details."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tilegate.checks.registry import RULES
from tilegate.driver.capture.buffers import footprints_of
from tilegate.driver.capture.schedules import timeline_of
from tilegate.driver.examination import Examination
from tilegate.driver.result import Result
from tilegate.ir import Function, Module, to_text
from tilegate.report import Finding
from tilegate.report.details.archive import Writer
from tilegate.report.details.records import HEADER, Index, RuleText, Stage
from tilegate.report.html.listing import split_functions

MAX_CHARACTERS = 48_000_000  # of IR, over all passes


def capture(result: Result) -> bytes | None:
    """None if no pass ran."""
    examination = result.examination
    if examination is None or not examination.stages:
        return None
    findings = [finding for row in result.report.passes for finding in row.findings]
    errors = [finding for finding in findings if finding.severity == "error"]
    writer, index = Writer(), Index([], _rules(examination, findings), [], None, {})
    with _optional("ir", index):
        index.stages.extend(_stages(examination, writer))
    for program in examination.programs[-1:]:
        with _optional("memory", index):
            index.footprints.extend(footprints_of(program, errors, writer))
        with _optional("timeline", index):
            index = index._replace(timeline=timeline_of(program, errors, writer))
    return writer.finish(index)


@contextmanager
def _optional(part: str, index: Index) -> Iterator[None]:
    """A failed job's module may be broken in any way, and a missing picture must not cost the job its verdict."""
    try:
        yield
    except Exception as problem:
        index.gaps[part] = f"Part of this could not be recorded ({type(problem).__name__}: {problem})."


def _stages(examination: Examination, writer: Writer) -> Iterator[Stage]:
    foreign = examination.trail.stages if examination.trail else []
    positions = {id(stage): position for position, stage in enumerate(foreign)}
    for stage in foreign:
        functions = {name: writer.text(text) for name, text in split_functions(stage.text()).items()}
        yield Stage(stage.name, positions.get(id(stage.earlier)), functions)
        _require_room(writer)
    printed: dict[Function, int] = {}  # a pass hands on the very function that it leaves alone
    history = examination.programs[-1].ledger.history if examination.programs else []
    for position, step in enumerate(history, len(foreign)):
        functions = {HEADER: writer.text(header)} if (header := to_text(step.after, ())) else {}
        for name, function in step.after.functions.items():
            if function not in printed:
                printed[function] = writer.text(to_text(Module({name: function})))
            functions[name] = printed[function]
        yield Stage(step.row.name, position - 1 if position else None, functions)
        _require_room(writer)


def _require_room(writer: Writer) -> None:
    if writer.characters > MAX_CHARACTERS:
        raise OverflowError(f"a job keeps only the first {MAX_CHARACTERS:,} characters of its IR")


def _rules(examination: Examination, findings: list[Finding]) -> dict[str, RuleText]:
    known = RULES | {rule.name: rule for rule in examination.setup.toolbox.rules}
    texts = {}
    for name in sorted({finding.rule for finding in findings} & known.keys()):
        description, _, remedy = known[name].doc.partition("\n\n")
        texts[name] = RuleText(*(re.sub(r"\s+", " ", part).strip() for part in (description, remedy)))
    return texts
