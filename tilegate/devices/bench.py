"""Where a driver works: a scratch folder, a log, and commands that cannot outlast their time."""

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

MAX_OUTPUT = 16_000  # bytes kept of what one command prints
MAX_LOG = 64_000

Command = str | Sequence[str]  # a string is for the shell, and comes only from the operator's own files


class Broken(Exception):
    """The device gave no answer: it hung, crashed, or could not be reached or built for."""


class Exited(Broken):
    def __init__(self, step: str, status: int, output: str) -> None:
        how = f"ended with status {status}" if status > 0 else f"was killed by signal {-status}"
        last = output.strip().rpartition("\n")[2][:300]
        super().__init__(f"Its {step} command {how}{f': {last}' if last else ''}")
        self.status, self.output = status, output


@dataclass(frozen=True)
class Bench:
    folder: Path
    lines: list[str] = field(default_factory=list)

    @property
    def log(self) -> str:
        return _shortened("\n".join(self.lines), MAX_LOG)

    def note(self, line: str) -> None:
        self.lines.append(line)

    def fresh(self) -> "Bench":
        """An empty folder, and the same log."""
        return Bench(Path(tempfile.mkdtemp(dir=self.folder)), self.lines)

    def run(self, step: str, command: Command, seconds: float, stdout: Path | None = None) -> str:
        """Run a command in the folder, and give what it printed. Raises `Broken` unless it ends in time, with 0."""
        self.note(f"$ {command if isinstance(command, str) else shlex.join(command)}")
        with ExitStack() as stack:
            printed = stack.enter_context(tempfile.TemporaryFile())
            results = stack.enter_context(stdout.open("wb")) if stdout else printed
            try:
                status = self._wait(command, seconds, results, printed)
            except OSError as problem:
                raise Broken(f"Its {step} command cannot start: {problem.strerror}: {problem.filename}") from None
            output = _ends(printed)
        self.lines.extend(output.splitlines())
        if status is None:
            raise Broken(f"It hung: its {step} command had not ended after {seconds:g} s")
        if status:
            raise Exited(step, status, output)
        return output

    def _wait(self, command: Command, seconds: float, stdout: IO[bytes], stderr: IO[bytes]) -> int | None:
        # The command has no use for the service's token, and what it prints goes into reports.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILEGATE_")}
        process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@contextmanager
def open_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="tilegate-device-", ignore_cleanup_errors=True) as folder:
        yield Bench(Path(folder))


def _ends(file: IO[bytes]) -> str:
    """The start and the end of a file, however much a runaway command wrote to it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    content = file.read(MAX_OUTPUT)
    if size > MAX_OUTPUT:
        file.seek(-MAX_OUTPUT // 2, os.SEEK_END)
        content = content[: MAX_OUTPUT // 2] + b"\n...\n" + file.read()
    return content.decode(errors="replace").replace("\0", "\ufffd")


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"
