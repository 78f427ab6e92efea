"""Branches and loops. They stay branches and loops wherever the types allow, and are specialised where not."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from tilegate.frontends.builder import Builder, Depends, NotStatic, Tensor
from tilegate.frontends.builder.constant_evaluation import TooCostly
from tilegate.frontends.onnx.host import on_host
from tilegate.frontends.onnx.node import Item, Node, Subgraph, constant_scalar, integer, size
from tilegate.frontends.onnx.registry import op
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir import Size
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import product
from tilegate.ops.primitive import IllTyped, require

MAX_UNROLLED_TRIPS = 1000
_ENDLESS = 2**62  # exporters write a while loop's trip count as the largest int64

T = TypeVar("T")


def _first_that_works(builder: Builder, *ways: Callable[[], T]) -> T:
    for way in ways[:-1]:
        with suppress(NotStatic, IllTyped), builder.attempt():
            return way()
    return ways[-1]()


def _tensors(items: Sequence[Item]) -> list[Tensor]:
    tensors = [item for item in items if isinstance(item, Tensor) and item.dtype in DTYPES]
    if len(tensors) < len(items):
        raise NotStatic("only tensors pass in and out of a region")
    return tensors


def _truth(condition: Tensor) -> bool:
    """Work out a condition now, which specialises the program on it."""
    require(condition.dtype == "bool" and product(condition.shape) == 1, f"its condition is {condition.type}")
    return bool(condition.builder.constants.sizes(condition).item())


@op("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Item, ...]:
    def chosen_now() -> Sequence[Item]:
        return (then_branch if _truth(condition) else else_branch)()

    def chosen_at_run_time() -> Sequence[Item]:
        try:
            return condition.builder.branch(condition, lambda: _tensors(then_branch()), lambda: _tensors(else_branch()))
        except TooCostly as cost:  # it may lie in the branch that these inputs do not take
            raise NotStatic(str(cost)) from cost

    ways = [chosen_at_run_time, chosen_now]
    if condition.depends < Depends.DATA:  # then what a branch gives may be a shape, which must be known
        with suppress(NotStatic):
            _truth(condition)
            ways = [chosen_now]
    return tuple(_first_that_works(condition.builder, *ways))


def _stacked(builder: Builder, rows: Sequence[Sequence[Item]], body: Subgraph, first: int) -> list[Tensor]:
    """Join the outputs of an unrolled loop's trips. With no trips, only their declarations tell their types."""
    if rows:
        return [builder.concat([row.unsqueeze(0) for row in _tensors(column)], 0) for column in zip(*rows, strict=True)]
    types = [output.type.tensor_type for output in body.proto.output[first:]]
    return [
        builder.full([0, *(dim.dim_value for dim in each.shape.dim)], 0, dtype_of(each.elem_type)) for each in types
    ]


def _require_few(trips: int) -> None:
    if trips > MAX_UNROLLED_TRIPS:
        raise IllTyped(
            f"its shapes change from trip to trip, and unrolling it passes the limit of {MAX_UNROLLED_TRIPS:,} trips"
        )


