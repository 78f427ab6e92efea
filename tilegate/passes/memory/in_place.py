"""Finds the calls that can write their result over an operand."""

from collections.abc import Collection
from dataclasses import replace

from tilegate.ir import Function, Module, Op
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.rewrite import map_ops, with_attrs, with_body
from tilegate.ops import Trait, has
from tilegate.passes.machine.arena import tensor_buffers
from tilegate.passes.tile.planning import sizes_named


def with_calls_in_place(module: Module, excluded: Collection[str]) -> Module:
    """Mark each call, outside any branch or loop, that reads a tensor for the last time and only element by element."""
    main = module.main
    found, top = tensor_buffers(main), set(main.body.ops)

    def marked(op: Op) -> list[Op]:
        if op.kind != "call" or op not in top or op.result.name in excluded:
            return [op]
        buffers = [found.of.get(name) for name in op.operands]
        for index in _read_elementwise(module.functions[str(op.callee)]):
            buffer = buffers[index]
            is_its_last_use = buffer is not None and buffer.end == found.spans[op][1] and buffers.count(buffer) == 1
            if is_its_last_use and op.operands[index] not in excluded:
                return [with_attrs(op, in_place=index)]
        return [op]

    return replace(module, functions={**module.functions, main.name: with_body(main, map_ops(main.body, marked))})


def _read_elementwise(kernel: Function) -> list[int]:
    """List the parameters of which each element is read only to make the same element of the result."""
    root, result = kernel.body.ops[-1], kernel.types[kernel.body.yields[0]]
    if sizes_named(kernel) or not has(root, Trait.ELEMENTWISE) or DTYPES[result.dtype].bits < 8:
        return []
    elsewhere = set[str]()  # the values that some op reads at other places than it writes
    for op in reversed(kernel.body.ops):
        if not has(op, Trait.ELEMENTWISE) or op.result.name in elsewhere:
            elsewhere.update(op.operands)
    return [
        index
        for index, param in enumerate(kernel.body.params)
        if param.name not in elsewhere
        and (param.type.shape, DTYPES[param.type.dtype].bits) == (result.shape, DTYPES[result.dtype].bits)
    ]
