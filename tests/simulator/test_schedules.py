"""The hazard analysis, against a search of every schedule of small random programs."""

import random
from collections import Counter

from tests.support.machine import Ran, kernel, program

PIPES = ("MTE2", "V", "MTE3")
SYNC_RULES = {"pipe-race", "deadlock", "flag-set-twice", "flag-never-consumed"}
FATAL = {"deadlock", "flag-set-twice"}


def random_steps(rng):
    """Works ("work", pipe, read, written) on overlapping addresses, and a flag or a fence for most dependences."""
    steps = [("work", "V", 0, 64)]
    for _ in range(rng.randint(2, 4)):
        work = ("work", rng.choice(PIPES), rng.randrange(0, 192, 32), rng.randrange(0, 192, 32))
        for source in PIPES:
            if any(step[:2] == ("work", source) and conflict(step, work) for step in steps) and rng.random() < 0.9:
                flag = source, work[1], rng.randrange(3)
                steps += [("fence",)] if rng.random() < 0.1 else [("set", *flag), ("wait", *flag)]
        steps.append(work)
    if rng.random() < 0.3:  # anything, anywhere
        steps.insert(rng.randrange(len(steps)), steps.pop(rng.randrange(len(steps))))
    return steps


def conflict(a, b):
    pairs = (a[3], b[3]), (a[2], b[3]), (a[3], b[2])
    return a[1] != b[1] and any(abs(x - y) < 64 for x, y in pairs)


def pipe_of(step):
    return step[2] if step[0] == "wait" else step[1]


def search(steps):
    """Run the machine itself, with binary flags, down every interleaving. Nothing here pairs a wait with a set."""
    found, seen, stack = set(), set(), [(frozenset(), frozenset())]
    while stack:
        if (state := stack.pop()) in seen:
            continue
        seen.add(state)
        done, raised = state
        left = [k for k in range(len(steps)) if k not in done]
        enabled = [k for k in left if can_run(steps, k, [steps[j] for j in left if j < k], raised)]
        if not enabled and (left or raised):
            found.add("deadlock" if left else "flag-never-consumed")
        for k in enabled:
            kind, flag = steps[k][0], steps[k][1:]
            if kind == "work" and any(j < k and steps[j][0] == "work" and conflict(steps[j], steps[k]) for j in left):
                found.add("pipe-race")
            if kind == "set" and flag in raised:
                found.add("flag-set-twice")
            else:
                stack.append((done | {k}, raised ^ {flag} if kind in ("set", "wait") else raised))
    return found


def can_run(steps, k, pending, raised):
    step = steps[k]
    if step[0] == "fence":
        return not pending
    held = any(other[0] == "fence" or pipe_of(other) == pipe_of(step) for other in pending)
    return not held and (step[0] != "wait" or step[1:] in raised)


def analyse(steps):
    lines = []
    for k, step in enumerate(steps):
        if step[0] == "work":
            lines.append(f'%r{k}: float32[16] in UB at({step[2]}) = buffer() [dtype="float32", shape=(16,)]')
            lines.append(f'%w{k}: float32[16] in UB at({step[3]}) = neg(%r{k}) [pipe="{step[1]}"]')
        else:
            lines.append("fence()" if step[0] == "fence" else " ".join(map(str, step)))
    return set(Ran(program(kernel(*lines).replace("return %y", "return %x"))).rules) & SYNC_RULES


def with_removals(steps):
    yield steps
    for k in (k for k, step in enumerate(steps) if step[0] == "set"):
        yield steps[:k] + steps[k + 1 :]
        if steps[k + 1 : k + 2] == [("wait", *steps[k][1:])]:
            yield steps[:k] + steps[k + 2 :]


def test_the_analysis_agrees_with_every_schedule():
    rng, outcomes = random.Random(0), Counter()
    for steps in (each for _ in range(200) for each in with_removals(random_steps(rng))):
        truth, said = search(steps), analyse(steps)
        # What follows a lost set or a hang is not defined, so there the two need only agree that it comes to one.
        if fatal := truth & FATAL:
            assert said & FATAL, steps
            assert fatal == FATAL or "deadlock" in said or fatal <= said, steps
        else:
            assert said == truth, steps
        outcomes.update(truth or ["sound"])
    assert all(outcomes[outcome] >= 10 for outcome in (*SYNC_RULES - {"flag-never-consumed"}, "sound")), outcomes
