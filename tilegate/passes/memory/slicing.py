"""Rewrites a kernel to compute only a stripe of its result, from only the stripes of its operands that it needs."""

from dataclasses import dataclass, replace

from tilegate.ir import Function, Op, Region, Shape, Size, Type, Value
from tilegate.ir.rewrite import prune, with_body
from tilegate.ir.sizes import evaluate, maximum, minimum, product
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Matmul, Pad, Reduce, Window
from tilegate.passes.indexing import axis_map, split_axes
from tilegate.passes.writer import GraphWriter


class CannotSlice(Exception):
    """Some op needs the whole of the axis."""


@dataclass(frozen=True)
class Stripe:
    """So many positions of one axis."""

    axis: int
    start: Size
    count: int

    def of(self, type_: Type) -> Type:
        return replace(type_, shape=(*type_.shape[: self.axis], self.count, *type_.shape[self.axis + 1 :]))


def sliced(kernel: Function, stripe: Stripe, narrowed: int | None) -> tuple[Function, Stripe | None]:
    """Give the kernel for one stripe. Its parameter `narrowed` takes only a stripe too, which is also returned."""
    slicer = _Slicer(kernel, None if narrowed is None else kernel.body.params[narrowed].name)
    return slicer.run(stripe), slicer.taken


def before_reshape(stripe: Stripe, source: Shape, result: Shape) -> Stripe:
    """Find the same stripe in a reshape's operand, which must have its axis whole."""
    for axis, size in enumerate(source):
        if size == result[stripe.axis] and product(source[:axis]) == product(result[: stripe.axis]):
            return replace(stripe, axis=axis)
    raise CannotSlice


class _Slicer:
    def __init__(self, kernel: Function, narrowed: str | None) -> None:
        self.kernel, self.narrowed = kernel, narrowed
        self.definitions = {op.result.name: op for op in kernel.body.ops}
        self.graph = GraphWriter(kernel)
        self.taken: Stripe | None = None

    def run(self, stripe: Stripe) -> Function:
        body, graph = self.kernel.body, self.graph
        if self.narrowed in body.yields:
            raise CannotSlice
        for op in body.ops:
            graph.keep(op)
        result = self._part(body.yields[0], stripe)
        params = tuple(Value(param.name, graph.types[param.name]) for param in body.params)
        region = prune(Region(params, graph.ops, (result,)))
        if any(self.narrowed in op.operands and op in body.ops for op in region.ops):
            raise CannotSlice  # it is also read whole
        return with_body(self.kernel, region)

    def _part(self, name: str, stripe: Stripe) -> str:
        op = self.definitions.get(name)
        if op is None or op.kind == "pad":
            return self._leaf(name, op, stripe)
        operands = [
            operand if needed is None else self._part(operand, needed)
            for operand, needed in zip(op.operands, self._needs(op, stripe), strict=True)
        ]
        self.graph.origin = op.origin
        changes = {"shape": stripe.of(op.result.type).shape} if "shape" in op.attrs else {}
        return self.graph.again(op, *operands, **changes)

    def _needs(self, op: Op, stripe: Stripe) -> list[Stripe | None]:
        """Find the stripe of each operand that an op's stripe needs, or None for all of it."""
        shapes, axis = [self.kernel.types[name].shape for name in op.operands], stripe.axis

        def along(shape: tuple[Size, ...], axis: int) -> Stripe | None:
            return replace(stripe, axis=axis) if axis >= 0 and shape[axis] != 1 else None

        if has(op, Trait.ELEMENTWISE) or op.kind == "fill":
            return [along(shape, axis - op.result.type.rank + len(shape)) for shape in shapes]
        if op.kind == "reduce" and axis not in Reduce(op).axes:
            return [stripe]
        if op.kind == "matmul" and len(shapes) == 2:
            batch, contract = Matmul(op).batch, Matmul(op).contract
            columns = len(shapes[0]) - contract
            if axis < batch:
                return [along(shape, axis) for shape in shapes]
            return [stripe, None] if axis < columns else [None, replace(stripe, axis=axis - columns + batch + contract)]
        if op.kind == "window" and 0 <= (k := axis - len(shapes[0]) + len(Window(op).sizes)) < len(Window(op).sizes):
            stride, span = Window(op).strides[k], Window(op).dilations[k] * (Window(op).sizes[k] - 1) + 1
            return [Stripe(axis, stripe.start * stride, (stripe.count - 1) * stride + span)]
        if op.kind in ("transpose", "window") or (op.kind == "reshape" and split_axes(shapes[0], op.result.type.shape)):
            source, step = axis_map(op, shapes[0])[1][axis]
            if step == 1 and shapes[0][source] == op.result.type.shape[axis]:
                return [replace(stripe, axis=source)]
        raise CannotSlice

    def _leaf(self, name: str, pad: Op | None, stripe: Stripe) -> str:
        """Cut a stripe from a parameter, padded or not."""
        graph, source, start = self.graph, pad.operands[0] if pad else name, stripe.start
        graph.origin = (pad or next(op for op in self.kernel.body.ops if name in op.operands)).origin
        if source == self.narrowed:
            start -= self._narrow(source, stripe, Pad(pad).low[stripe.axis] if pad else 0)
            name = graph.again(pad, source) if pad else source
        whole = graph.types[name]
        starts = tuple(start if axis == stripe.axis else 0 for axis in range(whole.rank))
        return graph.add("slice", name, start=starts, step=(1,) * whole.rank, shape=stripe.of(whole).shape)

    def _narrow(self, param: str, stripe: Stripe, padding: Size) -> Size:
        """Make a parameter a stripe, and return where that starts.

        At an edge it is moved to lie inside the tensor. It then ends where the tensor does, so its padding is right.
        """
        size = evaluate(self.kernel.types[param].shape[stripe.axis], {})
        count = min(stripe.count, size)
        taken = Stripe(stripe.axis, minimum(maximum(0, stripe.start - padding), size - count), count)
        if self.taken not in (None, taken):
            raise CannotSlice
        self.taken, self.graph.types[param] = taken, taken.of(self.kernel.types[param])
        return taken.start
