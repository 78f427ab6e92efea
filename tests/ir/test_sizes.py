"""Symbolic sizes simplify as they are built, and must still mean what plain integers do."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tilegate.ir import symbol
from tilegate.ir.sizes import bounds, evaluate, maximum, minimum
from tilegate.ir.syntax import parse_size

SYMBOLIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
PLAIN = SYMBOLIC | {"min": min, "max": max}
SYMBOLIC |= {"min": minimum, "max": maximum}

trees = st.recursive(
    st.sampled_from("abc") | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 8))
    ),
    max_leaves=8,
)
bindings = st.fixed_dictionaries({name: st.integers(0, 40) for name in "abc"})
seeded = settings(derandomize=True, database=None, max_examples=300, deadline=None)


def build(tree, operators, name):
    if isinstance(tree, tuple):
        return operators[tree[0]](*(build(part, operators, name) for part in tree[1:]))
    return name(tree) if isinstance(tree, str) else tree


@seeded
@given(trees, bindings)
def test_an_expression_has_the_value_of_the_integers_within_its_bounds_and_reads_back(tree, values):
    size, want = build(tree, SYMBOLIC, symbol), build(tree, PLAIN, values.get)
    assert evaluate(size, values) == want
    low, high = bounds(size, dict.fromkeys("abc", (0, 40)))
    assert low <= want <= high
    assert evaluate(parse_size(str(size)), values) == want


def test_equal_sizes_compare_equal_however_they_are_spelled():
    assert parse_size("(4*n + 8) // 4 - 2") == symbol("n")
    assert parse_size("n*(m + 1) - m*n - n") == 0
    assert parse_size("min(n, n + 3)") == symbol("n")
