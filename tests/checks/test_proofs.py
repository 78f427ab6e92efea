"""Claims about all sizes, held to what the simulator does at each."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tilegate
from tests.support.levels import lowered
from tests.support.plugins import blamed
from tests.support.programs import edited, graph
from tilegate.checks.proofs.prover import Prover
from tilegate.checks.proofs.solver import Answer, smallest_sizes
from tilegate.ir import symbol
from tilegate.ir.sizes import evaluate, maximum, minimum
from tilegate.pipeline import Context
from tilegate.runtimes.simulated import run_whole
from tilegate.simulator import ExecutionError
from tilegate.targets import builtin

TARGET = builtin("tiny")
TRIPS, EXTENT = "trips=((n + 7) // 8,)", ", extent=(n - 8*i,)"
READ, WRITE = "view(%a) [offset=(8*i,)", "assemble(%u) [offset=(8*i,)"
TILED = f"""
module [properties=("tiled",)]
dim n [hint=8]
func @main(%x: float32[n]) {{
  %y: float32[n] = call(%x) [callee="k"]  # from "node"
  return %y
}}
kernel @k(%a: float32[n]) {{
  for() [vars=("i",), {TRIPS}, parallel=True] {{
    %v: float32[8] = {READ}, axes=(0,), steps=(1,), shape=(8,){EXTENT}]
    %u: float32[8] = neg(%v)  # from 0
    %out: float32[n] = {WRITE}, axes=(0,), steps=(1,)]
  }}
  return %out
}}
"""


def proved(module):
    (prover := Prover(module, Context(TARGET, 1, []))).run()
    return prover


def runs_whole(module, size):
    """Tell whether a run stays in bounds and writes every element. One that is not written is NaN."""
    try:
        outputs = run_whole(module, {"x": np.ones(size, np.float32)}, TARGET).outputs
    except ExecutionError:
        return False
    return all(np.array_equal(each, np.full(size, -1)) for each in outputs.values())


@pytest.mark.parametrize(
    ("changes", "rule", "words"),
    [
        ((EXTENT, ""), "out-of-bounds", "touches [0] to [7] of a tensor of shape [1], at n=1"),
        ((TRIPS, "trips=(n // 8,)"), "output-not-fully-written", "never writes element [0] of %out"),
        ((TRIPS, "trips=(min(5000, (n + 7) // 8),)"), "output-not-fully-written", "at n=40001"),
        ((READ, "view(%a) [offset=(8*i + i // 70000,)"), "out-of-bounds", "at n=560001"),
        ((EXTENT, ", valid=(min(n - 8*i, 8 + n // 99),)"), "valid-shape-exceeds-tile", "[9] in a tile of [8], at n=99"),
    ],
)
def test_a_refuted_claim_gives_the_smallest_sizes(changes, rule, words):
    finding = proved(edited(TILED, *changes)).findings[0]
    assert finding.rule == rule
    assert words in finding.message


def test_a_fault_past_every_probe_fails_the_check():
    assert tilegate.check(edited(TILED), probes=0).report.proofs.in_words == "4 proved"
    report = tilegate.check(edited(TILED, TRIPS, "trips=(min(5000, (n + 7) // 8),)"), probes=0).report
    assert (blamed(report), report.proofs.refuted) == (("input", "output-not-fully-written"), 1)


def test_a_guard_narrows_the_sizes():
    prover = proved(edited(TILED, TRIPS, "trips=(min(5, (n + 7) // 8),)", "dim n [hint=8]", "dim n\nguard n <= 40"))
    assert prover.proofs.in_words == "4 proved"


def test_no_pass_is_blamed_for_sizes_at_which_the_graph_has_no_answer():
    module = graph("%y = slice(%x) [start=(0,), step=(1,), shape=(4,)]", "%x: float32[n]", "dim n")
    report = tilegate.check(module, [{"x": np.ones(9, np.float32)}]).report
    assert (report.verdict, report.proofs.unknown) == ("passed", 0), report.summary


def test_a_fault_only_past_ddr_is_unknown():
    prover = proved(edited(TILED, READ, "view(%a) [offset=(8*i + i // 1000000000,)"))
    assert (prover.findings, prover.proofs.unknown) == ([], 1)


def test_tiles_that_are_stored_in_another_order_raise_no_alarm():
    backwards = "8*((n + 7) // 8 - 1 - i)"
    module = edited(TILED, "8*i", backwards)
    assert runs_whole(module, 21)
    assert proved(module).findings == []


def test_a_compiled_program_is_proved_and_an_address_that_stops_growing_is_not():
    module = lowered("attention", "machine")
    proofs = proved(module).proofs
    assert (proofs.refuted, proofs.unknown) == (0, 0) and proofs.proved > 20
    capped = tuple((name, minimum(size, 1 << 24)) for name, size in module.derived)
    assert {finding.rule for finding in proved(replace(module, derived=capped)).findings} == {"overwritten-while-live"}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    trips=st.sampled_from(["(n + 7) // 8", "(n + 6) // 8", "n // 8 + 1", "min(4, (n + 7) // 8)", "(n + 8) // 9"]),
    extent=st.sampled_from(["n - 8*i", "max(0, n - 8*i)", "max(0, n - 9*i)", "max(1, n - 8*i)", "min(7, n - 8*i)"]),
    read=st.sampled_from(["8*i", "8*i + i // 3", "7*i", "8*i + n // 33"]),
    write=st.sampled_from(["8*i", "8*i - i // 4", "8*(i % 4)"]),
)
def test_the_prover_agrees_with_the_simulator_at_every_size(trips, extent, read, write):
    changes = TRIPS, f"trips=({trips},)", EXTENT, f", extent=({extent},)"
    module = edited(TILED, *changes, READ, f"view(%a) [offset=({read},)", WRITE, f"assemble(%u) [offset=({write},)")
    prover, failing = proved(module), [size for size in range(1, 41) if not runs_whole(module, size)]
    assert prover.findings or prover.proofs.unknown or not failing
    for finding in prover.findings:
        assert not runs_whole(module, int(finding.message.rpartition("n=")[2]))


@pytest.mark.parametrize("a", [-7, 0, 7])
@pytest.mark.parametrize("b", [-2, 0, 3])
def test_the_solver_divides_as_sizes_do(a, b):
    x, y, result = symbol("x") - 10, symbol("y") - 10, symbol("result") - 200
    size = 10 * (x // y) + x % y + minimum(x, y) - 2 * maximum(x, y)
    equations = x - a, y - b, result - size
    found = smallest_sizes(tuple((sign * each,) for each in equations for sign in (1, -1)), ())
    assert not isinstance(found, Answer)
    assert evaluate(result, found) == evaluate(size, found)