@dataclass
class _Loop:
    builder: Builder
    limit: Tensor | None
    condition: Tensor | None
    initial: Sequence[Item]
    body: Subgraph

    def _trip(self, number: Size, carried: Sequence[Item]) -> tuple[Tensor, list[Item]]:
        """Import one trip, and return whether to go on, with the rest of what the body gives."""
        counter_rank, going_rank = (len(info.type.tensor_type.shape.dim) for info in self.body.proto.input[:2])
        counter, true = self.builder.sizes(number), self.builder.constant(True)
        with self.builder.on_trip(number):
            again, *results = self.body(counter.ranked(counter_rank), true.ranked(going_rank), *carried)
        return true if self.condition is None else again.reshape(()), results

    def counted(self) -> Sequence[Item]:
        """Import it as a `for` loop, whose condition stays true."""
        if self.limit is None or (self.condition is not None and not constant_scalar(self.condition)):
            raise NotStatic("it may stop early")
        if self.limit.depends == Depends.DATA and not self._stacks:
            raise NotStatic("a conditional loop needs no specialising")

        def body(trip: Size, carried: list[Tensor]) -> list[Tensor]:
            again, results = self._trip(trip, carried)
            if not constant_scalar(again):
                raise NotStatic("it may stop early")
            return _tensors(results)

        return self.builder.loop(_tensors(self.initial), body, self.builder.assumptions.maximum(size(self.limit), 0))

    def conditional(self) -> Sequence[Item]:
        """Import it as a `while` loop. If it stacks, its trip count is a shape, so it is first run to count."""
        builder, kept = self.builder, len(self.initial)

        def within_limit(going: Tensor, trips: Size) -> Tensor:
            endless = self.limit is None or (constant_scalar(self.limit) or 0) >= _ENDLESS
            return going if endless or self.limit is None else going & (self.limit.reshape(()) > trips)

        def body(trip: Size, carried: list[Tensor]) -> list[Tensor]:
            again, results = self._trip(trip, carried[1 : 1 + kept])
            return [within_limit(again, trip + 1), *_tensors(results[:kept]), *[builder.sizes(trip + 1)] * self._stacks]

        going = builder.constant(True) if self.condition is None else self.condition.reshape(())
        start = [within_limit(going, 0), *_tensors(self.initial), *[builder.sizes(0)] * self._stacks]
        results = builder.loop(start, body, None, conditional=True)[1:]
        if not self._stacks:
            return results
        trips = integer(results[-1])
        return builder.loop(_tensors(self.initial), lambda trip, carried: _tensors(self._trip(trip, carried)[1]), trips)

    def unrolled(self) -> Sequence[Item]:
        carried, going, rows, kept = self.initial, self.condition, [], len(self.initial)
        limit = _ENDLESS if self.limit is None else integer(self.limit)
        for trip in count():
            if trip >= limit or (going is not None and not _truth(going)):
                break
            _require_few(trip + 1)
            going, results = self._trip(trip, carried)
            carried = results[:kept]
            rows.append(results[kept:])
        return [*carried, *_stacked(self.builder, rows, self.body, 1 + kept)]

    @property
    def _stacks(self) -> bool:
        return len(self.body.proto.output) > 1 + len(self.initial)


@op("Loop", any_value=True)
def loop(
    limit: Tensor | None = None, condition: Tensor | None = None, *initial: Item, body: Subgraph, node: Node
) -> tuple[Item, ...]:
    require(limit is not None or condition is not None, "it has neither a trip count nor a condition, so it never ends")
    forms = _Loop(node.builder, limit, condition, initial, body)
    return tuple(_first_that_works(node.builder, forms.counted, forms.conditional, forms.unrolled))


@op("Scan", any_value=True)
def scan(*operands: Tensor, node: Node, **attributes: object) -> tuple[Item, ...]:
    if node.opset >= 9:
        return tuple(_scan(operands, **node.attributes))
    # Opset 8 has a batch axis in front of everything.
    lengths, *batched = operands
    if lengths is not None:
        return on_host(node, operands, "each row of its batch has its own length")
    options = {
        "scan_input_directions" if name == "directions" else name: each for name, each in node.attributes.items()
    }
    rows = node.builder.loop([], lambda row, _: _scan([x.at(0, row) for x in batched], **options), batched[0].shape[0])
    return tuple(rows)


def _scan(
    operands: Sequence[Tensor],
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    require(0 < num_scan_inputs <= len(operands), f"it cannot scan {num_scan_inputs} of {len(operands)} inputs")
    builder, kept = operands[0].builder, len(operands) - num_scan_inputs

    def setting(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    scanned = [x.move(setting(scan_input_axes, k), 0) for k, x in enumerate(operands[kept:])]
    scanned = [x.flip(0) if setting(scan_input_directions, k) else x for k, x in enumerate(scanned)]
    trips = scanned[0].shape[0]
    for x in scanned:
        trips = builder.assumptions.same(trips, x.shape[0])

    def step(trip: Size, states: Sequence[Tensor]) -> list[Tensor]:
        with builder.on_trip(trip):
            return _tensors(body(*states, *(x.at(0, trip) for x in scanned)))

    def unrolled() -> list[Tensor]:
        states, rows = operands[:kept], []
        _require_few(builder.assumptions.static(trips))
        for trip in range(builder.assumptions.static(trips)):
            results = step(trip, states)
            states = results[:kept]
            rows.append(results[kept:])
        return [*states, *_stacked(builder, rows, body, kept)]

    results = _first_that_works(builder, lambda: builder.loop(operands[:kept], step, trips), unrolled)
    stacks = [x.flip(0) if setting(scan_output_directions, k) else x for k, x in enumerate(results[kept:])]
    return [*results[:kept], *(x.move(0, setting(scan_output_axes, k)) for k, x in enumerate(stacks))]
