"""The argument for any trip count, held to plain unrolling."""

import math
import random
import re
from functools import cache

import pytest

from tests.support.proofs import TARGET, context, settled
from tilegate.checks.proofs.flags import prove_flags
from tilegate.checks.registry import errors
from tilegate.checks.sanitizers import races_in
from tilegate.ir import parse_text

TILE = "float32[8] valid[8] in UB"
BOX = "offset=(8*i,), axes=(0,), steps=(1,)"
LOOP = 'for() [vars=("i",), trips=(n,), parallel=True] {'
SEEDS = range(100)
TRIPS = range(15)  # more than twice the longest period that is drawn


def flag(kind, source, destination, number):
    return f'{kind}() [source="{source}", destination="{destination}", id={number}]'


def pipeline(in_slot="i % 2", in_flag="i % 2", out_slot="i % 2", out_flag="i % 2", inputs=2, outputs=2):
    """The lines of a loop that loads, negates and stores, with `inputs` and `outputs` buffers free at its start."""
    free = [("V", "MTE2", each) for each in range(inputs)] + [("MTE3", "V", each) for each in range(outputs)]
    return [
        *(flag("set", *each) for each in free),
        LOOP,
        flag("wait", "V", "MTE2", in_flag),
        f'%t: {TILE} at(32*({in_slot})) = copy_in(%a) [{BOX}, shape=(8,), valid=(8,), pipe="MTE2"]',
        flag("set", "MTE2", "V", in_flag),
        flag("wait", "MTE2", "V", in_flag),
        flag("wait", "MTE3", "V", out_flag),
        f'%u: {TILE} at(1024 + 32*({out_slot})) = neg(%t) [pipe="V"]',
        flag("set", "V", "MTE2", in_flag),
        flag("set", "V", "MTE3", out_flag),
        flag("wait", "V", "MTE3", out_flag),
        f'%out: float32[8*n] valid[8*n] in DDR = copy_out(%u) [{BOX}, pipe="MTE3"]',
        flag("set", "MTE3", "V", out_flag),
        "}",
        *(flag("wait", *each) for each in free),
    ]


def module_of(lines):
    body = "\n".join(lines)
    return parse_text(f"""
        module [properties=("synchronized",)]
        dim n
        func @main(%x: float32[8*n]) {{
          %y: float32[8*n] in DDR at(0) = call(%x) [callee="k"]
          return %y
        }}
        kernel @k(%a: float32[8*n] in DDR) {{
          {body}
          return %out
        }}""")


@cache
def drawn(seed):
    """A pipeline whose addresses and flags may rotate out of step, and in which a flag may be moved or lost."""
    draws = random.Random(seed)
    inputs, outputs = draws.randint(1, 3), draws.randint(1, 3)
    rotations = [f"i % {period}" for period in (inputs, inputs, outputs, outputs)]
    if draws.random() < 0.6:
        rotations[draws.randrange(4)] = draws.choice(["0", "i % 2", "i % 3", "(i // 2) % 2", "min(i, 2)", "i % 6"])
    lines = pipeline(*rotations, inputs, outputs)
    if draws.random() < 0.5:
        line = lines.pop(draws.choice([at for at, line in enumerate(lines) if line.startswith(("set", "wait"))]))
        place = draws.randrange(len(lines) + 1)
        is_in_the_loop = LOOP in lines[:place] and "}" in lines[place:]
        line = line if is_in_the_loop else re.sub(r"\bi\b", "0", line)
        lines.insert(place, draws.choice([line, line, "fence()"]))
    return module_of(lines)


def failing_trips(module):
    [call] = module.main.body.ops
    return [n for n in TRIPS if errors(races_in(module, [(call, {"n": n})], context()))]


@cache
def sound_seeds():
    return {seed for seed in SEEDS if not failing_trips(drawn(seed))}


def is_proved(module, merges, fewest=0):
    return prove_flags(module.functions["k"], TARGET, lambda loop: (fewest, math.inf), merges)


@pytest.mark.parametrize("merges", [True, False])
def test_no_unrolling_of_a_proved_kernel_has_a_hazard_and_nearly_all_without_one_are_proved(merges):
    proved = {seed for seed in SEEDS if is_proved(drawn(seed), merges)}

    assert proved <= sound_seeds()
    assert len(proved) >= 0.9 * len(sound_seeds()) > len(SEEDS) / 5
    assert len(sound_seeds()) < len(SEEDS) / 2


def test_a_kernel_that_is_right_only_if_its_loop_runs_fails_with_no_trips():
    lines = pipeline()
    before = f'%before: {TILE} at(2048) = fill() [dtype="float32", value=0.0, shape=(8,), pipe="V"]'
    lines.insert(lines.index(LOOP), before)
    box = BOX.replace("8*i", "0")
    module = module_of([*lines, f'%after: {TILE} at(2048) = copy_in(%a) [{box}, shape=(8,), valid=(8,), pipe="MTE2"]'])

    assert failing_trips(module) == [0]
    assert not is_proved(module, merges=False)
    assert is_proved(module, merges=False, fewest=1)


def test_a_race_that_takes_five_trips_is_shown_at_five():
    module = module_of(pipeline(in_slot="min(i, 3) % 2"))

    assert settled(module).shown == [("pipe-race", 5)]
    assert failing_trips(module)[0] == 5
