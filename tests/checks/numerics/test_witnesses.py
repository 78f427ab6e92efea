"""Who is believed when implementations differ, and what each is asked."""

from contextlib import contextmanager

import numpy as np
import pytest

import tilegate
from tests.support.plugins import blamed
from tests.support.rewrite_pairs import Rewrite
from tilegate.driver import compilation
from tilegate.runtimes import NoAnswer, Runtime

NEGATION = Rewrite("", "", "(float[1] x) => (float[1] y) { y = Neg(x) }")
QUANTISED = Rewrite(
    "",
    "",
    """(float[4] x) => (float[4] y) {
        third = Div(x, 3.0)
        q = QuantizeLinear(third, 1.0, zero)
        y = DequantizeLinear(q, 1.0, zero)
    }""",
    constants={"zero": np.int8(0)},
)


class Scripted(Runtime):
    def __init__(self, name, answer):
        self.name, self.answer = name, answer

    @contextmanager
    def load(self, inner=()):
        if self.answer is None:
            raise NoAnswer("it cannot")
        yield lambda inputs: self.answer


def findings(monkeypatch, graph, x, *answers):
    witnesses = [Scripted(f"witness {number}", answer) for number, answer in enumerate(answers)]
    monkeypatch.setattr(compilation, "witnesses_of", lambda source: witnesses)
    report = tilegate.check(graph.before(), [{"x": np.float32(x)}], probes=0).report
    return {(finding.rule, finding.severity) for finding in report.passes[0].findings}


@pytest.mark.parametrize(
    ("answers", "found"),
    [
        ([-1, 5], set()),
        ([None, -1], set()),
        ([5, -1], {("witnesses-agree", "warning")}),
        ([5, 5], {("outputs-match-witness", "error")}),
        ([5, None], {("outputs-match-witness", "error")}),
    ],
)
def test_a_second_witness_is_asked_before_the_import_is_blamed(answers, found, monkeypatch):
    answers = [None if each is None else {"y": np.float32([each])} for each in answers]
    assert findings(monkeypatch, NEGATION, [1], *answers) == found


@pytest.mark.parametrize(
    ("first", "steps", "scale", "found"),
    [
        (7.5, 3, 1, ("roundings-agree", "warning")),
        (7.4, 3, 1, ("outputs-match-witness", "error")),
        (7.5, 4, 1, ("outputs-match-witness", "error")),
        (7.5, 3, 1.01, ("outputs-match-witness", "error")),
    ],
    ids=["a flip at a tie", "a flip far from one", "two steps", "a flip that hides a wrong scale"],
)
def test_only_a_flip_at_a_tie_excuses_a_quantised_graph(first, steps, scale, found, monkeypatch):
    theirs = np.int8([steps, 0, 0, 1])
    answer = {"q": theirs, "y": theirs * np.float32(scale)}
    assert findings(monkeypatch, QUANTISED, [first, 0, 0, 3], answer) == {found}


def test_a_set_that_overrides_a_default_is_run_with_its_own_value():
    diff = "(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    graph = Rewrite("", "", diff, constants={"w": np.float32([1, 2])}).before()
    x = np.float32([10, 20])
    result = tilegate.check(graph, [{"x": x}, {"x": x, "w": np.float32([5, 5])}])
    assert blamed(result.report) is None
    assert [each["y"].tolist() for each in result.outputs] == [[11, 22], [15, 25]]


def test_a_loop_whose_last_state_is_also_stacked_raises_no_alarm():
    numbers = np.random.default_rng(0)
    weights = {name: numbers.standard_normal((1, 640, 160), np.float32) / 8 for name in ("w", "r")}
    diff = """(float[4, 1, 160] x) => (float[4, 1, 1, 160] y, float[1, 1, 160] last) {
        y, last = LSTM<hidden_size = 160>(x, w, r)
    }"""
    report = tilegate.check(Rewrite("", "", diff, constants=weights).before(), target="tiny", probes=0).report
    assert report.verdict == "passed", report.summary


def test_each_trip_of_a_loop_draws_afresh():
    diff = """(float[4] x) => (float[3, 4] y) {
        y = Loop<body = trip (int64 i, bool going) => (bool again, float[4] row) {
            again = Identity(going)
            row = RandomNormalLike(x)
        }>(three, yes)
    }"""
    model = Rewrite("", "", diff, constants={"three": np.int64(3), "yes": True})
    result = tilegate.check(model.before(), probes=0)
    assert blamed(result.report) is None
    assert len(np.unique(result.outputs[0]["y"])) == 12
