"""Input sets that differ on purpose from a usual one: in sizes, scale, sign, ties, flags and defaults."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from tilegate.errors import Rejected
from tilegate.frontends.inputs import values
from tilegate.frontends.inputs.generation import InputGenerator
from tilegate.frontends.inputs.signature import Signature
from tilegate.frontends.inputs.uses import Use
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.ir.dtypes import Array, dtype_name, is_float, limits
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops.elementwise import cast
from tilegate.simulator.binding import holds

MAX_DEFAULTS = 4  # inputs with a default that are each given a probe of their own
FAR = 1031  # a prime, so that no tile divides it
MAX_RESIZED_ELEMENTS = 1 << 24

Shape = tuple[int, ...]


class Variation(NamedTuple):
    description: str
    inputs: Arrays


@dataclass(frozen=True)
class Recipe:
    description: str
    floats: Callable[[Generator, Shape], Any]
    integers: values.Style = values.usual
    indices: str = "any"  # or "ends", "repeated", or "negative": counted back from the end
    mask: str = "padded"  # or "full", or "left" for padding that comes first
    keeps_domain: bool = True  # a divisor, or what has its root taken, stays positive


def _scaled(factor: float) -> Callable[[Generator, Shape], Any]:
    return lambda random, shape: factor * random.standard_normal(shape)


def _one_sided(factor: float) -> Callable[[Generator, Shape], Any]:
    return lambda random, shape: factor * (np.abs(random.standard_normal(shape)) + 2**-4)


def _halves(random: Generator, shape: Shape) -> Any:
    return random.choice([-2.5, -1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5, 2.5], shape)


def _every_magnitude(random: Generator, shape: Shape) -> Any:
    return random.choice([-1, 1], shape) * 10 ** random.uniform(-4, 4, shape)


def _zeros(random: Generator, shape: Shape, dtype: str = "") -> Array:
    return np.zeros(shape, np.int64)


# The likeliest to show a fault come first, since a large graph can afford only a few.
FIRST = (
    Recipe("values 100 times as large", _scaled(100), indices="ends", mask="left"),
    Recipe("values 1,000 times as small", _scaled(1e-3), mask="full"),
    Recipe("negative values", _one_sided(-1), values.negative, indices="negative", keeps_domain=False),
    Recipe("ties and zeros", _halves, values.ties, indices="repeated", keeps_domain=False),
)
LATER = (
    Recipe("values of every magnitude, and large integers", _every_magnitude, values.large, mask="left"),
    Recipe("large positive values", _one_sided(30), mask="full"),
    Recipe("zeros", _zeros, _zeros, keeps_domain=False),
    Recipe("values 8 times as large", _scaled(8), keeps_domain=False),
    Recipe("large negative values", _one_sided(-1e5), values.negative, keeps_domain=False),
    Recipe("values a million times as small", _scaled(1e-6)),
    Recipe("whole numbers", lambda random, shape: random.integers(-8, 9, shape), keeps_domain=False),
    Recipe("values near 1,000", lambda random, shape: 1000 + random.standard_normal(shape)),
    Recipe("values 100,000 times as large", _scaled(1e5), values.large),
)


class Variations:
    """`module_for` gives the module that serves an input set, or raises `Rejected`."""

    def __init__(self, signature: Signature, usual: Arrays, module_for: Callable[[Arrays], Module], seed: int) -> None:
        self.random = np.random.default_rng([seed, 1])
        self.generator = InputGenerator(signature, {}, module_for, self.random)
        self.plan = self.generator.plan_like(usual)
        self._labels = {dim.name: dim.label for dim in signature.dims}
        self._sizes_tried = [self.plan.sizes]
        self._count = 0
        self.guards = module_for(usual).guards

    def by_recipe(self, recipe: Recipe) -> Variation:
        self._count += 1
        inputs = {name: self._redrawn(name, old, recipe) for name, old in self.plan.template.items()}
        return Variation(recipe.description, inputs)

    def other_sizes(self) -> Iterator[Variation]:
        """Yield a set in which every dimension has another size, in the opposite order, if the graph takes one."""
        names = sorted(self.plan.sizes, key=lambda name: -self.plan.sizes[name])
        for first, step in ((5, 2), (33, 4), (96, 32), (128, 0), (3, 0)):
            wanted = {name: first + step * rank for rank, name in enumerate(names)}
            for name in names:
                wanted[name] = 3 if self.generator.is_batch(name) else wanted[name]
                wanted[name] += wanted[name] == self.plan.sizes[name]
            if found := list(self._at(wanted)):
                yield from found
                return

    def sizes_of_one(self) -> Iterator[Variation]:
        return self._at(dict.fromkeys(self.plan.sizes, 1))

    def longer(self) -> Iterator[Variation]:
        sizes = self.plan.sizes
        return self._at(
            {name: size + 2 if self.generator.is_batch(name) else 2 * size + 32 for name, size in sizes.items()}
        )

    def each_size(self, size: int) -> Iterator[Variation]:
        for name in self.plan.sizes:
            yield from self._at(self.plan.sizes | {name: size})

    def far(self) -> Iterator[Variation]:
        """Yield sets in which one dimension is long enough for many trips of any loop over tiles."""
        return self.each_size(FAR)

    def at(self, sizes: Bindings) -> Iterator[Variation]:
        """Yield a set at these sizes, if there can be one, with masks that hide nothing."""
        self._sizes_tried.clear()
        for description, inputs in self._at({name: sizes.get(name, usual) for name, usual in self.plan.sizes.items()}):
            masks = (name for name in inputs.keys() - self.plan.fixed if values.is_mask(name) and np.ndim(inputs[name]))
            yield Variation(description, inputs | {name: self._mask(name, inputs[name], "full") for name in masks})

    def past_guards(self, least: int) -> Iterator[Variation]:
        """Yield for each assumption of the import the nearest sizes that break it, none of them below `least`."""
        sizes = self.plan.sizes
        for name, size in sizes.items():
            nearest_first = sorted(range(least, FAR), key=lambda other: abs(other - size))
            for guard in (guard for guard in self.guards if names_in((guard.left, guard.right)) == {name}):
                if (
                    found := next((each for each in nearest_first if not holds(guard, {name: each})), None)
                ) is not None:
                    yield from self._at(sizes | {name: found})

    def other_switches(self) -> Iterator[Variation]:
        """Yield sets that change one flag or count on which the import has specialised, as on a branch's condition."""
        for name in sorted(self.plan.fixed):
            old = self.plan.template[name]
            if isinstance(old, np.ndarray) and old.size == 1 and (other := _other_than(old)) is not None:
                yield Variation(f"{name}={other.item()}", self.plan.template | {name: other})

    def other_defaults(self, defaults: Mapping[str, Array]) -> Iterator[Variation]:
        """Yield sets that give another value to an input that has a default. Integers may be shapes, and come last."""
        open_ = {name: value for name, value in defaults.items() if name not in self.plan.template}
        ranked = sorted(open_, key=lambda name: (not is_float(dtype_name(open_[name].dtype)), open_[name].size))
        for name in ranked[:MAX_DEFAULTS]:
            if (other := _other_than(open_[name])) is not None:
                yield Variation(f"another value for {name}, which has a default", self.plan.template | {name: other})

    def _at(self, sizes: dict[str, int]) -> Iterator[Variation]:
        shapes = (port.shape for port in self.generator.signature.inputs if port.shape is not None)
        elements = sum(math.prod(evaluate(shape, sizes)) for shape in shapes if names_in(shape) <= sizes.keys())
        usual = sum(value.size for value in self.plan.template.values() if isinstance(value, np.ndarray))
        if elements > max(MAX_RESIZED_ELEMENTS, 4 * usual):
            return
        with suppress(Rejected):  # a graph need not take every size
            plan = self.generator.plan_for(sizes, like=self.plan.template)
            if plan.sizes not in self._sizes_tried:
                self._sizes_tried.append(plan.sizes)
                described = ", ".join(f"{self._labels.get(name, name)}={size}" for name, size in plan.sizes.items())
                yield Variation(described, self.generator.draw(plan, values.usual))

    def _redrawn(self, name: str, old: Any, recipe: Recipe) -> Any:
        plan = self.plan
        if name in plan.fixed or not isinstance(old, np.ndarray):
            return old
        use, dtype = plan.uses.get(name, Use()), dtype_name(old.dtype)
        if values.is_mask(name):
            return self._mask(name, old, recipe.mask)
        if dtype == "bool" and old.size == 1 and self._count <= 2:
            return np.asarray(~old) if self._count == 1 else old  # a flag is tried both ways before chance decides
        if use.below is not None:
            return self._indices(name, old, use, recipe)
        if not is_float(dtype):
            return values.draw(self.random, name, old, use, recipe.integers)
        numbers = np.asarray(recipe.floats(self.random, old.shape), np.float64)
        numbers = np.abs(numbers) if use.positive and recipe.keeps_domain else numbers
        return cast(np.asarray(np.clip(numbers, *limits(dtype))), dtype)

    def _mask(self, name: str, old: Array, form: str) -> Array:
        if form == "full" and old.dtype.kind not in "OUS":
            return np.ones_like(old)
        padded = values.draw(self.random, name, old, Use(), values.usual)
        return np.flip(padded, -1).copy() if form == "left" and padded.ndim else padded

    def _indices(self, name: str, old: Array, use: Use, recipe: Recipe) -> Array:
        drawn, dtype = values.draw(self.random, name, old, use, values.usual), dtype_name(old.dtype)
        if recipe.indices == "repeated" and drawn.size and use.combines:
            return np.full_like(drawn, drawn.flat[0])
        if use.below is None or use.is_guess or old.dtype.kind not in "iu" or use.below > limits(dtype)[1]:
            return drawn
        if recipe.indices == "ends" and drawn.size:
            drawn = drawn.copy()
            drawn.flat[0], drawn.flat[-1] = (0, use.below - 1) if self._count % 2 else (use.below - 1, 0)
        if recipe.indices == "negative" and old.dtype.kind == "i":
            return np.asarray(drawn - use.below, old.dtype)
        return drawn


def _other_than(default: Array) -> Array | None:
    dtype = dtype_name(default.dtype)
    if dtype == "bool":
        return np.asarray(~default)
    if is_float(dtype):
        return cast(np.asarray(1.5 * default.astype(np.float64) + 0.25), dtype)
    return np.asarray(default + 1, default.dtype) if default.dtype.kind in "iu" else None
