"""The `stripe` pass."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tilegate.ir import Function, Module, Op, Region, Type, Value, symbol
from tilegate.ir.rewrite import FunctionPool, Names, outline, with_attrs, with_body, with_ops
from tilegate.ir.sizes import evaluate, product
from tilegate.passes.graph.dce import reachable
from tilegate.passes.machine.arena import tensor_buffers, upper_sizes
from tilegate.passes.memory.in_place import with_calls_in_place
from tilegate.passes.memory.slicing import CannotSlice, Stripe, before_reshape, sliced
from tilegate.passes.tile.planning import sizes_named
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target

MAX_CHAIN = 4
MAX_ROUNDS = 16
STRIPES = range(2, 17)
WORTHWHILE = 0.95  # of the peak: a stripe's halo is computed twice, so a smaller gain is not worth it


class StripeChains(Pass):
    """Runs a chain of kernels a stripe of rows at a time, so that the tensors inside it never exist whole.

    It does so where that lowers the peak of live tensors: under `--optimise size`, or until they fit on the chip.
    """

    name = "stripe"
    level = 1
    requires = ("inlined",)

    def suits(self, target: Target) -> bool:
        return bool(target.shared_on_chip)

    def run(self, module: Module, context: Context) -> Module:
        target = context.target
        room = 0 if context.optimise == "size" else max(target.tiers[tier].capacity for tier in target.shared_on_chip)
        striped, best, least = module, module, _load(module).peak
        for _ in range(MAX_ROUNDS):
            if least <= room or (further := _at_its_peak(striped)) is None:
                break
            striped = further
            if (peak := _load(striped).peak) < least * WORTHWHILE:
                best, least = striped, peak
        # Under "speed", stripes that still leave tensors off the chip have cost cycles for too little.
        return best if context.optimise == "size" or least <= room else module


class _Load(NamedTuple):
    """The most bytes that are live at once, and the calls at which they are."""

    peak: int
    calls: list[Op]

    @property
    def rank(self) -> tuple[int, int]:
        return self.peak, len(self.calls)


class _Cut(NamedTuple):
    module: Module
    stripes: int
    load: _Load


def _load(module: Module) -> _Load:
    returned = set(module.main.body.yields)
    marked = with_calls_in_place(module, returned).main
    found = tensor_buffers(marked)
    sizes = upper_sizes([each for each in found.buffers if returned.isdisjoint(each.names)], module, alignment=1)
    live = {
        op: sum(size for buffer, size in sizes.items() if buffer.start <= found.spans[twin][0] <= buffer.end)
        for op, twin in zip(module.main.ops, marked.ops, strict=True)
        if op.kind == "call"
    }
    peak = max(live.values(), default=0)
    return _Load(peak, [op for op, size in live.items() if size == peak])


def _at_its_peak(module: Module) -> Module | None:
    """Stripe the chain through the first peak that lowers it most, in the fewest stripes that come near to that."""
    load = _load(module)
    if not load.calls or load.calls[0] not in module.main.body.ops:
        return None
    cuts = (cut for chain in _chains(module, load.calls[0]) for cut in _cuts(module, chain))
    if not (better := [cut for cut in cuts if cut.load.rank < load.rank]):
        return None
    lowest = min(cut.load.peak for cut in better)
    near = (cut for cut in better if cut.load.peak * WORTHWHILE <= lowest)
    return min(near, key=lambda cut: (cut.stripes, cut.load.rank)).module


def _chains(module: Module, call: Op) -> Iterator[list[Op]]:
    """List the runs of calls through this one, in which each result is read by the next and by nothing else.

    Reshapes may stand between the calls, as they do around a grouped convolution.
    """
    body = module.main.body
    reads = Counter([*(name for op in body.ops for name in op.reads), *body.yields])
    calls = [op for op in body.ops if op.kind == "call" and not sizes_named(module.functions[str(op.callee)])]
    links = [*calls, *(op for op in body.ops if op.kind == "reshape")]
    readers = {name: op for op in links for name in op.operands if reads[name] == 1 and op.operands.count(name) == 1}
    for first in calls:
        chain, length = [first], 1
        while length < MAX_CHAIN and (following := readers.get(chain[-1].result.name)):
            chain.append(following)
            length += following.kind == "call"
            if following.kind == "call" and call in chain:
                yield list(chain)


def _cuts(module: Module, chain: Sequence[Op]) -> Iterator[_Cut]:
    """Cut the outermost axis that can be: rows, which come after the channels in ONNX's layout."""
    shape = evaluate(chain[-1].result.type.shape, {})
    for axis in [axis for axis, size in enumerate(shape) if size > 1][:2]:
        with suppress(CannotSlice):
            for stripes in (each for each in STRIPES if shape[axis] % each == 0):
                striped = _Loop(module, chain, axis, stripes).module()
                yield _Cut(striped, stripes, _load(striped))


