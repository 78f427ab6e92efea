"""The `inline-primitives` pass."""

from dataclasses import replace

from tilegate.ir import Function, Module, Op
from tilegate.ir.rewrite import map_graphs, map_ops, with_body
from tilegate.ops.typing import aliases, call_parts
from tilegate.pipeline import Context, Pass


class InlinePrimitives(Pass):
    """Makes each call that reaches a kernel or a global through `let` aliases a direct call of it.

    A call through a parameter is left alone, and so are the bodies of kernels.
    """

    name = "inline-primitives"
    requires = ("normalized",)
    provides = "direct"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return map_graphs(module, direct_calls)


def direct_calls(function: Function) -> Function:
    """Name the callee in each call of one function that reaches it through aliases."""
    known = aliases(function)

    def direct(op: Op) -> list[Op]:
        if op.kind == "call" and op.callee is None:
            callee, arguments = call_parts(op, known)
            if callee is not None:
                return [replace(op, operands=arguments, attrs={"callee": callee})]
        return [op]

    return with_body(function, map_ops(function.body, direct))
