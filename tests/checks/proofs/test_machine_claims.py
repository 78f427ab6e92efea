"""Claims about all sizes of a machine program: its tiers, its cores and its arena."""

import re

import pytest

from tests.support.programs import edited, graph
from tests.support.proofs import GRAPHS, compiled_text, faults_at, settled
from tilegate.api import compile_graph
from tilegate.checks.proofs.claims import Topic
from tilegate.ir import parse_text, to_text

TILE = "float32[8] valid[min(8, n - 8*i)] in UB"
BOX = "[offset=(8*i,), axes=(0,), steps=(1,)"
KERNEL = f"""
kernel @k(%a: float32[n] in DDR) [cores=2] {{
  for() [vars=("i",), trips=((n + 7) // 8,), parallel=True, spread=True] {{
    %t: {TILE} at(0) = copy_in(%a) {BOX}, shape=(8,), valid=(min(8, n - 8*i),), pipe="MTE2"]
    fence()
    %u: {TILE} at(256) = neg(%t) [pipe="V"]  # from 0
    fence()
    %out: float32[n] valid[n] in DDR = copy_out(%u) {BOX}, pipe="MTE3"]
    fence()
  }}
  return %out
}}
"""
SECOND = "512*((n + 127) // 128)"
MACHINE = f"""
module [properties=("synchronized",)]
dim n
size second = {SECOND}
func @main(%x: float32[n]) {{
  %m: float32[n] in DDR at(0) = call(%x) [callee="k"]  # from "one"
  barrier()
  %y: float32[n] in DDR at(second) = call(%m) [callee="k"]  # from "two"
  return %y
}}
{KERNEL}"""
LOOP = """
%seed = neg(%x)
%y = loop(%seed) [var="t", trips=3] (%carried: float32[n, 256]) {
  %s = reduce(%carried) [combine="add", axes=(0,)]
  %next = sub(%seed, %s)
  yield %next
}
return %y
"""


@pytest.mark.parametrize("name", GRAPHS)
def test_every_kind_of_claim_of_a_compiled_program_is_proved(name):
    verdict = settled(parse_text(compiled_text(name)))

    assert verdict.is_proved
    assert verdict.topics >= set(Topic) - {Topic.ARENA}


def test_the_program_that_is_damaged_below_is_proved():
    assert settled(edited(MACHINE)).is_proved


@pytest.mark.parametrize(
    ("changes", "rule", "n"),
    [
        ((SECOND, f"min(1024, {SECOND})"), "overwritten-while-live", 257),
        ((SECOND, f"{SECOND} + 4*(n // 300)"), "misaligned-address", 300),
        (("at(256)", "at(256 + 1024*i)"), "over-capacity", 65),
        (("(%u) [offset=(8*i,)", "(%u) [offset=(8*i - i // 5,)"), "core-race", 41),
    ],
)
def test_a_fault_is_found_at_the_smallest_size_at_which_a_run_shows_it(changes, rule, n):
    module = edited(MACHINE, *changes)

    assert (rule, n) in settled(module).shown
    assert faults_at(module, n)
    assert not faults_at(module, n - 1)


def test_a_lost_barrier_is_found_at_a_size_with_work_for_two_cores():
    module = parse_text(re.sub(r" *barrier\(\).*\n", "", compiled_text("chain"), count=1))

    [(rule, n), *_] = settled(module).shown

    assert rule == "core-race"
    assert "core-race" in faults_at(module, n)


def test_a_tensor_that_a_loop_reads_on_every_trip_stays_live_through_its_body():
    text = to_text(compile_graph(graph(LOOP, "%x: float32[n, 256]", "dim n"), target="tiny"))
    seed, later = (re.search(rf"%{name}: [^=]* (at\(.*?\)) = call", text) for name in ("seed", "next"))
    module = parse_text(text[: later.start(1)] + seed[1] + text[later.end(1) :])

    assert settled(parse_text(text)).is_proved
    assert "overwritten-while-live" in dict(settled(module).shown)
