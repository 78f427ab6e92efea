from dataclasses import replace

from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Op, Value
from tilegate.ir.rewrite import Names, map_kernels, map_ops, with_attrs, with_body
from tilegate.ops.units import pipe_of
from tilegate.pipeline import Context, Pass, use_def
from tilegate.targets import DDR, Target


class GenerateMoves(Pass):
    """Turns each `convert` into copies along the target's paths, and gives every instruction its pipe.

    A view before a convert, or an assemble after one, becomes that copy's descriptor.
    """

    name = "generate-moves"
    requires = ("assigned",)
    provides = "moved"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return map_kernels(module, lambda kernel: generate(kernel, context.target))


def generate(kernel: Function, target: Target) -> Function:
    moved = with_body(kernel, map_ops(kernel.body, _Mover(kernel, target).lower))

    def piped(op: Op) -> list[Op]:
        pipe = pipe_of(op, moved.types, target)
        return [with_attrs(op, pipe=pipe) if pipe else op]

    return with_body(moved, map_ops(moved.body, piped))


class _Mover:
    def __init__(self, kernel: Function, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.uses, self.names = use_def.compute(kernel), Names(kernel.types)
        self.nearest: dict[str, str] = {}  # a convert to DDR, and the last tile on its way there

    def lower(self, op: Op) -> list[Op]:
        match op.kind:
            case "duplicate":
                return [replace(op, kind="identity")]
            case "view" if self._only_feeds(op, "convert"):
                return []
            case "convert":
                return self._copies(op)
            case "assemble" if op.operands[0] in self.nearest:
                return [replace(op, kind="copy_out", operands=(self.nearest[op.operands[0]],))]
        return [op]

    def _only_feeds(self, op: Op, kind: str) -> bool:
        name = op.result.name
        return name not in self.uses.yielded and all(user.kind == kind for user in self.uses.users[name])

    def _copies(self, convert: Op) -> list[Op]:
        name, result = convert.operands[0], convert.result
        source, tier = self.kernel.types[name], str(result.type.tier)
        route = self.target.route(str(source.tier), tier)
        if not route:
            raise Rejected(f'Target "{self.target.name}" has no way to move a tile from {source.tier} to {tier}.')
        copy, view = replace(convert, kind="copy"), self.uses.definitions.get(name)
        if view is not None and view.kind == "view":
            copy = replace(view, kind="copy_in" if source.tier == DDR else "copy")
        elif source.tier == DDR and (view is None or view.kind == "reshape"):
            axes = tuple(range(source.rank))
            whole = {"offset": (0,) * len(axes), "axes": axes, "steps": (1,) * len(axes), "shape": source.shape}
            copy = replace(convert, kind="copy_in", attrs=whole)
        copies = []
        for step in route:
            if step == tier == DDR and any(user.kind == "assemble" for user in self.uses.users[result.name]):
                if copy.attrs:
                    raise Rejected(f"%{name} is a view of a tile, and a copy to {DDR} takes a whole tile.")
                self.nearest[result.name] = copy.operands[0]
                if self._only_feeds(convert, "assemble"):
                    break
            made = (
                result if step == tier else Value(self.names.fresh(f"{name}_{step}"), replace(result.type, tier=step))
            )
            copies.append(replace(copy, results=(made,)))
            copy = replace(convert, kind="copy", operands=(made.name,))
        return copies
