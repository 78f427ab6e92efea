"""Instruments that any pipeline can use."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tilegate.ir import Function, Module, to_text
from tilegate.pipeline.manager import Context, Instrument, Pass, StandIn


def snapshot_name(phase: str, pass_name: str) -> str:
    """Name one side of a pass: `AfterGenerateMoves` for `("after", "generate-moves")`."""
    words = "".join(letter if letter.isalnum() else " " for letter in f"{phase} {pass_name}")
    return "".join(word.capitalize() for word in words.split())


class Timing(Instrument):
    """Seconds by pass and by analysis. List it last, so that it times no other instrument."""

    def __init__(self) -> None:
        self.passes: defaultdict[str, float] = defaultdict(float)
        self.analyses: defaultdict[str, float] = defaultdict(float)
        self.latest = 0.0
        self._starts: list[float] = []

    def before_pass(self, step: Pass, module: Module, context: Context) -> None:
        self._starts.append(time.perf_counter())

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        self.latest = time.perf_counter() - self._starts.pop()
        self.passes[step.name] += self.latest

    def pass_raised(self, step: Pass, module: Module, error: Exception, context: Context) -> None:
        self.after_pass(step, module, module, context)

    @contextmanager
    def measuring(self, name: str) -> Iterator[None]:
        """Time the block as a pass that runs outside any pipeline."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.latest = time.perf_counter() - start
            self.passes[name] += self.latest

    def before_analysis(self, name: str, function: Function, context: Context) -> None:
        self._starts.append(time.perf_counter())

    def after_analysis(self, name: str, function: Function, result: object, context: Context) -> None:
        self.analyses[name] += time.perf_counter() - self._starts.pop()


class Snapshots(Instrument):
    """Writes the text form around the passes named, or "all", as `07-AfterFuse.txt` and so on."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        before: Collection[str] = (),
        after: Collection[str] = (),
        on_change: bool = False,
    ) -> None:
        self.folder, self.on_change = Path(folder), on_change
        self.wanted = {"before": before, "after": after if before or after else ("all",)}
        self.count = 0

    def after_pass(self, step: Pass, before: Module, after: Module, context: Context) -> None:
        if not self.on_change or before.digest != after.digest:
            self._write("before", step, before)
            self._write("after", step, after)
        self.count += 1

    def pass_raised(self, step: Pass, module: Module, error: Exception, context: Context) -> None:
        self._write("before", step, module)

    def _write(self, phase: str, step: Pass, module: Module) -> None:
        if module.functions and {"all", step.name} & set(self.wanted[phase]):
            self.folder.mkdir(parents=True, exist_ok=True)
            path = self.folder / f"{self.count:02}-{snapshot_name(phase, step.name)}.txt"
            path.write_text(module.text() if isinstance(module, StandIn) else to_text(module), encoding="utf-8")


class PassLimit(Instrument):
    """Lets the first `limit` passes run and skips the rest, for bisecting."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0

    def before_pipeline(self, module: Module, context: Context) -> None:
        self.count = 0

    def should_run(self, step: Pass, module: Module, context: Context) -> bool:
        return self.count < self.limit

    def before_pass(self, step: Pass, module: Module, context: Context) -> None:
        self.count += 1
