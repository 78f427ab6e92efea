"""Runs a function in a child process, which may hang or crash without taking its parent along."""

import gc
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.context import ForkContext, ForkServerContext
from multiprocessing.process import BaseProcess

from tilegate.util.processes import describe_exit

EXIT_SECONDS = 1  # how long a child that has closed its pipe is given to exit, so that its status is known


class NoAnswer(Exception):
    """The child ended without an answer. The message says how."""


class OutOfTime(NoAnswer):
    """The child had not answered by its time limit."""


@dataclass(frozen=True)
class Child:
    """A running child, and the pipe that it writes to."""

    process: BaseProcess
    pipe: Connection
    lock: threading.Lock

    def messages(self, seconds: float, tick: Callable[[], None], every: float) -> Iterator[bytes]:
        """Yield what the child sends, for as long as the caller asks. Raises `NoAnswer` if it dies or is out of time.

        `tick` is called after each message, and at least `every` seconds. It may raise to have the child stopped.
        """
        deadline = time.monotonic() + seconds
        while True:
            if self.pipe.poll(min(every, seconds)):
                yield self.receive()
            tick()
            if time.monotonic() > deadline and not self.pipe.poll():
                raise OutOfTime(f"ran past its time limit of {seconds:g} s")

    def receive(self) -> bytes:
        """Wait for the child's next message. Raises `NoAnswer` if it dies."""
        try:
            return self.pipe.recv_bytes()
        except (EOFError, OSError):
            with self.lock:
                self.process.join(EXIT_SECONDS)
                status = self.process.exitcode
            how = "stopped reporting" if status is None else describe_exit(status)
            raise NoAnswer(f"its process {how}") from None


class Launcher:
    """A starter of children. To stop one, it sends SIGTERM and waits `grace_seconds`, if any, and then kills it."""

    def __init__(self, context: ForkContext | ForkServerContext, grace_seconds: float = 0) -> None:
        self.context, self.grace_seconds = context, grace_seconds
        self._lock = threading.Lock()  # starting a process polls all the others, which races with reaping one

    @contextmanager
    def start(self, main: Callable[[Connection], None]) -> Iterator[Child]:
        """Call `main` in a new child, with a pipe to send on. However the block ends, the child is gone."""
        pipe, childs_end = self.context.Pipe(duplex=False)
        process = self.context.Process(target=_in_child, args=(main, childs_end))
        with pipe:
            with childs_end, self._lock:
                process.start()
            try:
                yield Child(process, pipe, self._lock)
            finally:
                self._stop(process)

    def _stop(self, process: BaseProcess) -> None:
        with self._lock:
            if self.grace_seconds:
                process.terminate()
                process.join(self.grace_seconds)
            process.kill()
            process.join()
            process.close()


def _in_child(main: Callable[[Connection], None], pipe: Connection) -> None:
    gc.freeze()  # or the first full collection would walk, and so copy, all that was imported before the fork
    main(pipe)


def die_with_parent(grace_seconds: float = 0) -> None:
    """Make this child stop itself, as its launcher would have stopped it, once its parent is dead."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        parent.join()
        if grace_seconds:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(grace_seconds)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
