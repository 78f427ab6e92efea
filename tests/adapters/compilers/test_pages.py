"""The code on each adapter's page."""

import re

import pytest

from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("page", "summary"),
    [
        ("tvm.md", r"\d\d snapshots are well formed, and the outputs stay the same on [^;]*; the snapshots were run"),
        ("fx.md", r"The pass approximate_gelu breaks values-unchanged: .* from gelu"),
    ],
)
def test_three_added_lines_get_a_report(page, summary, tmp_path, monkeypatch, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert code.count("# added") == 3
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert re.match(summary, capsys.readouterr().out)
