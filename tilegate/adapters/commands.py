"""Passes that are programs, in any language. Each reads one file and writes another."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, ConfigDict, Field

from tilegate import ir
from tilegate.adapters.external import OnnxPass, adopted
from tilegate.checks.recorder import PASS_GARBAGE, PASS_RAISED, PASS_TIME, PassFault
from tilegate.errors import Rejected
from tilegate.pipeline import Context, Pass

INPUT, OUTPUT = "{input}", "{output}"
MAX_LOG = 8000  # bytes, from the end
# Ends its process group once its input closes, which happens however this process dies.
_WATCHDOG = ("/bin/sh", "-c", "read _; kill -KILL 0")


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    run: list[str] = Field(min_length=1)  # no shell reads it
    format: Literal["json", "onnx"] = "json"
    seconds: float = Field(300, gt=0, le=1e6)
    folder: Path = Path()  # where it runs; a relative one counts from the pipeline file
    exact: bool = False
    requires: tuple[str, ...] = ("normalized",)
    provides: str | None = None

    def as_pass(self, name: str) -> Pass:
        program = self.run[0]
        if any("\0" in word for word in self.run):
            raise Rejected(f"The command of the pass {name} holds a NUL character.")
        if not self.folder.is_dir():
            raise Rejected(f"The pass {name} is to run in {self.folder}, and there is no such folder.")
        if not shutil.which(self.folder / program if os.sep in program else program):
            raise Rejected(f"The pass {name} runs {program!r}, which is not a program that can be found and run.")
        if self.format == "onnx":
            return OnnxCommand(name, self)
        return JsonCommand(name, self, self.exact, self.requires, self.provides)

    def execute(self, source: Path, destination: Path) -> str:
        """What it wrote to standard error. Where `run` names no file, the graph goes through a standard stream."""
        words = [word.replace(INPUT, str(source)).replace(OUTPUT, str(destination)) for word in self.run]
        piped_in, piped_out = (not any(mark in word for word in self.run) for mark in (INPUT, OUTPUT))
        with ExitStack() as stack:
            stderr = stack.enter_context(tempfile.TemporaryFile())
            stdin = stack.enter_context(source.open("rb")) if piped_in else subprocess.DEVNULL
            stdout = stack.enter_context(destination.open("wb")) if piped_out else stderr
            status = self._status(words, stdin, stdout, stderr)
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - MAX_LOG))
            log = stderr.read().decode(errors="replace")
        last = log.strip().rpartition("\n")[2][:300]
        if status is None:
            raise PassFault(PASS_TIME, f"The command had not ended after {self.seconds:g} s.", log)
        if status:
            how = f"exited with status {status}" if status > 0 else f"was killed: {signal.strsignal(-status)}"
            raise PassFault(PASS_RAISED, f"The command {how}{f', saying: {last}' if last else '.'}", log)
        if not destination.is_file():
            raise PassFault(PASS_GARBAGE, "The command ended well, but wrote no output.", log)
        return log

    def _status(self, words: list[str], stdin: IO[bytes] | int, stdout: IO[bytes], stderr: IO[bytes]) -> int | None:
        # What it prints goes into reports, so it is not shown the service's secrets.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("TILEGATE_", "AWS_"))}
        with _process_group() as group:
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            try:
                process = subprocess.Popen(words, cwd=self.folder, env=environment, process_group=group, **streams)  # type: ignore[call-overload]
            except OSError as problem:
                raise PassFault(PASS_RAISED, f"The command cannot start: {problem.strerror}.") from None
            with suppress(subprocess.TimeoutExpired):
                return int(process.wait(self.seconds))
            process.kill()
            process.wait()
        return None


@contextmanager
def _process_group() -> Iterator[int]:
    """Whatever joins it, and all that those start, is gone when the block ends."""
    with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0) as watchdog:
        yield watchdog.pid


@dataclass
class JsonCommand(Pass):
    """An external command, on tilegate's JSON form."""

    name: str
    command: Command
    exact: bool = False
    requires: tuple[str, ...] = ()
    provides: str | None = None
    foreign = True

    def run(self, module: ir.Module, context: Context) -> ir.Module:
        with tempfile.TemporaryDirectory(prefix="tilegate-pass-") as folder:
            source, destination = Path(folder, "input.json"), Path(folder, "output.json")
            ir.save(module, source)
            log = self.command.execute(source, destination)
            try:
                return adopted(ir.load(destination), module)
            except ir.Malformed as problem:
                raise PassFault(PASS_GARBAGE, f"The command's output is not a graph: {problem}.", log) from None


@dataclass
class OnnxCommand(OnnxPass):
    """An external command, on ONNX."""

    name: str
    command: Command

    def rewrite(self, source: Path, destination: Path) -> str:
        return self.command.execute(source, destination)
