"""Runs commands: under a time limit, without the service's secrets, and never for longer than this process lives."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# How the names of variables begin that configure the service or its servers, and so may hold a token or a password.
# What a command prints goes into reports. This is no list of what is allowed, because a board's tools (ssh, adb, a
# vendor's compiler and its licence) read variables that nobody here can foresee.
SECRET_PREFIXES = ("TILEGATE_", "AWS_", "BOTO_", "PG", "POSTGRES_", "DATABASE_URL", "CELERY_", "REDIS")

# Is told a process group, and kills it once its input closes, which happens however this process dies.
_WATCHDOG = ("/bin/sh", "-c", 'read group && { read _; kill -KILL "-$group"; }')

CommandLine = str | Sequence[str]  # a string is for the shell, so it must come from the operator's own files


@dataclass(frozen=True)
class Outcome:
    """How a command ended, and what it printed."""

    status: int | None  # None if it was killed at its time limit; negative for any other signal
    output: str


def run_command(
    command: CommandLine,
    folder: Path,
    seconds: float,
    *,
    stdin: Path | None = None,
    stdout: Path | None = None,
    head: int = 0,
    tail: int = 8000,
    spare_background: bool = False,
) -> Outcome:
    """Run a command in a process group of its own. Raises `OSError` if it cannot start.

    The output is the first `head` and the last `tail` bytes of all that it printed, apart from what went to `stdout`.
    Whatever it started is killed as it ends. With `spare_background`, that happens only if it is cut short.
    """
    with ExitStack() as stack:
        printed = stack.enter_context(tempfile.TemporaryFile())
        watchdog = stack.enter_context(_watchdog())
        process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=folder,
            env=scrubbed_environment(),
            stdin=stack.enter_context(stdin.open("rb")) if stdin else subprocess.DEVNULL,
            stdout=stack.enter_context(stdout.open("wb")) if stdout else printed,
            stderr=printed,
            start_new_session=True,  # with no terminal, ssh fails where it would have waited for a password
        )
        status = None
        try:
            watchdog.write(b"%d\n" % process.pid)
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(seconds)
        finally:
            if status is None or not spare_background:
                with suppress(ProcessLookupError, PermissionError):  # none is left, or only another user's
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return Outcome(status, _ends(printed, head, tail))


def scrubbed_environment() -> dict[str, str]:
    """Copy this process's environment, leaving out the service's secrets."""
    return {name: value for name, value in os.environ.items() if not name.startswith(SECRET_PREFIXES)}


def describe_exit(status: int) -> str:
    """Say how a process ended, in words that follow its name: "exited with status 1"."""
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def last_line(output: str) -> str:
    """Pick the line of a command's output that is likeliest to say why it failed."""
    return output.strip().rpartition("\n")[2][:300]


@contextmanager
def _watchdog() -> Iterator[IO[bytes]]:
    """Start a watchdog, give its input, and dismiss it when the block ends."""
    with subprocess.Popen(_WATCHDOG, bufsize=0, stdin=subprocess.PIPE, env={}, start_new_session=True) as watchdog:
        assert watchdog.stdin is not None
        try:
            yield watchdog.stdin
        finally:
            watchdog.kill()


def _ends(file: IO[bytes], head: int, tail: int) -> str:
    """Read the start and the end of a file, however much a runaway command wrote to it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    content = file.read(head)
    if size > head + tail:
        file.seek(size - tail)
        if content:
            content += b"\n...\n"
    content += file.read(tail)
    return content.decode(errors="replace").replace("\0", "\ufffd")
