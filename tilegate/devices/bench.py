"""Where a driver works: a scratch folder, a log, and commands that cannot outlast their time."""

import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tilegate.util.processes import CommandLine, describe_exit, last_line, run_command

MAX_OUTPUT = 16_000  # bytes kept of what one command prints
MAX_LOG = 64_000
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Broken(Exception):
    """The device gave no answer: it hung, crashed, or could not be reached or built for."""


class Exited(Broken):
    """A command that ended with a status other than 0."""

    def __init__(self, step: str, status: int, output: str) -> None:
        saying = f": {last}" if (last := last_line(output)) else ""
        super().__init__(f"Its {step} command {describe_exit(status)}{saying}")
        self.status, self.output = status, output


@dataclass(frozen=True)
class Bench:
    """A driver's scratch folder and log."""

    folder: Path
    lines: list[str] = field(default_factory=list)

    @property
    def log(self) -> str:
        return _shortened("\n".join(self.lines), MAX_LOG)

    def note(self, line: str) -> None:
        self.lines.append(line)

    def fresh(self) -> "Bench":
        """Make a bench with an empty folder and the same log."""
        return Bench(Path(tempfile.mkdtemp(dir=self.folder)), self.lines)

    def run(self, step: str, command: CommandLine, seconds: float, stdout: Path | None = None) -> str:
        """Run a command in the folder, and give what it printed. Raises `Broken` unless it ends in time, with 0."""
        self.note(f"$ {command if isinstance(command, str) else shlex.join(command)}")
        kept = MAX_OUTPUT // 2
        try:
            # What a command leaves running, such as a tunnel or an emulator, may be how the next one reaches the board.
            outcome = run_command(
                command, self.folder, seconds, stdout=stdout, head=kept, tail=kept, spare_background=True
            )
        except OSError as problem:
            raise Broken(f"Its {step} command cannot start: {problem.strerror}: {problem.filename}") from None
        self.lines.extend(_COLOURS.sub("", outcome.output).splitlines())
        if outcome.status is None:
            raise Broken(f"It hung: its {step} command had not ended after {seconds:g} s")
        if outcome.status:
            raise Exited(step, outcome.status, outcome.output)
        return outcome.output


@contextmanager
def open_bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="tilegate-device-", ignore_cleanup_errors=True) as folder:
        yield Bench(Path(folder))


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n...\n{text[-limit // 2 :]}"
