"""Turns a result into its details."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tilegate.checks.registry import RULES
from tilegate.driver.capture.buffers import footprints_of
from tilegate.driver.capture.schedules import timeline_of
from tilegate.driver.record import Record
from tilegate.driver.result import Result
from tilegate.ir import Function, Module, to_text
from tilegate.report import Finding
from tilegate.report.details.archive import Writer
from tilegate.report.details.records import HEADER, Index, RuleText, Stage
from tilegate.report.html.listing import split_functions

MAX_CHARACTERS = 48_000_000  # of IR, over all passes


def capture(result: Result) -> bytes | None:
    """Return the content of `details.zip`, or None if no pass ran."""
    record = result.record
    if record is None or not record.stages:
        return None
    findings = [finding for row in result.report.passes for finding in row.findings]
    errors = [finding for finding in findings if finding.severity == "error"]
    writer, index = Writer(), Index([], _rules(record, findings), [], None, {})
    with _optional("ir", index):
        index.stages.extend(_stages(record, writer))
    for program in record.programs[-1:]:
        with _optional("memory", index):
            index.footprints.extend(footprints_of(program, errors, writer))
        with _optional("timeline", index):
            index = index._replace(timeline=timeline_of(program, errors, writer))
    return writer.finish(index)


@contextmanager
def _optional(part: str, index: Index) -> Iterator[None]:
    """Note a part that cannot be recorded. A failed job's module may be broken in any way, and keeps its verdict."""
    try:
        yield
    except Exception as problem:
        index.gaps[part] = f"Part of this could not be recorded ({type(problem).__name__}: {problem})."


def _stages(record: Record, writer: Writer) -> Iterator[Stage]:
    printed: dict[Function, int] = {}  # a pass hands on the very function that it leaves alone

    def of_module(module: Module) -> dict[str, int]:
        functions = {HEADER: writer.text(header)} if (header := to_text(module, ())) else {}
        for name, function in module.functions.items():
            if function not in printed:
                printed[function] = writer.text(to_text(Module({name: function})))
            functions[name] = printed[function]
        return functions

    for stage in record.stages:
        if stage.snapshot.module is not None:
            functions = of_module(stage.snapshot.module)
        else:
            functions = {name: writer.text(text) for name, text in split_functions(stage.snapshot.text()).items()}
        yield Stage(stage.name, stage.earlier, functions)
        _require_room(writer)


def _require_room(writer: Writer) -> None:
    if writer.characters > MAX_CHARACTERS:
        raise OverflowError(f"a job keeps only the first {MAX_CHARACTERS:,} characters of its IR")


def _rules(record: Record, findings: list[Finding]) -> dict[str, RuleText]:
    known = RULES | {rule.name: rule for rule in record.request.config.registry.rules}
    texts = {}
    for name in sorted({finding.rule for finding in findings} & known.keys()):
        description, _, remedy = known[name].doc.partition("\n\n")
        texts[name] = RuleText(*(re.sub(r"\s+", " ", part).strip() for part in (description, remedy)))
    return texts
