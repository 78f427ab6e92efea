"""The `resolve-globals` pass."""

from collections.abc import Iterator
from dataclasses import replace

from tilegate.ir import Function, Module, Op, Type, Value
from tilegate.ir.dtypes import FUNCTION
from tilegate.ir.rewrite import map_functions
from tilegate.pipeline import Context, Pass


class ResolveGlobals(Pass):
    """Binds each function that an operand names directly, so that from here on operands are only values."""

    name = "resolve-globals"
    exact = repairs = True

    def run(self, module: Module, context: Context) -> Module:
        def resolve(function: Function) -> Function:
            lets = tuple(_bindings(function, module))
            return replace(function, body=replace(function.body, ops=lets + function.body.ops)) if lets else function

        return map_functions(module, resolve)


def _bindings(function: Function, module: Module) -> Iterator[Op]:
    for name in function.body.captures:
        if name in module.functions and name not in function.types:
            yield Op("let", (), (Value(name, Type(FUNCTION)),), {"callee": name})
