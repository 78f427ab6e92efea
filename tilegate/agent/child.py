"""Keeps a driver in a process of its own, so that the agent outlives a vendor's library that hangs or crashes."""

import multiprocessing
import pickle
import signal
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import TypeVar

from tilegate.util.children import Launcher, NoAnswer, OutOfTime, die_with_parent

T = TypeVar("T")

GRACE_SECONDS = 5


def in_a_child(work: Callable[[], T], seconds: float, tick: Callable[[], None] = lambda: None, every: float = 1) -> T:
    """Call `work` in a child, and return its result. `tick` is called meanwhile, and may raise to stop the work."""
    context = multiprocessing.get_context("fork")  # the driver may come from a plugin that only this process loaded
    try:
        with Launcher(context, GRACE_SECONDS).start(partial(_main, work)) as child:
            answer: T = pickle.loads(next(child.messages(seconds, tick, every)))
            return answer
    except OutOfTime:
        raise NoAnswer(f"It hung: its driver had not answered after {seconds:g} s.") from None
    except NoAnswer as death:
        raise NoAnswer(f"Its driver crashed: {death}.") from None


def _main(work: Callable[[], object], pipe: Connection) -> None:
    # Unwinding ends the driver's commands and removes its files. Ctrl-C is for the agent to act on.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGINT, lambda *_: None)
    die_with_parent(GRACE_SECONDS)  # or a killed agent's run would still be on the board when its successor starts
    pipe.send_bytes(pickle.dumps(work()))
