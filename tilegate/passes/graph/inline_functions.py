"""The `inline-functions` pass."""

from dataclasses import replace

from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Op, Region
from tilegate.ir.dtypes import FUNCTION
from tilegate.ir.rewrite import Names, fill_slots, map_ops, map_regions, rename, replace_uses, with_body, with_ops
from tilegate.passes.graph.dce import reachable
from tilegate.pipeline import Context, Pass

MAX_CALLS = 200_000


class InlineFunctions(Pass):
    """Expands every function that is not a kernel into the entry function, which leaves only direct calls.

    A function passed as an argument is specialised in. One chosen at run time is refused.
    """

    name = "inline-functions"
    requires = ("fused",)
    provides = "inlined"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        main = with_body(module.main, _Inliner(module).region(module.main.body))
        if chosen := [name for name, type_ in main.types.items() if type_.dtype == FUNCTION]:
            raise Rejected(f"%{chosen[0]} is a function that is chosen at run time, and lowering needs direct calls.")
        if main is module.main:
            return reachable(module)
        flat = replace(module, functions={**module.functions, main.name: main}, outputs=module.output_names)
        return reachable(flat)


class _Inliner:
    """Expands calls, and remembers what each `let` stands for."""

    def __init__(self, module: Module) -> None:
        self.module, self.names = module, Names(module.main.types)
        self.values: dict[str, str] = {}  # aliases of values
        self.functions: dict[str, Function] = {}  # aliases of functions
        self.calls = 0

    def region(self, region: Region) -> Region:
        pending, ops = list(reversed(region.ops)), []
        while pending:
            op = self._direct(replace_uses(pending.pop(), self.values))
            if op.kind == "let" and op.callee is not None:
                self.functions[op.result.name] = self.module.functions[op.callee]
            elif op.kind == "let":
                self.values[op.result.name] = op.operands[0]
            elif op.callee is not None and not self.module.functions[op.callee].primitive:
                pending += reversed(self._expand(op, self.module.functions[op.callee]))
            else:
                ops.append(map_regions(op, self.region))
        yields = [self.values.get(name, name) for name in region.yields]
        if escaping := [name for name in (*yields, *(n for op in ops for n in op.operands)) if name in self.functions]:
            raise Rejected(f"The function %{escaping[0]} is used as a run-time value, and lowering needs direct calls.")
        return with_ops(region, ops, yields)

    def _direct(self, op: Op) -> Op:
        if op.kind == "call" and op.callee is None and op.operands[0] in self.functions:
            return replace(op, operands=op.operands[1:], attrs={"callee": self.functions[op.operands[0]].name})
        return op

    def _expand(self, call: Op, callee: Function) -> list[Op]:
        self.calls += 1
        if self.calls > MAX_CALLS:
            raise Rejected(f"Expanding @{callee.name} takes more calls than the limit of {MAX_CALLS:,}.")
        # A result keeps its name where it can, so that it is compared under that name.
        names = dict(zip(callee.body.yields, (value.name for value in call.results), strict=True))
        names.update(zip((param.name for param in callee.body.params), call.operands, strict=True))
        names.update((name, self.names.fresh(callee.name)) for name in callee.types if name not in names)
        body = rename(callee.body, names.__getitem__)
        body = map_ops(body, lambda op: [replace(op, origin=fill_slots(op.origin, call.origin))])
        renamed = zip(call.results, body.yields, strict=True)
        return [*body.ops, *(Op("let", (name,), (value,)) for value, name in renamed if value.name != name)]
