"""The input sets of one check: those given or generated, and then the probes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tilegate.checks.snapshot import Snapshot
from tilegate.errors import Rejected
from tilegate.frontends import inputs
from tilegate.frontends.inputs import Signature
from tilegate.frontends.inputs.variations import Variation
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.ir.dims import by_name
from tilegate.options import CheckOptions


@dataclass(frozen=True, eq=False)
class InputSet:
    index: int
    inputs: Arrays
    expected: Arrays
    probe: str | None = None  # what is special about it, if it is one

    def taken_by(self, snapshot: Snapshot) -> Arrays:
        return self.restricted_to(snapshot.signature)

    def restricted_to(self, signature: Signature) -> Arrays:
        """Return the inputs that a graph has. One with a default may have been folded away."""
        names = {port.name for port in signature.inputs}
        return {name: value for name, value in self.inputs.items() if name in names}


class InputSets:
    """Nothing is read until a graph is known to be sound, since a broken one cannot say what it takes."""

    def __init__(
        self,
        given: Sequence[object],
        expected: Sequence[object],
        options: CheckOptions,
        probes: Sequence[tuple[str, object]] = (),
    ) -> None:
        if len(expected) > len(given) and (given or len(expected) > 1):
            raise Rejected(f"There are {len(expected)} sets of expected outputs for {len(given)} sets of inputs.")
        self._given, self._expected, self._options = given, expected, options
        self._probes, self.has_given_probes = probes, bool(probes)
        self.all: list[InputSet] = []

    def primary(self, signature: Signature, module_for: Callable[[Arrays], Module]) -> list[InputSet]:
        """Return the sets that are no probes, reading or generating them for the first graph that asks."""
        if not self.all:
            given = [inputs.read_inputs(signature, each) for each in self._given]
            sets = given + inputs.generate(signature, self._options, given, module_for)
            if self._expected and not given and sets[0]:
                raise Rejected("Expected outputs need the inputs that they go with, and none were given.")
            expected = [inputs.read_expected(signature, each) for each in self._expected]
            expected += [{} for _ in sets[len(expected) :]]
            self.all = [InputSet(index, *each) for index, each in enumerate(zip(sets, expected, strict=True))]
        return [each for each in self.all if not each.probe]

    def bounded(self, signature: Signature) -> Signature:
        """Add to a later graph's signature the ranges that the user gave, for those dimensions that it still has."""
        known = {name for dim in signature.dims for name in (dim.name, dim.label)}
        return signature.bounded({name: ends for name, ends in self._options.ranges.items() if name in known})

    def sizes_to_tune_for(self, signature: Signature, served: Sequence[InputSet]) -> dict[str, int]:
        """Give each dimension that the user has sized its largest size. The size of a generated input says nothing."""
        given = [signature.sizes(each.restricted_to(signature)) for each in served if each.index < len(self._given)]
        if given and self._options.tune_for_inputs:
            return {name: max(sizes[name] for sizes in given if name in sizes) for name in given[0]}
        return by_name(signature.dims, self._options.dims)

    def given_probes(self, signature: Signature) -> Iterator[Variation]:
        """Yield the probes that a reproducer has kept, if they suit this graph."""
        for description, given in self._probes:
            with suppress(Rejected):
                yield Variation(description, inputs.read_inputs(signature, given))

    def add_probe(self, description: str, arrays: Arrays) -> InputSet:
        self.all.append(InputSet(len(self.all), arrays, {}, description))
        return self.all[-1]
