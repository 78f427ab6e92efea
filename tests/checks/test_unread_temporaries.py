"""A temporary that nothing reads is exempt from the bound on valid shapes, from the rules through to the C."""

import numpy as np
import pytest

import tilegate
from tests.support.programs import errors
from tilegate.codegen import write_sources
from tilegate.ir import parse_text
from tilegate.targets import builtin

X = np.arange(320, dtype=np.float32).reshape(40, 8)
TILE = "float32[8, 8] valid[8, 8] in UB"
BOX = "offset=(8*i, 0), axes=(0, 1), steps=(1, 1)"
TOP = "offset=(0, 0)"
SPARES = {
    "fill": 'UB at(0) = fill() [dtype="float32", shape=(8, 8), value=7.0, pipe="V"]',
    "neg": 'UB at(0) = neg(%t) [pipe="V"]',
    "copy_in": f'UB at(0) = copy_in(%a) [{TOP}, axes=(0, 1), steps=(1, 1), shape=(8, 8), valid=(n, 8), pipe="MTE2"]',
    "copy": f'L1 at(0) = copy(%t) [{TOP}, axes=(0, 1), steps=(0, 1), shape=(8, 8), valid=(n, 8), pipe="MTE3"]',
}


def program(spare, rows="9", reader=""):
    """%spare claims more rows than its tile has, and the live %t lies right after that tile."""
    return parse_text(f"""module [properties=("synchronized",)]
    dim n
    guard n <= 40
    func @main(%x: float32[40, 8], %sized: float32[n]) {{
      %y: float32[40, 8] in DDR at(0) = call(%x) [callee="k"]
      return %y
    }}
    kernel @k(%a: float32[40, 8] in DDR) {{
      for() [vars=("i",), trips=(5,), parallel=True] {{
        %t: {TILE} at(256) = copy_in(%a) [{BOX}, shape=(8, 8), valid=(8, 8), pipe="MTE2"]
        fence()
        %spare: float32[8, 8] valid[{rows}, 8] in {spare.replace("(n, 8)", f"({rows}, 8)")}
        fence()
        {reader}
        %out: float32[40, 8] valid[40, 8] in DDR = copy_out(%t) [{BOX}, pipe="MTE3"]
        fence()
      }}
      return %out
    }}""")


def checked(module):
    return tilegate.check(module, {"x": X, "sized": np.zeros(9, np.float32)}, target="tiny")


@pytest.mark.parametrize("rows", ["9", "n"])
@pytest.mark.parametrize("kind", SPARES)
def test_it_passes_and_leaves_its_neighbour_alone(kind, rows):
    result = checked(program(SPARES[kind], rows))
    assert result.report.verdict == "passed", result.report.summary
    np.testing.assert_array_equal(result.outputs[0]["y"], X)


@pytest.mark.parametrize(
    ("kind", "rows", "rule"),
    [
        ("fill", "9", "valid-shape-within-tile"),
        ("fill", "n", "valid-shape-holds"),
        ("copy_in", "n", "valid-shape-exceeds-tile"),
    ],
)
def test_a_reader_ends_the_exemption(kind, rows, rule):
    reader = f'%reader: {TILE} at(512) = neg(%spare) [pipe="V"]'
    assert rule in [each.rule for each in errors(checked(program(SPARES[kind], rows, reader)).report)]


def test_it_may_still_not_lie_on_a_live_tile():
    assert checked(program(SPARES["fill"].replace("at(0)", "at(256)"))).report.verdict == "failed"


def test_the_c_does_not_write_it(tmp_path):
    write_sources(program(SPARES["fill"]), builtin("tiny"), tmp_path)
    assert "tg_fill" not in (tmp_path / "kernels.c").read_text()
