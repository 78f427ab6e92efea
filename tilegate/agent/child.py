"""Keeps a driver in a process of its own, so that the agent outlives a vendor's library that hangs or crashes."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")

GRACE_SECONDS = 5


class NoAnswer(Exception):
    pass


def in_a_child(work: Callable[[], T], seconds: float, tick: Callable[[], None] = lambda: None, every: float = 1) -> T:
    """What `work` returns. `tick` is called at intervals meanwhile, and may raise to have the work stopped."""
    context = multiprocessing.get_context("fork")  # the driver may come from a plugin that only this process loaded
    answers, sender = context.Pipe(duplex=False)
    child = context.Process(target=_main, args=(work, sender))
    child.start()
    sender.close()
    deadline = time.monotonic() + seconds
    try:
        while not answers.poll(min(every, seconds)):
            if time.monotonic() > deadline:
                raise NoAnswer(f"It hung: its driver had not answered after {seconds:g} s.")
            tick()
        answer: T = answers.recv()
        return answer
    except EOFError:
        child.join(GRACE_SECONDS)
        raise NoAnswer(f"Its driver crashed, with status {child.exitcode}.") from None
    finally:
        answers.close()
        child.terminate()
        child.join(GRACE_SECONDS)
        child.kill()
        child.join()


def _main(work: Callable[[], object], sender: Connection) -> None:
    # Unwinding ends the driver's commands and removes its files. Ctrl-C is for the agent to act on.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_end_with_the_agent, daemon=True).start()
    sender.send(work())


def _end_with_the_agent() -> None:
    """Or a killed agent's run would still be on the board when its successor starts the next."""
    agent = multiprocessing.parent_process()
    assert agent is not None
    agent.join()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)
