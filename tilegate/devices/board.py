"""A board that shell commands reach: over ssh, adb, or whatever else its owner uses."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from tilegate.devices.compiled import CompiledDriver
from tilegate.devices.driver import Bench, Identity

MIN_BUILD_SECONDS = 900  # a board's time limit is there to catch the board hanging, not the compiler


class Commands(BaseModel):
    """The commands that drive a board.

    Each runs in the folder of the generated sources. In all of them, `{here}` is the device file's folder.
    """

    model_config = ConfigDict(extra="forbid", strict=True)

    build: str = Field(description="Makes `program`.")
    copy_: str | None = Field(None, alias="copy", description="Brings `{files}` to the board.")
    run: str = Field(pattern=r"\{arguments\}", description="Runs `program {arguments}`, and passes its output on.")
    reset: str | None = Field(None, description="Brings the board back, and returns once it is up.")
    identify: str | None = Field(None, description="Prints what the board is.")
    toolchain: str | None = Field(None, description="Prints what builds for it.")


class Board(CompiledDriver):
    """The driver of a board that is described by its commands."""

    def __init__(self, commands: Commands, seconds: float, here: Path) -> None:
        self.commands, self.seconds, self.here = commands, seconds, here

    def identify(self, bench: Bench) -> Identity:
        device = self._ask(bench, "identify", self.commands.identify) or self.description or self.name
        return Identity(device, self._ask(bench, "toolchain", self.commands.toolchain) or self.commands.build)

    def build(self, bench: Bench) -> None:
        bench.run("build", self._filled(self.commands.build), max(self.seconds, MIN_BUILD_SECONDS))
        self._copy(bench, ["program", "weights.bin"])

    def execute(self, bench: Bench, files: Sequence[str], stdout: Path) -> None:
        self._copy(bench, files)
        bench.run("run", self._filled(self.commands.run, arguments=["weights.bin", *files]), self.seconds, stdout)

    def reset(self, bench: Bench) -> None:
        if self.commands.reset:
            bench.run("reset", self._filled(self.commands.reset), self.seconds)

    def _copy(self, bench: Bench, files: Sequence[str]) -> None:
        if self.commands.copy_:
            bench.run("copy", self._filled(self.commands.copy_, files=files), self.seconds)

    def _ask(self, bench: Bench, step: str, command: str | None) -> str:
        return bench.run(step, self._filled(command), self.seconds).strip().partition("\n")[0] if command else ""

    def _filled(self, command: str, **words: Sequence[str]) -> str:
        """Fill a command's placeholders.

        Other braces are the shell's. The words are fixed file names: nothing from a graph gets here.
        """
        for name, values in {**words, "here": [str(self.here)]}.items():
            command = command.replace(f"{{{name}}}", shlex.join(values))
        return command
