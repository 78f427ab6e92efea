"""Everything that a check is done with, apart from the graph and its inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from pydantic import ValidationError

from tilegate.adapters.external import OnnxPass
from tilegate.driver.registry import PipelineLike, PluginLike, Registry
from tilegate.errors import Rejected
from tilegate.options import CheckOptions
from tilegate.pipeline import Pass, PassSequence
from tilegate.plugins.pipelines import PipelineFile
from tilegate.targets import Target
from tilegate.util.validation import describe

TargetLike = Target | str | PathLike[str]


@dataclass(frozen=True)
class Config:
    target: Target
    options: CheckOptions
    registry: Registry
    pipeline: PipelineFile
    passes: Pass

    @classmethod
    def of(
        cls,
        target: TargetLike,
        options: Mapping[str, Any],
        plugins: Iterable[PluginLike] = (),
        pipeline: PipelineLike | None = None,
        passes: Pass | None = None,
    ) -> "Config":
        if passes is not None and pipeline is not None:
            raise Rejected("Give `passes` or `pipeline`, not both.")
        checked, registry = options_of(options), Registry.load(plugins)
        file = registry.pipeline_file(pipeline)
        return cls(registry.target(target), checked, registry, file, passes or registry.pipeline(file))

    @property
    def onnx_passes(self) -> list[OnnxPass]:
        """Those that come before `import`."""
        return [step for step in self.passes.leaves() if isinstance(step, OnnxPass)]

    @property
    def ir_passes(self) -> Pass:
        later = tuple(step for step in self.passes.leaves() if not isinstance(step, OnnxPass))
        return PassSequence(self.passes.name, later) if self.onnx_passes else self.passes


def options_of(options: Mapping[str, Any]) -> CheckOptions:
    try:
        return CheckOptions.model_validate({key: value for key, value in options.items() if value is not None})
    except ValidationError as problem:
        raise Rejected(f"An option is wrong at {describe(problem, limit=1)}.") from None
