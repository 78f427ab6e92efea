"""The sizes at which a graph has an answer, against sets written by hand."""

import pytest

from tests.support.programs import graph
from tilegate.api import compile_graph
from tilegate.ir.sizes import evaluate
from tilegate.ops.domains import needs_of, needs_of_every_run

SIZES = range(10)


def answered(needs):
    return [n for n in SIZES if all(evaluate(need, {"n": n}) >= 0 for need in needs)]


def typed(body, params="%x: float32[n]"):
    return compile_graph(graph(body, params, "dim n"), until="normalize")


@pytest.mark.parametrize(
    ("body", "params", "sizes"),
    [
        ("%y = neg(%x)", "%x: float32[n]", range(10)),
        ("%y = slice(%x) [start=(0,), step=(1,), shape=(4,)]", "%x: float32[n]", range(4, 10)),
        ("%y = slice(%x) [start=(1,), step=(2,), shape=(3,)]", "%x: float32[n]", range(6, 10)),
        ("%y = slice(%x) [start=(n - 1,), step=(-1,), shape=(2,)]", "%x: float32[n]", range(2, 10)),
        ("%y = slice(%x) [start=(n - 1,), step=(-1,), shape=(n,)]", "%x: float32[n]", range(10)),
        ("%y = slice(%x) [start=(0,), step=(1,), shape=(n,)]", "%x: float32[6], %z: float32[n]", range(7)),
        ("%y = slice(%x) [start=(3,), step=(1,), shape=(n - 3,)]", "%x: float32[n]", range(3, 10)),
        ("%y = gather(%x, %i) [axis=0]", "%x: float32[n], %i: int64[2]", range(1, 10)),
        ("%y = gather(%x, %i) [axis=0]", "%x: float32[n], %i: int64[n]", range(10)),
    ],
)
def test_a_graph_has_an_answer_at_just_these_sizes(body, params, sizes):
    module = typed(body, params)

    assert answered(needs_of(module.main)) == answered(needs_of_every_run(module)) == list(sizes)


def test_what_only_a_loop_needs_is_not_needed_by_every_run():
    module = typed("""
        %y = loop(%x) [var="t", trips=n] (%carried: float32[n]) {
          %first = slice(%carried) [start=(0,), step=(1,), shape=(1,)]
          %next = sub(%carried, %first)
          yield %next
        }
        return %y""")

    assert answered(needs_of(module.main)) == list(range(1, 10))
    assert answered(needs_of_every_run(module)) == list(SIZES)
