"""Plug-ins whose fault shows only at sizes that no input set has."""

from dataclasses import replace

import onnx

from tilegate.ir.rewrite import map_kernels, map_ops, with_attrs, with_body
from tilegate.ir.sizes import minimum
from tilegate.plugins import Plugin

TOTAL = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[len] x) => (float[1] y) { a = Abs(x) y = ReduceSum(a) }""")
CHAIN = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[rows, 64] x) => (float[rows, 64] y) { a = Abs(x) b = Softmax(a) c = Neg(b) y = Tanh(c) }""")


def rewriting_loops(rewrite):
    """Its pass `mine` rewrites each loop of each kernel, after `tile`."""
    plugin = Plugin()

    def rewritten(kernel):
        return with_body(kernel, map_ops(kernel.body, lambda op: [rewrite(op) if op.kind == "for" else op]))

    plugin.ir_pass("mine", after="tile")(lambda module: map_kernels(module, rewritten))
    return plugin


def with_trips_capped(loop, most=300):
    return with_attrs(loop, trips=tuple(minimum(most, trips) for trips in loop.attrs["trips"]))


def with_its_total_overwritten(loop):
    """Right for one trip, and wrong for more."""
    carried = {param.name for param in loop.regions[0].params}

    def overwritten(op):
        new = tuple(name for name in op.operands if name not in carried)
        return [replace(op, kind="identity", operands=new) if op.kind == "add" and len(new) == 1 else op]

    return replace(loop, regions=(map_ops(loop.regions[0], overwritten),))
