"""Passes that are programs, in any language. Each reads one file and writes another."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tilegate import ir
from tilegate.adapters.external import OnnxPass, adopted
from tilegate.checks.pass_faults import PASS_GARBAGE, PASS_RAISED, PASS_TIME, PassFault
from tilegate.errors import Rejected
from tilegate.options import Precision
from tilegate.pipeline import Context, Pass
from tilegate.util.processes import describe_exit, last_line, run_command

INPUT, OUTPUT = "{input}", "{output}"
MAX_LOG = 8000  # bytes, from the end


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    run: list[str] = Field(min_length=1)  # no shell reads it
    format: Literal["json", "onnx"] = "json"
    seconds: float = Field(300, gt=0, le=1e6)
    folder: Path = Path()  # where it runs; a relative one counts from the pipeline file
    exact: bool = False
    precision: Precision | None = None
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
            return OnnxCommand(name, self, self.precision)
        return JsonCommand(name, self, self.exact, self.requires, self.provides, self.precision)

    def execute(self, source: Path, destination: Path) -> str:
        """Run the command, and return what it wrote to standard error. Raises `PassFault`.

        Where `run` names no file, the graph goes through a standard stream.
        """
        words = [word.replace(INPUT, str(source)).replace(OUTPUT, str(destination)) for word in self.run]
        piped_in, piped_out = (not any(mark in word for word in self.run) for mark in (INPUT, OUTPUT))
        stdin, stdout = source if piped_in else None, destination if piped_out else None
        try:
            outcome = run_command(words, self.folder, self.seconds, stdin=stdin, stdout=stdout, tail=MAX_LOG)
        except OSError as problem:
            raise PassFault(PASS_RAISED, f"The command cannot start: {problem.strerror}.") from None
        log = outcome.output
        if outcome.status is None:
            raise PassFault(PASS_TIME, f"The command had not ended after {self.seconds:g} s.", log)
        if outcome.status:
            saying = f", saying: {last}" if (last := last_line(log)) else "."
            raise PassFault(PASS_RAISED, f"The command {describe_exit(outcome.status)}{saying}", log)
        if not destination.is_file():
            raise PassFault(PASS_GARBAGE, "The command ended well, but wrote no output.", log)
        return log


@dataclass
class JsonCommand(Pass):
    """An external command, on tilegate's JSON form."""

    name: str
    command: Command
    exact: bool = False
    requires: tuple[str, ...] = ()
    provides: str | None = None
    precision: Precision | None = None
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
    precision: Precision | None = None

    def rewrite(self, source: Path, destination: Path) -> str:
        return self.command.execute(source, destination)
