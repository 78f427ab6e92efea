"""The late pass of `speed.py`'s recheck. It swaps the operands of sums and products in the last ALTER such kernels."""

import os
from dataclasses import replace

from tilegate.ir.rewrite import map_kernels, map_ops, with_body
from tilegate.plugins import Plugin

plugin = Plugin()


def swapped(op):
    return [replace(op, operands=op.operands[::-1]) if op.kind in ("add", "mul") else op]


@plugin.ir_pass("swap-operands", after="double-buffer")
def swap_operands(module):
    adding = [kernel for kernel in reversed(module.kernels) if any(op.kind == "add" for op in kernel.ops)]
    altered = adding[: int(os.environ["ALTER"])]
    return map_kernels(module, lambda each: with_body(each, map_ops(each.body, swapped)) if each in altered else each)
