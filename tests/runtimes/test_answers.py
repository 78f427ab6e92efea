"""A witness that crashes ends nothing but its own answer."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tilegate.runtimes import NoAnswer, Runtime, Unimplemented
from tilegate.runtimes.answers import answers_of


class Fragile(Runtime):
    name, may_crash = "fragile", True

    @contextmanager
    def load(self, inner=()):
        def run(inputs):
            if inputs["x"] == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if inputs["x"] == "refuse":
                raise Unimplemented("it cannot")
            return {"y": inputs["x"], "process": os.getpid()}

        yield run


def test_the_sets_around_a_crash_are_answered():
    first, crashed, refused, last = answers_of(Fragile(), [{"x": x} for x in (1, "crash", "refuse", 2)])
    assert (first["y"], last["y"], type(refused)) == (1, 2, Unimplemented)
    assert isinstance(crashed, NoAnswer) and "signal 9" in str(crashed)


def test_nothing_is_forked_beside_another_thread():
    with ThreadPoolExecutor(1) as pool:
        [answer] = pool.submit(answers_of, Fragile(), [{"x": 1}]).result()
    assert answer["process"] == os.getpid()
