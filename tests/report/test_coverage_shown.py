"""Every rendering says what no input reached, what shows a finding, and what had no witness."""

import io
import re
from html import unescape
from xml.etree import ElementTree

import pytest
from rich.console import Console

from tests.support.api import client_of
from tests.support.processes import ROOT
from tests.support.stores import ran
from tilegate.report import Blame, Finding, PassReport, Report, markdown, terminal
from tilegate.report.coverage import gaps
from tilegate.report.junit import junit
from tilegate.report.model import Coverage, HostOp, Mismatch, Placement, TargetSummary, Unreached

MARKUP = "<img src=x>[red]*a*\x1b[2J"


def report_with(name="seq", kind="values"):
    unreached = [
        Unreached(subject=name, case="a second size"),
        Unreached(subject="if#2", function="main", origin=["/gate"], case="the condition is false"),
        *(Unreached(subject=f"min#{k}", function="main", origin=[f"/clip{k}"], case="a tie") for k in range(198)),
    ]
    mismatch = Mismatch(tensor="y", input_set=2, kind=kind, count=1, size=4, index=[3], got="2", want="1", bound=0.125)
    finding = Finding(rule="r", code="C", message="wrong", input_set=2, probe=f"{name} of 1", mismatch=mismatch)
    host = [HostOp(node="/seen", reason="strings", witness="onnx.reference"), HostOp(node="/alone", reason="strings")]
    return Report(
        verdict="failed",
        summary="Wrong.",
        blame=Blame(pass_="mine", rule="r"),
        passes=[PassReport(name="mine", status="failed", findings=[finding])],
        placement=Placement(host_ops=2, host=host),
        target=TargetSummary(name="default", capacity_bytes={}),
        coverage=Coverage(probes=["zeros", f"{name} of 1"], budget=4, cases=300, reached=50, unreached=unreached),
    )


def in_a_terminal(report):
    terminal.show("m", report, Console(file=(out := io.StringIO())))
    return out.getvalue()


@pytest.fixture
def job_pages(sqlite_store):
    def pages(report):
        api, job = client_of(sqlite_store), ran(sqlite_store, report)
        replies = [api.get(f"/jobs/{job}")]
        if report.passes:
            replies.append(api.get(f"/jobs/{job}/passes/0"))
        assert {reply.status_code for reply in replies} == {200}
        return "".join(reply.text for reply in replies)

    return pages


@pytest.fixture(params=["terminal", "markdown", "junit", "page"])
def read(request, job_pages):
    """From a report to the words that a person sees."""
    return {
        "terminal": in_a_terminal,
        "markdown": lambda report: markdown.of_reports([("m", report)]).replace("\\", ""),
        "junit": lambda report: "".join(ElementTree.fromstring(junit([("m", report)])).itertext()),
        "page": lambda report: " ".join(unescape(re.sub(r"<[^>]*>", "", job_pages(report))).split()),
    }[request.param]


def test_it_says_what_was_reached_and_puts_the_interface_and_branches_first(read):
    text = read(report_with())
    assert "50 of 300 cases reached, with 2 probes of a budget of 4" in text
    assert text.index("seq: a second size") < text.index("if: the condition is false") < text.index("min: a tie")
    assert text.count("a tie") == 1


def test_a_finding_names_its_probe_and_its_bound(read):
    text = read(report_with())
    assert "input set 2, a probe with seq of 1" in text
    assert "± 0.12" in text


def test_a_mismatch_of_types_counts_no_elements(read):
    assert "1 of 4" not in read(report_with(kind="type"))


def test_only_a_hosted_op_with_no_witness_is_called_unwitnessed(read):
    text = read(report_with())
    assert re.search(r"/alone[^/]*unwitnessed|Unwitnessed on the host: /alone\n?", text)
    assert text.lower().count("unwitnessed") == 1


@pytest.mark.parametrize("verdict", ["passed", "failed", "rejected"])
def test_a_report_of_the_first_release_claims_nothing_of_coverage_or_witnesses(read, verdict):
    report = Report.model_validate_json((ROOT / f"tests/promises/f403853/reports/{verdict}.json").read_bytes())
    report.placement.host.append(HostOp(node="/old", reason="strings"))
    assert not re.search("cases reached|unwitnessed", read(report), re.IGNORECASE)


def test_names_stay_text(job_pages):
    report = report_with(MARKUP)
    assert "<img src=x>[red]*a*\\x1b[2J: a second size" in in_a_terminal(report)
    assert not re.search(r"(?<!\\)[<\[*\x1b]", markdown.of_reports([(MARKUP, report)]))
    assert "<img" not in job_pages(report)
    ElementTree.fromstring(junit([("m", report)]))


def test_a_node_of_many_ops_is_one_place():
    twice = [Unreached(subject=f"min#{k}", origin=["/clip"], case="a tie") for k in range(2)]
    assert [str(gap) for gap in gaps(Coverage(unreached=twice))] == ["min: a tie, at /clip"]


def test_a_build_of_many_graphs_fits_in_a_comment():
    assert len(markdown.of_reports([(f"m{k}", report_with()) for k in range(500)])) < 65_536
