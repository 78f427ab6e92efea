"""The sandbox from the inside. The child has no database: all that it has to say goes down one pipe, as JSON."""

import math
import resource
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from multiprocessing.connection import Connection

from tilegate.report import PassReport, Progress, Report
from tilegate.report.encoding import as_json
from tilegate.util.children import die_with_parent

CAPS_MEMORY = sys.platform == "linux"  # elsewhere `RLIMIT_DATA` leaves out mapped memory, which large arrays are in

Work = Callable[[Progress], Report]


@dataclass(frozen=True)
class Caps:
    """The time and the memory that one job may use."""

    seconds: float
    memory_bytes: int


class Message(bytes, Enum):
    """The first byte of a message."""

    STARTED = b"S"
    FINISHED = b"F"
    REPORT = b"R"
    OUT_OF_MEMORY = b"M"


@dataclass(frozen=True)
class PipedProgress:
    """A `Progress` that tells the worker."""

    pipe: Connection

    def started(self, name: str) -> None:
        self.pipe.send_bytes(Message.STARTED + name.encode())

    def finished(self, row: PassReport) -> None:
        self.pipe.send_bytes(Message.FINISHED + as_json(row).encode())


def main(work: Work, caps: Caps, pipe: Connection) -> None:
    _live_and_die_with_parent(caps)
    if CAPS_MEMORY:
        _limit_memory(caps.memory_bytes)
    try:
        answer = Message.REPORT + as_json(work(PipedProgress(pipe))).encode()
    except MemoryError:
        answer = Message.OUT_OF_MEMORY  # sent after this block, once the traceback has let go of the arrays
    pipe.send_bytes(answer)


def _live_and_die_with_parent(caps: Caps) -> None:
    # Ctrl-C reaches the whole process group. Dying of it would count against the job; the worker releases it instead.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    die_with_parent()
    # That needs the interpreter's lock. The kernel ends an orphan whose native code never lets go of it.
    signal.alarm(math.ceil(caps.seconds) + 30)


def _limit_memory(limit: int) -> None:
    # Unlike RLIMIT_AS, this leaves out weights that are mapped read-only, and address space that is only reserved.
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling != resource.RLIM_INFINITY:
        limit = min(limit, ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
