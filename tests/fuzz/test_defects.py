"""The graphs that show defects of other tools, and their table."""

import re

import onnx
import pytest

from tests.support.processes import EXAMPLES

FOLDER = EXAMPLES / "fuzzing"
GRAPHS = sorted(FOLDER.glob("defects/*/*"))
PAGE = (FOLDER / "README.md").read_text()
ROWS = re.findall(r"^\| (\w+) \| (\S+) \| \[.*\]\((\S+)\) \| (yes|no) \|", PAGE, re.MULTILINE)


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_graph_is_valid(path):
    onnx.checker.check_model(onnx.parser.parse_model(path.read_text()), full_check=True)


def test_the_table_lists_each_graph_once_with_its_tool_and_version():
    assert sorted(FOLDER / link for _, _, link, _ in ROWS) == GRAPHS
    for tool, version, link, _ in ROWS:
        assert (FOLDER / link).parent.name == tool
        assert (FOLDER / link).read_text().startswith(f"# {tool} {version}: ")


def test_the_counts_are_the_tables():
    silent = sum(row[-1] == "yes" for row in ROWS)
    assert f"{len(ROWS)} defects, counted by cause. {silent} are silent" in PAGE
