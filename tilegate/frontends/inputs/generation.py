"""Input sets for a graph that came with none, and harsh ones on request."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from tilegate.errors import PastLimit, Rejected
from tilegate.frontends.builder.assumptions import Unequal
from tilegate.frontends.inputs import values
from tilegate.frontends.inputs.signature import Port, Signature
from tilegate.frontends.inputs.uses import Use, uses
from tilegate.frontends.source import Arrays
from tilegate.ir import Dim, Malformed, Module, Size
from tilegate.ir.dims import Range, by_name, is_batch
from tilegate.ir.dtypes import DTYPES, STRING, numpy_dtype
from tilegate.ir.sizes import evaluate, names_in
from tilegate.ir.syntax import parse_size
from tilegate.options import CheckOptions
from tilegate.simulator.binding import BrokenGuard

MAX_GENERATED_BYTES = 2**31
# (batch, the first other size, the step to the next), tried in turn. Sizes differ, or taking one for another would not
# show. The first leaves a tail in any tile; graphs that halve an image again and again, or add a fixed table of
# positions, need a later one.
_USUAL_SIZES = (
    (2, 19, 4),
    (2, 67, 4),
    (2, 64, 32),
    (2, 19, 0),
    (2, 64, 0),
    (1, 224, 0),
    (1, 256, 0),
    (3, 3, 0),
    (1, 1, 0),
)
_HARSH_SIZES = ((1, 1), (1, 129), (3, 63))
_LARGEST_SIZE = 4096  # of a dimension that the user did not ask for

Sizes = dict[str, int]


def generate(
    signature: Signature, options: CheckOptions, given: Sequence[Arrays], module_for: Callable[[Arrays], Module]
) -> list[Arrays]:
    """`module_for` gives the module that serves an input set, or raises `Rejected`."""
    signature, asked = signature.bounded(options.ranges), by_name(signature.dims, options.dims)
    if options.ranges:
        signature.require_in_range(asked, "`--dim`")
        for index, inputs in enumerate(given):
            signature.require_in_range(signature.sizes(inputs), f"Input set {index}")
    if given and not options.harsh:
        return []
    generator = InputGenerator(signature, asked, module_for, np.random.default_rng(options.seed))
    plan = generator.plan_like(given[0]) if given else generator.usual_plan()
    sets = [] if given else [generator.draw(plan, values.usual)]
    if options.harsh:
        sets += [generator.draw(plan, style) for style in values.HARSH]
        sets += [generator.draw(other, values.usual) for other in generator.harsh_plans(plan)]
    return sets


@dataclass(frozen=True)
class Plan:
    """An input set that the graph accepts, and what may be put in the place of its values."""

    template: Arrays
    sizes: Sizes
    uses: dict[str, Use]
    fixed: set[str]  # they decide shapes


@dataclass
class InputGenerator:
    signature: Signature
    asked: Sizes
    module_for: Callable[[Arrays], Module]
    random: np.random.Generator

    def draw(self, plan: Plan, style: values.Style) -> Arrays:
        def redrawn(name: str, old: Any) -> Any:
            if name in plan.fixed or not isinstance(old, np.ndarray):
                return old
            return values.draw(self.random, name, old, plan.uses.get(name, Use()), style)

        return {name: redrawn(name, old) for name, old in plan.template.items()}

    def plan_like(self, template: Arrays) -> Plan:
        module, sizes = self.module_for(template), self.signature.sizes(template)
        return Plan(template, sizes, uses(module, sizes), set(module.pinned))

    def usual_plan(self) -> Plan:
        hints = {dim.name: min(dim.hint, _LARGEST_SIZE) for dim in self.signature.dims if dim.hint is not None}
        problems, tried = [], []
        for batch, other, step in _USUAL_SIZES:
            if (sizes := self._sizes(batch, other, step, hints)) not in tried:
                tried.append(sizes)
                try:
                    return self.plan_for(sizes)
                except PastLimit:
                    raise
                except Rejected as problem:
                    problems.append(str(problem))
        shapes_may_be_at_fault = len(tried) > 1 or any(port.dtype == "int64" for port in self.signature.required)
        advice = " The inputs were generated: if they do not suit the graph, give `--dim` or `--inputs`."
        raise Rejected(problems[0] + advice * shapes_may_be_at_fault)

    def harsh_plans(self, usual: Plan) -> Iterator[Plan]:
        tried = [usual.sizes]
        for batch, other in _HARSH_SIZES if self.signature.dims else ():
            with suppress(Rejected):  # a graph need not take every size
                plan = self.plan_for(self._sizes(batch, other, 0, {}))
                if plan.sizes not in tried:
                    tried.append(plan.sizes)
                    yield plan

    def plan_for(self, sizes: Sizes, like: Arrays | None = None) -> Plan:
        """Plan for these sizes, made equal where the graph needs that. Inputs of `like` are kept if they still fit."""
        settled, ranges = set(self.asked), self.signature.ranges
        sizes = {name: ranges.get(name, Range()).nearest(size) for name, size in sizes.items()}
        while True:
            try:
                return self.plan_like(self._template(sizes, like or {}))
            except Rejected as problem:
                if not (changes := _remedy(problem, sizes, settled, ranges)):
                    raise
                sizes = sizes | changes
                settled.update(changes)

    def _template(self, sizes: Sizes, like: Arrays) -> Arrays:
        def value(port: Port) -> Any:
            has_shape = port.shape is not None and not port.container and port.name in like
            is_resized = has_shape and like[port.name].shape != evaluate(port.shape, sizes)
            return like[port.name] if port.name in like and not is_resized else _ones(port, sizes)

        return {port.name: value(port) for port in self.signature.inputs if not port.has_default or port.name in like}

    def _sizes(self, batch: int, other: int, step: int, hints: Sizes) -> Sizes:
        dims = self.signature.dims
        batches, others = count(batch, min(step, 1)), count(other, step)
        sizes = {dim.name: next(batches if self.is_batch(dim.name) else others) for dim in dims}
        by_label = {dim.label: self.asked.get(dim.name, sizes[dim.name]) for dim in dims}
        for dim in dims:
            with suppress(Malformed):  # exporters label a dimension with its formula: "past + seq"
                formula = parse_size(dim.label)
                if names_in(formula) <= by_label.keys():
                    sizes[dim.name] = max(0, evaluate(formula, by_label))
        return sizes | hints | self.asked

    def is_batch(self, name: str) -> bool:
        dim = next((dim for dim in self.signature.dims if dim.name == name), Dim(name, name))
        return is_batch(dim, (port.shape for port in self.signature.required if port.shape))


def _remedy(problem: BaseException | None, sizes: Sizes, settled: set[str], ranges: Mapping[str, Range]) -> Sizes:
    """The nearest sizes that avoid an `Unequal`. The largest dims move together if they can, so images stay square."""
    difference = _difference(problem)
    if difference is None or not names_in(difference) <= sizes.keys():
        return {}
    free = sorted(names_in(difference) - settled, key=lambda name: (-sizes[name], name))
    together = [name for name in free if sizes[name] == sizes[free[0]]]
    for names in [together, *([name] for name in free)] if free else []:
        for size in sorted(range(1, _LARGEST_SIZE + 1), key=lambda size: abs(size - sizes[names[0]])):
            is_in_range = all(ranges.get(name, Range()).nearest(size) == size for name in names)
            if is_in_range and evaluate(difference, sizes | dict.fromkeys(names, size)) == 0:
                return dict.fromkeys(names, size)
    return {}


def _difference(problem: BaseException | None) -> Size | None:
    """Return the size that the graph needs to be 0, if that is why it refused the inputs."""
    if isinstance(problem, BrokenGuard) and problem.guard.relation == "==":
        return problem.guard.left - problem.guard.right
    while problem and not isinstance(problem, Unequal):
        problem = problem.__cause__
    return problem.difference if isinstance(problem, Unequal) else None


def _ones(port: Port, sizes: Sizes) -> Any:
    """Ones are the likeliest value to make sense as a shape, an axis, a count or a scale."""
    if port.container == "optional":
        return None
    if port.container == "map" or (port.dtype not in DTYPES and port.dtype != STRING):
        raise Rejected(f"The input {port.name!r} is not of a type that can be generated. Give `--inputs`.")
    shape, dtype = evaluate((19,) if port.shape is None else port.shape, sizes), numpy_dtype(port.dtype)
    if (size := math.prod(shape) * dtype.itemsize) > MAX_GENERATED_BYTES or min(shape, default=0) < 0:
        limit = f"past the limit of {MAX_GENERATED_BYTES:,} for a generated input"
        raise Rejected(f"The input {port.name!r} of shape {list(shape)} needs {size:,} bytes, {limit}.")
    ones = np.full(shape, "1" if port.dtype == STRING else 1, dtype)
    return [ones, ones] if port.container else ones
