"""Pipeline files, and passes that are programs."""

import json
import re
import sys

import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.processes import EXAMPLES, ROOT, eventually, is_alive
from tests.support.programs import errors
from tilegate.passes import STANDARD
from tilegate.plugins.pipelines import read_pipeline

MLP = EXAMPLES / "mlp.onnx"


def check(folder, text, graph=MLP):
    (folder / "pipeline.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tilegate.check(graph, pipeline=folder / "pipeline.toml").report


def command(*run, place='after = "cse"', more=""):
    return f'insert = [{{pass = "mine", {place}}}]\n[commands.mine]\nrun = {json.dumps(run)}\n{more}'


@pytest.mark.parametrize("name", [step.name for step in STANDARD.leaves()])
@pytest.mark.slow
def test_a_disabled_pass_is_either_not_missed_or_asked_for(tmp_path, name):
    report = check(tmp_path, f'disable = ["{name}"]', EXAMPLES / "attention.onnx")
    if report.verdict == "rejected":
        assert f"Put {name} before it" in report.summary
    else:
        assert report.verdict == "passed", report.summary
        assert name not in [row.name for row in report.passes]


def test_passes_can_be_reordered_and_repeated(tmp_path):
    names = ["normalize", "cse", "simplify", "cse"]
    report = check(tmp_path, b"\xef\xbb\xbf" + f"passes = {json.dumps(names)}\r\n".encode())
    assert [row.name for row in report.passes] == ["import", *names]
    assert report.verdict == "passed" and "stopped short of a machine program" in report.summary


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('passes = ["normalize", "allocate"]', "allocate needs a module that is"),
        ('insert = [{pass = "tile", after = "insert-sync"}]', "cannot work on a module that is tiled"),
        ('insert = [{pass = "split-cores", after = "allocate"}]', "Put it before allocate"),
        ('disable = ["fuze"]', "Did you mean fuse?"),
        ('disabel = ["fuse"]', "disabel"),
        ("passes = [", "is not valid TOML"),
        ('insert = [{pass = "cse"}]', "either `before` or `after`"),
        (command("no-such-program"), "no-such-program"),
        (command("cat", more='folder = "nowhere"'), "no such folder"),
        (command("cat", "\0"), "NUL"),
        ('commands.input.run = ["cat"]', "name of another pass"),
        (command("cat", more='format = "onnx"'), "must come before import"),
    ],
)
def test_a_wrong_pipeline_is_rejected_before_anything_runs(tmp_path, text, words):
    report = check(tmp_path, text)
    assert (report.verdict, report.passes) == ("rejected", []) and words in report.summary


@pytest.mark.parametrize(
    "text",
    [
        command("cat"),
        command("cp", "{input}", "{output}", place='after = "insert-sync"'),
        command("cat", place='before = "import"', more='format = "onnx"'),
    ],
)
def test_a_command_that_changes_nothing_passes(tmp_path, text):
    report = check(tmp_path, text)
    assert report.verdict == "passed", report.summary
    assert [(row.status, row.changed) for row in report.passes if row.name == "mine"] == [("passed", False)]


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        ("exit 4", "pass-finishes"),
        ("kill -SEGV $$", "pass-finishes"),
        ("echo '{\"format\": '", "pass-output-readable"),
        ("true", "pass-output-readable"),
    ],
)
@pytest.mark.parametrize("form", [{}, {"place": 'before = "import"', "more": 'format = "onnx"'}], ids=["json", "onnx"])
def test_a_crash_or_garbage_is_blamed_with_its_stderr(tmp_path, script, rule, form):
    report = check(tmp_path, command("sh", "-c", f"echo last words >&2; {script}", **form))
    assert blamed(report) == ("mine", rule)
    assert errors(report)[0].log == "last words\n"


def test_a_hang_is_blamed_and_leaves_no_process(tmp_path):
    report = check(tmp_path, command("sh", "-c", "sleep 600 & echo $! >&2; wait", more="seconds = 0.5"))
    assert blamed(report) == ("mine", "pass-time-limit")
    eventually(lambda: not is_alive(int(errors(report)[0].log)))


def test_a_commands_miscompile_names_the_node(tmp_path):
    report = check(tmp_path, command("sed", 's/"op": "max"/"op": "min"/'))
    assert (blamed(report), report.blame.origin) == (("mine", "values-unchanged"), ["/relu"])


def test_a_replacement_is_held_to_the_rules_of_the_pass_that_it_replaces(tmp_path):
    report = check(tmp_path, 'replace = {dce = "mine"}\n[commands.mine]\nrun = ["cat"]')
    assert blamed(report) == ("mine", "no-unused-let")


def test_a_command_is_not_shown_the_services_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEGATE_TOKEN", "secret")
    report = check(tmp_path, command(sys.executable, "-c", "import os; exit(os.getenv('TILEGATE_TOKEN', 'none'))"))
    assert errors(report)[0].log == "none\n"


def test_the_manuals_pipeline_reads(tmp_path):
    text = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[-1]
    (tmp_path / "pipeline.toml").write_text(text)
    assert list(read_pipeline(tmp_path / "pipeline.toml").commands) == ["my-cse", "my-optimiser"]
