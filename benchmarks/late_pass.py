"""The late pass of `speed.py`'s recheck. With ALTER set, it swaps the operands of one kernel's sums and products."""

import os
from dataclasses import replace

from tilegate.ir.rewrite import map_kernels, map_ops, with_body
from tilegate.plugins import Plugin

plugin = Plugin()


def swapped(op):
    return [replace(op, operands=op.operands[::-1]) if op.kind in ("add", "mul") else op]


@plugin.ir_pass("swap-operands", after="double-buffer")
def swap_operands(module):
    last = next(kernel for kernel in reversed(module.kernels) if any(op.kind == "add" for op in kernel.ops))
    altered = with_body(last, map_ops(last.body, swapped)) if os.environ.get("ALTER") else last
    return map_kernels(module, lambda kernel: altered if kernel is last else kernel)