class _Loop:
    """A chain of calls, as a loop over stripes of its last result."""

    def __init__(self, module: Module, chain: Sequence[Op], axis: int, stripes: int) -> None:
        self.old, self.chain, self.axis, self.stripes = module, chain, axis, stripes
        variables = (str(op.attrs["var"]) for op in module.main.ops if op.kind == "loop")
        self.names = Names([*module.main.types, *(dim.name for dim in module.dims), *variables])
        self.pool, self.var = FunctionPool(module.functions), self.names.fresh("stripe")

    def module(self) -> Module:
        main, last = self.old.main, self.chain[-1]
        calls = self._calls()
        row = calls[-1].result
        stack = Value(self.names.fresh("stripes"), Type(row.type.dtype, (self.stripes, *row.type.shape)))
        body, attrs = Region((), tuple(calls), (row.name,)), {"var": self.var, "trips": self.stripes}
        new = [Op("loop", (), (stack,), attrs, (body,), last.origin), *self._joined(stack)]
        ops = [each for op in main.body.ops for each in (new if op is last else [] if op in self.chain else [op])]
        functions = {**self.old.functions, **self.pool.functions, main.name: with_body(main, with_ops(main.body, ops))}
        return reachable(replace(self.old, functions=functions))

    def _calls(self) -> list[Op]:
        """Make each call's stripe, from the last back, since each says which rows the one before must make."""
        rows = evaluate(self.chain[-1].result.type.shape[self.axis], {}) // self.stripes
        stripe: Stripe | None = Stripe(self.axis, rows * symbol(self.var), rows)
        names = {call.result.name: self.names.fresh("rows") for call in self.chain}
        calls = []
        for call, before in reversed(list(zip(self.chain, [None, *self.chain], strict=False))):
            if stripe is None:
                raise CannotSlice
            result = Value(names[call.result.name], stripe.of(call.result.type))
            if call.kind == "reshape":
                stripe = before_reshape(stripe, self.old.main.types[call.operands[0]].shape, call.result.type.shape)
                part = with_attrs(call, shape=result.type.shape)
            else:
                narrowed = None if before is None else call.operands.index(before.result.name)
                kernel, stripe = sliced(self.old.functions[str(call.callee)], stripe, narrowed)
                part = self._calling(call, kernel)
            operands = tuple(names.get(name, name) for name in call.operands)
            calls.append(replace(part, operands=operands, results=(result,)))
        return calls[::-1]

    def _calling(self, call: Op, kernel: Function) -> Op:
        return with_attrs(call, callee=self.pool.add(f"{kernel.name}_stripe", kernel.body, primitive=True))

    def _joined(self, stack: Value) -> list[Op]:
        """Turn the stack into the chain's result. That takes a copy only if some axis comes before the rows."""
        last, ops = self.chain[-1], []
        if product(last.result.type.shape[: self.axis]) != 1:
            perm = (*range(1, self.axis + 1), 0, *range(self.axis + 1, stack.type.rank))
            shape = tuple(stack.type.shape[axis] for axis in perm)
            moved = Value(self.names.fresh("joined"), replace(stack.type, shape=shape))
            transpose = Op("transpose", (stack.name,), (moved,), {"perm": perm}, origin=last.origin)
            body, call = outline([transpose], [moved.name], {each.name: each.type for each in (stack, moved)})
            ops.append(with_attrs(call, callee=self.pool.add("join", body, primitive=True)))
            stack = moved
        return [*ops, Op("reshape", (stack.name,), last.results, {"shape": last.result.type.shape}, origin=last.origin)]
