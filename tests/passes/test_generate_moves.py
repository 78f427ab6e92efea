"""A kernel that meets the rules before `generate-moves` is lowered soundly, or rejected with a reason."""

import numpy as np
import pytest

import tilegate
from tilegate.ir import parse_text

X = np.arange(160, dtype=np.float32).reshape(20, 8)
ROWS = "offset=(8*i, 0), axes=(0, 1), steps=(1, 1)"
WHOLE = "offset=(0, 0), axes=(0, 1), steps=(1, 1)"
PART = "shape=(8, 8), extent=(20 - 8*i, 8)"


def tile(name, tier, op):
    return f"%{name}: float32[8, 8] in {tier} = {op}"


def rows(name, tier, source="a"):
    return tile(name, tier, f"view(%{source}) [{ROWS}, {PART}]")


def again(name, tier, source):
    return tile(name, tier, f"view(%{source}) [{WHOLE}, {PART}]")


def store(name, box=ROWS):
    return f"%out: float32[20, 8] in DDR = assemble(%{name}) [{box}]"


def twice(start, *body, tier="UB"):
    """A loop of two trips, which carries %p from `start` to %q, and gives %r."""
    head = tile("r", tier, f'for(%{start}) [vars=("j",), trips=(2,)] (%p: float32[8, 8] in {tier}) {{')
    return "\n".join([head, *body, "yield %q", "}"])


def by_rows(*lines):
    return "\n".join(['for() [vars=("i",), trips=(3,), parallel=True] {', *lines, "}"])


def checked(body, target="default", length=20):
    text = f"""module [properties=("assigned",)]
    {"dim n" if length == "n" else ""}
    func @main(%x: float32[20, 8]) {{
      %y: float32[20, 8] = call(%x) [callee="k"]
      return %y
    }}
    kernel @k(%a: float32[20, 8] in DDR) {{
      {body}
      return %out
    }}"""
    return tilegate.check(parse_text(text.replace("[20, 8]", f"[{length}, 8]")), {"x": X}, target=target)


DOUBLE = tile("q", "UB", "add(%p, %p)")
LOWERED = {
    "a view in DDR is stored": (by_rows(rows("v", "DDR"), store("v")), X),
    "a parameter is stored": (store("a", WHOLE), X),
    "a view of a view is stored": (by_rows(rows("v", "DDR"), again("w", "DDR", "v"), store("w")), X),
    "a reshaped parameter is stored": (
        f"%s: float32[20, 8] in DDR = reshape(%a) [shape=(20, 8)]\n{store('s', WHOLE)}",
        X,
    ),
    "a view and an assemble change tier": (by_rows(rows("v", "UB"), tile("n", "UB", "neg(%v)"), store("n")), -X),
    "a view that changes tier is converted": (by_rows(rows("v", "UB"), tile("w", "DDR", "convert(%v)"), store("w")), X),
    "views take two copies to the cube, whose result is stored": (
        by_rows(
            rows("left", "L0A"),
            tile("right", "L0B", f"view(%a) [{WHOLE}, shape=(8, 8)]"),
            tile("m", "L0C", "matmul(%left, %right) [batch=0, contract=1]"),
            store("m"),
        ),
        X @ X[:8],
    ),
    "a tile is reshaped": (
        "\n".join(
            [
                "%t: float32[20, 8] in UB = convert(%a)",
                "%f: float32[160] in UB = reshape(%t) [shape=(160,)]",
                "%n: float32[160] in UB = neg(%f)",
                "%b: float32[20, 8] in UB = reshape(%n) [shape=(20, 8)]",
                store("b", WHOLE),
            ]
        ),
        -X,
    ),
    "a view goes back to DDR": (by_rows(rows("v", "UB"), again("w", "DDR", "v"), store("w")), X),
    "a view of a tile is stored": (by_rows(rows("v", "UB"), again("w", "UB", "v"), store("w")), X),
    "a view of a tile is converted and stored": (
        by_rows(rows("v", "UB"), again("w", "UB", "v"), tile("d", "DDR", "convert(%w)"), store("d")),
        X,
    ),
    "a tile in DDR is viewed": (
        by_rows(rows("v", "UB"), tile("d", "DDR", "convert(%v)"), again("w", "DDR", "d"), store("w")),
        X,
    ),
    "a view is both stored and converted": (
        by_rows(rows("v", "DDR"), tile("t", "UB", "convert(%v)"), tile("n", "UB", "neg(%t)"), store("v")),
        X,
    ),
    "a loop starts from a view that changes tier": (by_rows(rows("v", "UB"), twice("v", DOUBLE), store("r")), 4 * X),
    "a loop carries a tile in DDR": (
        by_rows(
            rows("v", "UB"),
            tile("d", "DDR", "convert(%v)"),
            twice(
                "d",
                tile("t", "UB", "convert(%p)"),
                tile("u", "UB", "add(%t, %t)"),
                tile("q", "DDR", "convert(%u)"),
                tier="DDR",
            ),
            store("r"),
        ),
        4 * X,
    ),
}
REJECTED = {
    "no way to move %v from L1 to DDR": by_rows(rows("v", "L1"), store("v")),
    "no way to move %v from L0A to UB": by_rows(rows("v", "L0A"), again("w", "UB", "v"), store("w")),
    "has no such path": by_rows(rows("v", "UB"), tile("w", "UB", "copy(%v)"), store("w")),
    "reads UB, not DDR": by_rows(rows("v", "UB"), tile("w", "L1", f"copy_in(%v) [{WHOLE}, {PART}]"), store("v")),
    "%v in place: it is not a tile": by_rows(rows("v", "DDR"), twice("v", rows("q", "DDR"), tier="DDR"), store("r")),
    "%w in place: it is not a tile": by_rows(rows("v", "UB"), again("w", "UB", "v"), twice("w", DOUBLE), store("r")),
    "it yields %q, which is not a tile": by_rows(rows("v", "UB"), twice("v", again("q", "UB", "p")), store("r")),
    "still read once the loop has overwritten it": by_rows(
        rows("v", "UB"), tile("d", "DDR", "convert(%v)"), twice("v", DOUBLE), store("d")
    ),
    "%p is still read once %q has": by_rows(rows("v", "UB"), twice("v", DOUBLE, store("p"))),
}


@pytest.mark.parametrize("target", ["default", "ascend-910b"])
@pytest.mark.parametrize("case", LOWERED)
def test_a_move_is_lowered(case, target):
    body, want = LOWERED[case]
    result = checked(body, target)
    assert result.report.verdict == "passed", result.report.summary
    np.testing.assert_array_equal(result.outputs[0]["y"], want)


@pytest.mark.parametrize("reason", REJECTED)
def test_a_move_that_the_machine_cannot_make_is_rejected(reason):
    report = checked(REJECTED[reason]).report
    assert report.verdict == "rejected"
    assert reason in report.summary


def test_a_tensor_of_symbolic_shape_cannot_go_through_the_chip_whole():
    report = checked(store("a", WHOLE), length="n").report
    assert report.verdict == "rejected"
    assert "symbolic shape [n, 8]" in report.summary
