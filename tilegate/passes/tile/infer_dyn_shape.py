"""The `infer-dyn-shape` pass."""

from dataclasses import replace

from tilegate.ir import Function, Module, Op, Region, Shape
from tilegate.ir.rewrite import map_kernels, map_ops, map_types, with_attrs, with_body
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Matmul, Reduce, Shaped
from tilegate.ops.tiles import clamped
from tilegate.pipeline import Context, Pass


class InferDynShape(Pass):
    """Writes down how much of each tile is valid, as sizes in the loops' variables and the dynamic dimensions."""

    name = "infer-dyn-shape"
    requires = ("moved",)
    provides = "shaped"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return map_kernels(module, _infer)


def _infer(kernel: Function) -> Function:
    valid = {param.name: param.type.shape for param in kernel.body.params}

    def visit(region: Region) -> None:
        for op in region.ops:
            if op.kind == "for":
                for values in (op.regions[0].params, op.results):
                    valid.update((value.name, valid[start]) for value, start in zip(values, op.operands, strict=True))
                visit(op.regions[0])
            elif op.results:
                valid[op.result.name] = _valid_shape(op, kernel, [valid[name] for name in op.operands])

    def state(op: Op) -> list[Op]:
        reads_a_box = has(op, Trait.COPY) and Shaped(op).has_shape
        return [with_attrs(op, valid=valid[op.result.name], extent=None) if reads_a_box else op]

    visit(kernel.body)
    return with_body(kernel, map_types(map_ops(kernel.body, state), lambda v: replace(v.type, valid=valid[v.name])))


def _valid_shape(op: Op, kernel: Function, operands: list[Shape]) -> Shape:
    if has(op, Trait.STORES) or op.kind == "reshape":
        return op.result.type.shape
    if Shaped(op).has_shape:
        return clamped(op)
    if op.kind == "reduce":
        return tuple(1 if axis in Reduce(op).axes else size for axis, size in enumerate(operands[0]))
    static = [kernel.types[name].shape for name in op.operands]
    if op.kind != "matmul":
        return _broadcast(static, operands)
    a, b = operands[:2]
    batch, contract = Matmul(op).batch, Matmul(op).contract
    batches = _broadcast([shape[:batch] for shape in static[:2]], [a[:batch], b[:batch]])
    return batches + a[batch : len(a) - contract] + b[batch + contract :]


def _broadcast(static: list[Shape], valid: list[Shape]) -> Shape:
    """Take, along each axis, the valid size of the first operand that is not stretched."""
    pairs = list(zip(static, valid, strict=True))
    return tuple(
        next((sizes[axis] for shape, sizes in pairs if len(shape) >= -axis and shape[axis] != 1), 1)
        for axis in range(-max(map(len, static)), 0)
    )
