import io
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest
from rich.console import Console

from tests.support.stores import failed, passed
from tilegate.frontends.inputs.writing import write_npz
from tilegate.report import Report, markdown, terminal
from tilegate.report.junit import junit

HOSTILE = "[red]a[/b] :smile: <b>&\x1b[2J\0\u202e\ud800\uffff"
ESCAPED = r"[red]a[/b] :smile: <b>&\x1b[2J\x00\u202e\ud800\uffff"


def failure(name="/attn/Softmax"):
    mismatch = {"tensor": name, "input_set": 0, "count": 3, "size": 4096, "index": [1, 2], "got": "nan", "want": "0.5"}
    finding = {"rule": "numerics", "code": "MISMATCH", "message": f"{name} differs", "op": "view#41", "origin": [name]}
    run = {"dims": {name: 7}, "cycles": 3000, "lower_bound_cycles": 2000, "peak_bytes": {"UB": 6144}}
    passes = [
        {"name": "import", "status": "passed", "changed": True, "numerics": {"status": "passed", "max_abs_error": 0}},
        {"name": "tile", "status": "failed", "changed": True, "findings": [finding | {"mismatch": mismatch}]},
        {"name": "allocate"},
    ]
    return Report(
        verdict="failed",
        summary=f"tile broke {name}",
        passes=passes,
        runs=[run],
        target={"name": name, "capacity_bytes": {"UB": 8192}},
        placement={"host_ops": 1, "host": [{"node": name, "reason": "it has no kernel"}]},
        notes=[name],
        snapshots=[{"name": "BeforeTile", "text": "same\nold"}, {"name": "AfterTile", "text": f"same\n{name}"}],
    )


def shown(report, title="model.onnx"):
    console = Console(file=io.StringIO(), width=200, color_system=None)
    terminal.show(title, report, console)
    return console.file.getvalue()


def test_a_failure_shows_its_finding_the_diff_the_tiers_the_cycles_and_last_the_verdict():
    lines = [" ".join(line.split()) for line in shown(failure()).splitlines()]
    wanted = [
        "allocate not run not run",
        "error numerics (MISMATCH), after tile",
        "at view#41",
        "from /attn/Softmax",
        "/attn/Softmax, input set 0: 3 of 4,096 differ; worst at [1, 2]: got nan, want 0.5",
        "-old",
        "+/attn/Softmax",
        "UB ███████████████····· 75% 6,144 8,192",
        "0 /attn/Softmax=7 3,000 2,000 1.50× 0 0",
    ]
    assert [line for line in lines if line in wanted] == wanted
    assert lines[-1] == "FAILED tile broke /attn/Softmax"


def test_names_reach_the_terminal_as_text():
    text = shown(failure(HOSTILE), HOSTILE)
    assert text.replace("\n", "").isprintable()
    assert text.count(ESCAPED) == shown(failure("NAME"), "NAME").count("NAME")


def test_progress_names_the_running_pass_in_a_terminal_only():
    with terminal.progress("model", Console(file=io.StringIO(), force_terminal=False)) as progress:
        assert progress is None
    console = Console(file=io.StringIO(), force_terminal=True, width=200, _environ={"TERM": "xterm"})
    with terminal.progress(HOSTILE, console) as progress:
        progress.started("tile")
    assert f"{ESCAPED}: tile" in console.file.getvalue()


def test_junit_is_valid_xml_with_a_case_for_each_pass():
    root = ElementTree.fromstring(junit([(HOSTILE, failure(HOSTILE))]))
    cases = {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}
    assert cases == {"import": [], "tile": ["failure"], "allocate": ["skipped"], "verdict": ["failure", "system-out"]}
    assert root.find(".//failure").get("message") == f"{ESCAPED} differs"
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "2", "0", "1"]


@pytest.mark.parametrize("verdict", ["rejected", "error"])
def test_junit_is_not_green_when_no_pass_ran(verdict):
    root = ElementTree.fromstring(junit([("model", Report(verdict=verdict, summary="No."))]))
    assert root.find(".//error").attrib == {"type": verdict, "message": "No."}


def test_a_markdown_summary_puts_the_worst_first_and_keeps_names_as_text():
    lines = markdown.of_reports([("good", passed()), ("<b>|[x](y)\n@all", failed())]).splitlines()
    assert lines[0] == "## tilegate: failed"
    assert lines[-2].startswith(r"| \<b\>\|\[x\](y)\\n\@all | failed | tile, fits |")
    assert lines[-1].startswith("| good | passed |  | 1,000 |")


def test_outputs_of_any_name_and_kind_load_without_pickle(tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    values = {"file": x, "../in/0": x.T, "scalar": np.int64(7), "list": [x, x + 1], "absent": None}
    values |= {"words": np.array([["a", "模型".encode()]], dtype=object), "tiny": x.astype(ml_dtypes.float8_e5m2)}
    write_npz(tmp_path / "outputs.npz", values)
    with np.load(tmp_path / "outputs.npz", allow_pickle=False) as loaded:
        assert list(loaded) == ["file", "../in/0", "scalar", "list.0", "list.1", "words", "tiny"]
        assert np.array_equal(loaded["../in/0"], x.T) and np.array_equal(loaded["list.1"], x + 1)
        assert (loaded["scalar"].shape, loaded["words"].tolist()) == ((), [["a", "模型"]])
        assert np.array_equal(loaded["tiny"].view(ml_dtypes.float8_e5m2), values["tiny"])
