"""What a device is held to: the model's outputs for one input set, and their noise at the device's precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from tilegate.checks.numerics.comparison import Comparison, compare, describe, relative_bound
from tilegate.checks.numerics.dataflow import Dataflow, Evaluation
from tilegate.checks.numerics.differential import OutputNoise
from tilegate.checks.numerics.noise import is_all_noise
from tilegate.checks.numerics.policy import Tolerance, ceiling
from tilegate.checks.numerics.runner import StepRunner
from tilegate.devices.driver import Answer
from tilegate.devices.order import Order, Sample
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.options import Precision


@dataclass(frozen=True)
class Declared:
    """The precision that a device declares."""

    floats: Precision | None = None  # the coarsest type that it may compute floats in
    int8: bool = False  # each tensor that it quantises may be one step away

    @classmethod
    def of(cls, precision: Sequence[Precision]) -> Self:
        tolerance = Tolerance()
        for each in (each for each in precision if each != "int8"):
            tolerance = tolerance.allowing(each)
        return cls(tolerance.precision, "int8" in precision)

    def __bool__(self) -> bool:
        return self.floats is not None or self.int8


@dataclass(frozen=True)
class Difference:
    sample: Sample
    output: str
    comparison: Comparison

    def __str__(self) -> str:
        mismatch = self.comparison.mismatch(self.output, self.sample.index)
        return f"{self.output} of input set {self.sample.index} is unlike the model's: {describe(mismatch)}"


@dataclass
class Model:
    """What a module makes of one sample. Its noise is measured only if a device's answer is not the very same."""

    order: Order
    module: Module
    sample: Sample
    declared: Declared

    @cached_property
    def flow(self) -> Dataflow:
        return Evaluation(StepRunner(self.module, self.order.target), self.sample.inputs).run()

    @cached_property
    def outputs(self) -> Arrays:
        """The sample's outputs are the machine program's, whose target may have cost them precision."""
        if self.module.has("tiled"):
            return self.sample.outputs
        return {name: term.value for name, term in self.flow.outputs.items()}

    @cached_property
    def precision(self) -> Precision | None:
        """Declaring `int8` gains a device nothing on a graph that quantises nothing."""
        if self.declared.int8 and OutputNoise(self.flow, Tolerance()).is_quantised:
            return "int8"
        return self.declared.floats

    @cached_property
    def noise(self) -> OutputNoise:
        return OutputNoise(self.flow, Tolerance(precision=self.precision))

    def differences(self, answer: Answer) -> list[Difference]:
        """Compare every output. One that is further off than its type alone allows is left to a replay."""
        return [Difference(self.sample, name, self._compare(name, answer.outputs.get(name))) for name in self.outputs]

    def is_within_noise(self, difference: Difference, answer: Answer) -> bool:
        name = difference.output
        return self.noise.compare(name, answer.outputs.get(name)).agrees

    def says_nothing(self, difference: Difference) -> bool:
        return is_all_noise(self.outputs[difference.output], self.noise.bound(difference.output))

    def _compare(self, name: str, got: object) -> Comparison:
        want = self.outputs[name]
        if self.order.fixed_tolerance:
            return compare(got, want, relative_bound(want, self.order.tolerances.get(name, 0.0)))
        found = compare(got, want, ceiling(want, self.precision))
        return self.noise.compare(name, got).reversed() if found.agrees and found.error else found
