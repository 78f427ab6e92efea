"""What a run of the fuzzer draws, and what it checks that with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from tilegate import api
from tilegate.driver.config import Config
from tilegate.driver.registry import PipelineLike
from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays
from tilegate.fuzz.graphs import Limits
from tilegate.fuzz.recorders import load_recorder, trace_of
from tilegate.report import Progress, Report
from tilegate.targets import Target


@dataclass(frozen=True)
class Subject:
    """What is under test: the arguments of a check. Each process loads for itself what they name."""

    target: str = "default"
    plugins: tuple[Path, ...] = ()
    pipeline: PipelineLike | None = None
    devices: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    recorder: Path | None = None  # a script that writes another compiler's trace, in place of our pipeline
    chip: Target | None = None  # what `target` names, where that name must not be taken for a path

    @property
    def arguments(self) -> dict[str, Any]:
        named = {"plugins": self.plugins, "pipeline": self.pipeline, "devices": self.devices}
        return {"target": self.chip or self.target, **named, **self.options}

    def require_usable(self) -> None:
        """Load all that it names. Raises `Rejected`."""
        config = Config.of(self.chip or self.target, self.options, self.plugins, self.pipeline)
        for device in self.devices:
            config.registry.device(device)
        if self.recorder and self.pipeline:
            raise Rejected("A recorder runs its own compiler's passes, so it takes no pipeline.")
        if self.recorder:
            load_recorder(self.recorder)

    def check(self, model: onnx.ModelProto, inputs: Arrays, progress: Progress) -> Report:
        if self.recorder:
            arguments = {name: value for name, value in self.arguments.items() if name != "pipeline"}
            return trace_of(self.recorder, model, inputs, progress, **arguments)
        return api.check(model, [inputs], progress=progress, **self.arguments).report


@dataclass(frozen=True)
class Plan:
    subjects: tuple[Subject, ...] = (Subject(),)  # which take the graphs in turn
    seed: int = 0
    limits: Limits = field(default_factory=Limits)
    models: tuple[Path, ...] = ()  # to cut and mutate, in place of growing graphs from nothing
    hang_seconds: float = 20
    reduce_seconds: float = 20

    @property
    def identity(self) -> str:
        """What a run must share with the one that it resumes."""
        limits = [sorted(names or ()) for names in (self.limits.ops, self.limits.dtypes)]
        return repr((self.subjects, self.seed, limits, self.models))
