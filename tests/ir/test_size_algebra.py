"""Canonical forms, values and proofs of symbolic sizes, against answers written as literals."""

from math import inf

import pytest

from tilegate.ir.sizes import at_most, bounds, ceil_div, differ, evaluate, names_in, round_up, substitute
from tilegate.ir.syntax import parse_size as size


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("1 + n + m", "m + n + 1"),
        ("3 - n", "3 - n"),
        ("0 - n - 3", "-n - 3"),
        ("n + n", "2*n"),
        ("(n + 1) * (n - 1)", "n*n - 1"),
        ("n * 2 * m", "2*m*n"),
        ("n // 1", "n"),
        ("(8*n + 7) // 8", "n"),
        ("(8*n - 1) // 8", "n - 1"),
        ("(n + 9) // 8", "((n + 1) // 8) + 1"),
        ("(8*m + n) // 8", "(n // 8) + m"),
        ("(2*n + 3) // 4", "((n + 1) // 2)"),
        ("n // -2", "((-n) // 2)"),
        ("(m*n + 2*n) // n", "m + 2"),
        ("(n*n - 1) // (n + 1)", "n - 1"),
        ("(n + 1) // n", "((n + 1) // n)"),
        ("(3*n) // (2*n)", "((3*n) // (2*n))"),
        ("(9*n + 10) % 8", "((n + 2) % 8)"),
        ("(n - 1) % 8", "((n + 7) % 8)"),
        ("m % n", "(m % n)"),
        ("min(n, n + 1)", "n"),
        ("max(n, n + 1)", "n + 1"),
        ("max(n, 0)", "n"),
        ("max(n - 1, 0)", "max(0, n - 1)"),
        ("min(n, 8)", "min(8, n)"),
        ("min(min(n, 8), min(m, 4))", "min(4, m, n)"),
        ("min(n % 8, 7)", "(n % 8)"),
    ],
)
def test_a_size_has_one_canonical_form(written, canonical):
    assert str(size(written)) == canonical


@pytest.mark.parametrize(
    ("written", "want"),
    [
        ("n + 2 - n", 2),
        ("0 * n", 0),
        ("n // 0", 0),
        ("n % 0", 0),
        ("n % 1", 0),
        ("(8*n + 11) % 8", 3),
        ("(m*n) % n", 0),
        ("min(n, 0)", 0),
        ("max(n % 4, 3)", 3),
    ],
)
def test_a_constant_size_is_a_plain_integer(written, want):
    assert type(size(written)) is int
    assert size(written) == want


@pytest.mark.parametrize(
    ("written", "values", "want"),
    [
        ("2*m*n - m + 1", {"m": 3, "n": 5}, 28),
        ("(n - 7) // 2", {"n": 0}, -4),
        ("(n - 7) % 4", {"n": 0}, 1),
        ("n // -2", {"n": 5}, -3),
        ("m // n", {"m": 7, "n": 2}, 3),
        ("m % n", {"m": 7, "n": 4}, 3),
        ("m // n", {"m": 7, "n": 0}, 0),
        ("m % n", {"m": 7, "n": 0}, 0),
        ("min(8, n - 8*i)", {"n": 20, "i": 1}, 8),
        ("min(8, n - 8*i)", {"n": 20, "i": 2}, 4),
        ("max(0, n - 3)", {"n": 1}, 0),
    ],
)
def test_a_size_has_the_written_value(written, values, want):
    assert evaluate(size(written), values) == want
    assert substitute(size(written), values) == want


def test_substituting_simplifies_again():
    assert str(substitute(size("(n + 7) // 8 + m"), {"n": size("8*k")})) == "k + m"


def test_names_are_found_inside_functions_and_tuples():
    assert names_in((3, (size("min(8, n - 8*i)"),), size("m // 2"))) == {"i", "m", "n"}


@pytest.mark.parametrize(("count", "tiles", "padded"), [(0, 0, 0), (1, 1, 8), (8, 1, 8), (9, 2, 16)])
def test_rounding_up_leaves_a_multiple_alone(count, tiles, padded):
    assert (ceil_div(count, 8), round_up(count, 8)) == (tiles, padded)


@pytest.mark.parametrize(
    ("written", "ranges", "want"),
    [
        ("5", {}, (5, 5)),
        ("n + 2", {}, (2, inf)),
        ("3 - n", {}, (-inf, 3)),
        ("m - n", {}, (-inf, inf)),
        ("m*n", {"m": (0, 0)}, (0, 0)),
        ("m*n", {"m": (2, 3), "n": (4, 5)}, (8, 15)),
        ("20 - 8*i", {"i": (0, 2)}, (4, 20)),
        ("min(8, 20 - 8*i)", {"i": (0, 2)}, (4, 8)),
        ("max(8, 20 - 8*i)", {"i": (0, 2)}, (8, 20)),
        ("n // 4", {"n": (5, 17)}, (1, 4)),
        ("n // 4", {}, (0, inf)),
        ("n // m", {"n": (5, 17)}, (0, 17)),
        ("n // (m - 1)", {"n": (5, 17)}, (-inf, inf)),
        ("n % 8", {}, (0, 7)),
        ("n % 8", {"n": (0, 3)}, (0, 3)),
        ("(n - 5) % m", {"n": (0, 6), "m": (1, 9)}, (0, 8)),
    ],
)
def test_bounds_include_both_ends(written, ranges, want):
    assert bounds(size(written), ranges) == want


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("n", "n"),
        ("0", "n"),
        ("n", "2*n + m"),
        ("n % 8", "7"),
        ("min(m, n)", "n"),
        ("n", "max(m, n)"),
        ("max(m, n)", "m + n"),
        ("min(m, n)", "max(m, n)"),
        ("8*i + min(8, n - 8*i)", "n"),
    ],
)
def test_at_most_proves_what_always_holds(small, large):
    assert at_most(size(small), size(large))


@pytest.mark.parametrize(
    ("small", "large", "counterexample"),
    [
        ("n + 1", "n", {"n": 0}),
        ("1", "n", {"n": 0}),
        ("n", "m", {"n": 1, "m": 0}),
        ("n", "m*n", {"n": 1, "m": 0}),
        ("n % 8", "6", {"n": 7}),
        ("n", "min(m, n)", {"n": 1, "m": 0}),
        ("max(m, n)", "n", {"n": 0, "m": 1}),
        ("0", "min(8, n - 8*i)", {"n": 0, "i": 1}),
    ],
)
def test_at_most_proves_nothing_that_can_fail(small, large, counterexample):
    assert evaluate(size(small), counterexample) > evaluate(size(large), counterexample)
    assert not at_most(size(small), size(large))


def test_at_most_uses_the_ranges_that_it_is_given():
    assert at_most(size("8*i + 8"), 24, {"i": (0, 2)})
    assert not at_most(size("8*i + 8"), 23, {"i": (0, 2)})


@pytest.mark.parametrize(
    ("a", "b", "proved"),
    [("3", "4", True), ("n + 1", "n", True), ("0", "n + 1", True), ("n", "n", False), ("n", "2*n", False)],
)
def test_sizes_differ_only_if_they_can_never_be_equal(a, b, proved):
    assert differ(size(a), size(b)) is proved


def test_a_symbolic_size_is_neither_true_nor_false():
    with pytest.raises(TypeError, match="symbolic"):
        bool(size("n"))
