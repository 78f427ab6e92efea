"""The `assign-memory` pass."""

from collections import defaultdict
from dataclasses import replace

from tilegate.ir import Function, Module, Op, Region, Value
from tilegate.ir.rewrite import Names, map_kernels, map_types, with_body
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Fill
from tilegate.ops.units import memory_of, on_cube, operand_tiers, result_tier
from tilegate.pipeline import Context, Pass, use_def
from tilegate.targets import Target


class AssignMemory(Pass):
    """Gives every tile a tier, and puts a `convert` wherever its reader needs it in another."""

    name = "assign-memory"
    requires = ("tiled",)
    provides = "assigned"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        return replace(map_kernels(module, lambda kernel: assign(kernel, context.target)), target=context.target.name)


def assign(kernel: Function, target: Target) -> Function:
    """Give one kernel's values their tiers, and add the converts and duplicates that it then needs."""
    homes = _Homes(kernel, target)
    placed = with_body(kernel, map_types(kernel.body, lambda value: replace(value.type, tier=homes.of(value.name))))
    return with_body(placed, _Converter(placed, target).region(placed.body))


class _Homes:
    """The tier in which each value is made."""

    def __init__(self, kernel: Function, target: Target) -> None:
        self.types, self.target, self.uses = kernel.types, target, use_def.compute(kernel)
        self.tensors = {param.name for param in kernel.body.params}
        self.carried: dict[str, str] = {}  # a loop's parameter or result, and what the loop yields for it
        for loop in (op for op in kernel.ops if op.kind == "for"):
            body = loop.regions[0]
            for values in (body.params, loop.results):
                self.carried.update(zip((value.name for value in values), body.yields, strict=True))

    def of(self, name: str) -> str:
        seen = set()
        while name in self.carried and name not in seen:
            seen.add(name)
            name = self.carried[name]
        op, vector = self.uses.definitions.get(name), self.target.vector.tier
        if op is None or op.kind == "for":
            return memory_of(self.types[name], self.target) if name in self.tensors else vector
        if has(op, Trait.STORES):
            return memory_of(op.result.type, self.target)
        if has(op, Trait.ALIAS):
            if seen:
                return vector
            return self._staging(name) if self._is_panel(op.operands[0]) else self.of(op.operands[0])
        if op.kind == "fill" and Fill(op).value == 0 and [user.kind for user in self.uses.users[name]] == ["for"]:
            loop = self.uses.users[name][0]
            return self.of(loop.results[loop.operands.index(name)].name)
        return op.result.type.tier or result_tier(op, self.types, self.target)

    def _is_panel(self, name: str) -> bool:
        """Tell whether a viewed value is itself a view of a tensor.

        If so it comes on chip whole, and is read from there in parts.
        """
        op = self.uses.definitions.get(name)
        return op is not None and op.kind == "view" and self.target.is_shared(self.of(name))

    def _staging(self, part: str) -> str:
        """Find the last tier on the way to the unit that reads this part of a panel."""
        for user in self.uses.users[part]:
            if on_cube(user, self.types, self.target):
                wanted = (operand_tiers(user, self.types, self.target) or ())[user.operands.index(part)]
                panel = self.uses.definitions[part].operands[0]
                route = self.target.route(self.of(panel), wanted) or (wanted,)
                return route[-2] if len(route) > 1 else route[0]
        return self.target.vector.tier


class _Converter:
    """Adds converts where a reader needs another tier, and duplicates where a loop needs a buffer of its own."""

    def __init__(self, kernel: Function, target: Target) -> None:
        self.types, self.target, self.names = dict(kernel.types), target, Names(kernel.types)
        self.uses = use_def.compute(kernel)
        self.converted: dict[tuple[str, str], str] = {}
        self.after: defaultdict[str, list[Op]] = defaultdict(list)  # converts, by the value that they follow

    def region(self, region: Region, carried: tuple[Value, ...] = ()) -> Region:
        ops: list[Op] = []
        for op in region.ops:
            if op.kind == "for":
                body = op.regions[0]
                starts = [self._own(name, param, op, ops) for name, param in zip(op.operands, body.params, strict=True)]
                op = replace(op, operands=tuple(starts), regions=(self.region(body, body.params),))
            else:
                op = replace(op, operands=self._operands(op))
            ops.append(op)
        yields = list(region.yields)
        for index, param in enumerate(carried):
            if not self._overwrites_safely(region, index):
                yields[index] = self._duplicate(yields[index], param, region.ops[-1] if region.ops else Op(""), ops)
        placed = [new for param in region.params for new in self._following(param.name)]
        for op in ops:
            placed += [op, *(new for value in op.results for new in self._following(value.name))]
        return Region(region.params, tuple(placed), tuple(yields))

    def _following(self, name: str) -> list[Op]:
        return [new for op in self.after.pop(name, []) for new in (op, *self._following(op.result.name))]

    def _operands(self, op: Op) -> tuple[str, ...]:
        names = op.operands
        if op.kind == "assemble":  # nothing goes from one tensor to another but through a core
            is_in_a_tensor = self.target.is_shared(self.types[names[0]].tier)
            tile = self._in(self.target.vector.tier, names[0], op) if is_in_a_tensor else names[0]
            return (self._in(str(op.result.type.tier), tile, op),)
        wanted = (op.result.type.tier,) if op.kind == "view" else operand_tiers(op, self.types, self.target)
        if wanted is None:
            return names
        return tuple(self._in(str(tier), name, op) for tier, name in zip(wanted, names, strict=True))

    def _in(self, tier: str, name: str, reader: Op) -> str:
        """Get a value in this tier, converting it if need be.

        A convert follows the definition, so that what was hoisted out of a loop stays out.
        """
        if self.types[name].tier == tier:
            return name
        if (name, tier) not in self.converted:
            result = Value(self.names.fresh(f"{name}_{tier}"), replace(self.types[name], tier=tier))
            self.types[result.name], self.converted[name, tier] = result.type, result.name
            self.after[name].append(Op("convert", (name,), (result,), origin=reader.origin))
        return self.converted[name, tier]

    def _own(self, start: str, param: Value, loop: Op, ops: list[Op]) -> str:
        """Get a tile that a loop may start from.

        A loop overwrites what it starts from, so that must be its alone, and made anew each time.
        """
        made_here = any(value.name == start for op in ops for value in op.results)
        passed_down = start not in self.uses.definitions and not self.target.is_shared(self.types[start].tier)
        if (made_here or passed_down) and len(self.uses.users[start]) == 1 and start not in self.uses.yielded:
            return self._in(str(param.type.tier), start, loop)
        return self._duplicate(start, param, loop, ops)

    def _overwrites_safely(self, body: Region, index: int) -> bool:
        name, param = body.yields[index], body.params[index]
        writer = self.uses.definitions.get(name)
        if name == param.name:
            return True
        if writer not in body.ops or body.yields.count(name) > 1 or has(writer, Trait.ALIAS):
            return False
        later = [read for op in body.ops[body.ops.index(writer) + 1 :] for read in op.reads]
        return param.name not in (*later, *body.yields)

    def _duplicate(self, name: str, like: Value, reader: Op, ops: list[Op]) -> str:
        vector = self.target.vector.tier
        copy = Value(self.names.fresh(name), replace(like.type, tier=vector))
        self.types[copy.name] = copy.type
        ops.append(Op("duplicate", (self._in(vector, name, reader),), (copy,), origin=reader.origin))
        return self._in(str(like.type.tier), copy.name, reader)
