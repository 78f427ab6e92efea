"""The `dce` pass."""

from dataclasses import replace

from tilegate.ir import Module
from tilegate.ir.rewrite import map_graphs, prune, with_body
from tilegate.pipeline import Context, Pass


class Dce(Pass):
    """Removes the ops that no result needs, and the functions that nothing names."""

    name = "dce"
    requires = ("normalized",)
    provides = "pruned"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return reachable(map_graphs(module, lambda function: with_body(function, prune(function.body))))


def reachable(module: Module) -> Module:
    """Keep only the functions that the entry function can reach."""
    live, pending = set(), [module.entry]
    while pending:
        if (name := pending.pop()) not in live:
            live.add(name)
            pending += module.functions[name].callees
    functions = {name: function for name, function in module.functions.items() if name in live}
    return module if len(functions) == len(module.functions) else replace(module, functions=functions)
