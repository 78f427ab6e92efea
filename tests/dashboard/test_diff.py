import html
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tilegate.report.html.diff import Row, diff
from tilegate.report.html.drawing.heat import heat_map
from tilegate.report.html.drawing.neighbours import neighbours
from tilegate.report.html.highlighting import highlighted
from tilegate.report.html.listing import Line, lines_of, split_functions
from tilegate.report.model import Mismatch

CODE = st.sampled_from(["%a = f()", "%a = g()", "%b = f(%a)", "%c = h(%b)", "set()", "wait()", "}"])
LINES = st.lists(st.builds(Line, CODE, st.none(), st.just("")), max_size=12)
MARKUP = st.lists(st.sampled_from(["<mark>", "</mark>", "<b>", "%x", '"', "f(", ")", " = ", "&amp;", " "])).map("".join)
FUNCTION = """func @main(%x: float32[4], %"a b": float32[4]) {
  %p: float32[4] in UB at(32*(i % 2)) = neg(%x)  #0 from "first  #7"
  set() [id=0]  #1
  %q: float32[4] = add(%p, %"a b")  #2
  %r: float32[4] = exp(%q)  #3
  %unrelated: float32[4] = abs(%x)  #4
}
"""


@settings(max_examples=60, deadline=None)
@given(LINES, LINES)
def test_a_diff_holds_both_sides_in_order(before, after):
    rows = diff(before, after)
    assert [row.line for row in rows if row.kind != "added"] == before
    assert [row.line for row in rows if row.kind != "removed"] == after


def test_renumbering_is_no_change_and_an_edit_is_marked_by_its_words():
    before = lines_of("%a = f()  #0\n%b: t[0] = g(%a) [axes=(0, 1)]  #1\n%c = h(%b)  #2\n")
    after = lines_of("%b: t[0] at(0) = g(%a) [axes=(0, 1)]  #0\n%c = h(%b)  #1\n")
    rows = diff(before, after)
    assert [row.kind for row in rows] == ["removed", "removed", "added", "same"]
    assert re.findall("<mark>(.*?)</mark>", highlighted(rows[2])) == ["at(0)"]


@settings(max_examples=60, deadline=None)
@given(MARKUP, MARKUP)
def test_highlighting_leaves_the_text_as_it_was(code, other):
    marked = highlighted(Row("added", Line(code, None, ""), Line(other, None, "")))
    assert html.unescape(re.sub("</?(mark|var|b)>", "", marked)) == code


def test_functions_are_found_by_names_of_any_kind():
    assert list(split_functions(f'dim n\n\n{FUNCTION}\nkernel @"k(\\"1"() {{\n}}\n')) == ["", "main", 'k("1']


def test_an_ops_neighbours_are_by_flow_and_a_flags_by_order():
    lines = lines_of(FUNCTION)
    drawing = neighbours(lines, 2, None)
    assert [node.label for node in drawing.nodes] == ["%x", "neg#0", "%a b", "add#2", "exp#3"]
    assert len(drawing.edges) == 4 and drawing.nodes[1].type == "float32[4] in UB"
    assert [node.label for node in neighbours(lines, 1, None).nodes] == ["neg#0", "set#1", "add#2", "exp#3"]


def test_a_heat_map_places_the_worst_element_in_its_cell():
    values = {"tensor": "y", "input_set": 0, "count": 1, "size": 600, "got": "1", "want": "0"}
    found = heat_map(Mismatch(**values, shape=[2, 3, 100], index=[1, 0, 49], heat=[[0, 0], [0.01, 0]]))
    assert found.worst == (0, 1) and [cell.words for cell in found.cells] == ["[3:6, 0:50] 1%"]


def test_the_end_of_a_long_line_and_the_neighbours_that_do_not_fit_are_kept():
    operands = ", ".join(f"%v{k}" for k in range(200))
    makers = "".join(f"  %v{k} = neg(%x)  #{k}\n" for k in range(200))
    lines = lines_of(f"func @main(%x) {{\n{makers}  %y = concat({operands}, <b>)  #200\n}}\n")
    assert neighbours(lines, 200, None).left_out == [f"neg#{k}" for k in range(3, 200)]
    assert highlighted(diff([], lines)[-2]).endswith("%v199, &lt;b&gt;)</details>")
