"""Reports as JUnit XML: a suite for each graph, a case for each pass and device, and a last case for the verdict."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tilegate.report.coverage import reach, spending, unshown
from tilegate.report.model import Finding, PassReport, Report
from tilegate.report.text import details, printable

COUNTS = {"tests": ".//testcase", "failures": ".//failure", "errors": ".//error", "skipped": ".//skipped"}


def junit(reports: Iterable[tuple[str, Report]]) -> bytes:
    root = Element("testsuites", name="tilegate")
    root.extend([_suite(name, report) for name, report in reports])
    for element in (root, *root):
        element.attrib |= {count: str(len(element.findall(path))) for count, path in COUNTS.items()}
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _suite(name: str, report: Report) -> Element:
    suite = Element("testsuite", name=printable(name), time=f"{sum(map(_seconds, report.passes)):.3f}")
    for row in report.passes:
        case = _add(suite, "testcase", classname=name, name=row.name, time=f"{_seconds(row):.3f}")
        text = "\n".join(map(_describe, row.findings))
        if row.status == "failed":
            first = next((finding for finding in row.findings if finding.severity == "error"), None)
            _add(case, "failure", text, message=first.message if first else report.summary)
        elif row.status == "not_run":
            _add(case, "skipped")
        elif text:
            _add(case, "system-out", text)
    for device in report.devices:
        case = _add(suite, "testcase", classname=name, name=f"device {device.name}")
        if device.status != "passed":
            _add(case, "failure" if device.status == "failed" else "error", device.log, message=device.message or "")
    # Without this case, a graph that was rejected before any pass would be an empty suite, which reads as green.
    verdict = _add(suite, "testcase", classname=name, name="verdict")
    if report.verdict != "passed":
        _add(verdict, "failure" if report.verdict == "failed" else "error", type=report.verdict, message=report.summary)
    coverage = [f"Coverage: {reach(report.coverage)}, with {spending(report.coverage)}"] if report.coverage else []
    _add(verdict, "system-out", "\n".join([report.summary, *coverage, *unshown(report), *report.notes]))
    return suite


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """Add an element whose text is printable.

    ElementTree escapes markup, but writes out the characters that XML forbids.
    """
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = printable(text)
    return element


def _describe(finding: Finding) -> str:
    return "\n  ".join([f"{finding.severity} {finding.rule} ({finding.code}): {finding.message}", *details(finding)])


def _seconds(row: PassReport) -> float:
    return row.seconds + row.check_seconds
