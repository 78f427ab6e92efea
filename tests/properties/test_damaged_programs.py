"""The prover is held to the simulator on damaged programs. DAMAGED_PROGRAMS=1000 takes the long run."""

import os
import random
from functools import cache

import pytest

from tests.support.damage import damaged
from tests.support.proofs import GRAPHS, compiled_text, context, faults_at, settled
from tilegate.checks.registry import errors
from tilegate.checks.verifier import Verifier
from tilegate.ir import parse_text

SEEDS = range(int(os.environ.get("DAMAGED_PROGRAMS", 40)))
SIZES = range(41)


@cache
def program(seed):
    """The seed's damaged program. Those that a rule refuses never reach the prover, and are drawn again."""
    draws = random.Random(seed)
    while True:
        module = parse_text(damaged(compiled_text(draws.choice(list(GRAPHS))), draws))
        if not errors(Verifier(context()).findings(module)):
            return module


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_proved_runs_at_every_size_and_what_is_refuted_fails_at_its_own(seed):
    verdict = settled(program(seed))

    if verdict.is_proved:
        assert [n for n in SIZES if faults_at(program(seed), n)] == []
    for _, n in verdict.shown:
        assert faults_at(program(seed), n)


def test_the_damage_is_sometimes_harmless_and_sometimes_shows_only_past_the_smallest_sizes():
    verdicts = [settled(program(seed)) for seed in range(16)]

    assert any(each.is_proved for each in verdicts)
    assert any(each.shown and min(n for _, n in each.shown) > 4 for each in verdicts)
