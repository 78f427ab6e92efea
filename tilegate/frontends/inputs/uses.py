"""Reads off a module which values each input can sensibly take."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilegate.ir import Function, Module, Op, Region
from tilegate.ir.dtypes import is_integer
from tilegate.ir.sizes import Bindings, evaluate, names_in
from tilegate.ops import Trait, has
from tilegate.ops.typing import aliases, call_parts

# The inputs that a value comes from, each with whether its elements arrive unchanged.
Sources = frozenset[tuple[str, bool]]
_POSITIVE_OPERAND = {"log": 0, "sqrt": 0, "pow": 0, "div": 1, "rem": 1}
_KEEPING = ("cast", "concat", "identity", "let", "pad", "convert", "duplicate")
_MAX_CALLS = 10_000


@dataclass
class Use:
    below: int | None = None  # it indexes an axis of this size
    is_guess: bool = False  # it does so only after arithmetic, so the size is not known
    combines: bool = False  # it indexes a scatter that adds or the like, so it may hold one index many times
    positive: bool = False  # it is a divisor, or has its root or logarithm taken


def uses(module: Module, sizes: Bindings) -> dict[str, Use]:
    tracer = _Tracer(module, sizes)
    tracer.call(module.main, [frozenset({(param.name, True)}) for param in module.main.body.params])
    return tracer.found


class _Tracer:
    def __init__(self, module: Module, sizes: Bindings) -> None:
        self.module, self.sizes = module, sizes
        self.found: dict[str, Use] = defaultdict(Use)
        self.calls = 0

    def call(self, function: Function, arguments: Sequence[Sources]) -> list[Sources]:
        values: dict[str, Sources] = defaultdict(frozenset)
        return self._region(function, function.body, arguments, values, aliases(function))

    def _region(
        self,
        function: Function,
        region: Region,
        arguments: Sequence[Sources],
        values: dict[str, Sources],
        known: dict[str, str],
    ) -> list[Sources]:
        values.update(zip((param.name for param in region.params), arguments, strict=False))
        for op in region.ops:
            operands = [values[name] for name in op.operands]
            callee, passed = call_parts(op, known) if op.kind == "call" else (None, ())
            if callee is not None and callee in self.module.functions and any(operands) and self.calls < _MAX_CALLS:
                self.calls += 1
                results = self.call(self.module.functions[callee], [values[name] for name in passed])
            elif op.regions:
                yields = [self._region(function, inner, operands, values, known) for inner in op.regions]
                results = [frozenset().union(*column) for column in zip(*yields, strict=False)]
            else:
                self._note(function, op, operands)
                results = [frozenset(_passed_on(function, op, operands))] if op.results else []
            for value, sources in zip(op.results, results, strict=False):
                values[value.name] |= sources
        return [values[name] for name in region.yields]

    def _note(self, function: Function, op: Op, operands: Sequence[Sources]) -> None:
        if op.kind in _POSITIVE_OPERAND:
            for name, unchanged in operands[_POSITIVE_OPERAND[op.kind]]:
                self.found[name].positive |= unchanged
        if has(op, Trait.INDEXED):
            size = function.types[op.result.name if has(op, Trait.STORES) else op.operands[0]].shape[op.attrs["axis"]]
            for name, unchanged in operands[1]:
                # After arithmetic there is no telling the range, and 0 and 1 are the likeliest to stay in it.
                is_known = unchanged and names_in(size) <= self.sizes.keys()
                below, use = evaluate(size, self.sizes) if is_known else 2, self.found[name]
                use.is_guess |= not is_known
                use.combines |= op.attrs.get("combine") in ("add", "mul", "min", "max")
                use.below = below if use.below is None else min(use.below, below)


def _passed_on(function: Function, op: Op, operands: Sequence[Sources]) -> Iterator[tuple[str, bool]]:
    if has(op, Trait.INDEXED):
        yield from operands[0]
    elif op.kind == "select":
        yield from operands[1] | operands[2]
    elif op.kind in _KEEPING or has(op, Trait.MOVEMENT | Trait.BOXED | Trait.COPY):
        yield from frozenset().union(*operands)
    elif is_integer(function.types[op.result.name].dtype):
        yield from ((name, False) for sources in operands for name, _ in sources)
