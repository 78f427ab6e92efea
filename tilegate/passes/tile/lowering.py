"""Turns a kernel into loops over tiles, by the emitter that suits it."""

from collections.abc import Sequence

from tilegate.ir import Function, Region
from tilegate.passes.tile.attention_emitter import AttentionEmitter
from tilegate.passes.tile.emitter import Emitter
from tilegate.passes.tile.nests import Nest, Schedule


def lower(kernel: Function, plan: Sequence[tuple[Nest, Schedule]], reserved: Sequence[str]) -> Function:
    """Turn a kernel into loops over tiles, as planned.

    `reserved` has the names of sizes that the kernel's loop variables must not hide.
    """
    emitter = (AttentionEmitter if any(nest.softmax for nest, _ in plan) else Emitter)(kernel, reserved)
    for nest, schedule in plan:
        emitter.write(nest, schedule)
    return Function(kernel.name, Region(kernel.body.params, tuple(emitter.top.ops), (emitter.output.name,)), True)
