"""The `generate-moves` pass."""

from collections.abc import Sequence
from dataclasses import replace

from tilegate.errors import Rejected
from tilegate.ir import Function, Module, Op, Value
from tilegate.ir.rewrite import Names, map_kernels, map_ops, with_attrs, with_body
from tilegate.ir.sizes import names_in
from tilegate.ops import Trait, has
from tilegate.ops.units import pipe_of
from tilegate.passes.tile.carried import require_carried_in_place
from tilegate.pipeline import Context, Pass, use_def
from tilegate.targets import Target


class GenerateMoves(Pass):
    """Turns each `convert` into copies along the target's paths, and gives every instruction its pipe.

    A view before a convert, or an assemble after one, becomes that copy's descriptor. A view or an assemble that
    changes tier by itself becomes copies too, and what goes from DDR to DDR goes through the chip.
    """

    name = "generate-moves"
    requires = ("assigned",)
    provides = "moved"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        moved = map_kernels(module, lambda kernel: generate(kernel, context.target))
        for kernel in moved.kernels:
            require_carried_in_place(kernel)
        return moved


def generate(kernel: Function, target: Target) -> Function:
    """Lower one kernel's moves. Raises `Rejected` for a move that the target cannot make."""
    mover = _Mover(kernel, target)
    moved = with_body(kernel, map_ops(kernel.body, mover.lower))
    uses = use_def.compute(moved)
    needless = {name for name in mover.bypassed if not uses.is_read(name)}

    def finished(op: Op) -> list[Op]:
        if any(value.name in needless for value in op.results):
            return []
        if has(op, Trait.COPY):
            _require_path(op, moved, target)
        pipe = pipe_of(op, moved.types, target)
        return [with_attrs(op, pipe=pipe) if pipe else op]

    return with_body(moved, map_ops(moved.body, finished))


def _require_path(copy: Op, kernel: Function, target: Target) -> None:
    """Refuse a copy that came with the kernel, or a gather or a scatter, if the target has no such instruction."""
    source, tier = kernel.types[copy.operands[0]].tier, copy.result.type.tier
    subject = f"The `{copy.kind}` that writes %{copy.result.name} in @{kernel.name}"
    if target.path(source, tier) is None:
        raise Rejected(f'{subject} goes from {source} to {tier}, and target "{target.name}" has no such path.')
    if copy.kind == "copy_in" and not target.is_shared(source):
        raise Rejected(f"{subject} reads {source}, not {target.off_chip}. Use a `copy` or a `view`.")


class _Mover:
    """Replaces the moves of one kernel by copies, an op at a time."""

    def __init__(self, kernel: Function, target: Target) -> None:
        self.kernel, self.target = kernel, target
        self.definitions = use_def.compute(kernel).definitions
        self.names = Names(kernel.types)
        self.last_on_chip: dict[str, str] = {}  # for each convert to a shared tier, the last tile on its way there
        self.bypassed: set[str] = set()  # views and converts whose work a copy has taken over, for some reader

    def lower(self, op: Op) -> list[Op]:
        match op.kind:
            case "duplicate":
                return [replace(op, kind="identity")]
            case "view" if self._changes_tier(op):
                return self._move(self._as_copy(op), op)
            case "convert":
                return self._convert(op)
            case "assemble":
                return self._store(op)
        return [op]

    def _convert(self, op: Op) -> list[Op]:
        copies = self._move(self._first_copy(op), op)
        if self.target.is_shared(op.result.type.tier):
            self.last_on_chip[op.result.name] = copies[-2].result.name if len(copies) > 1 else op.operands[0]
        return copies

    def _store(self, op: Op) -> list[Op]:
        tile, copies = op.operands[0], []
        if tile in self.last_on_chip:
            self.bypassed.add(tile)
            tile = self.last_on_chip[tile]
        elif on_the_way := self._route(tile, str(op.result.type.tier))[:-1]:
            copies = self._chain(self._first_copy(op), op, [self._staged(tile, tier) for tier in on_the_way])
            tile = copies[-1].result.name
        return [*copies, replace(op, kind="copy_out", operands=(tile,))]

    def _move(self, first: Op, op: Op) -> list[Op]:
        """Make the copies that take the op's operand to its result, starting with `first`."""
        name, result = op.operands[0], op.result
        on_the_way = self._route(name, str(result.type.tier))[:-1]
        between = [Value(self.names.fresh(f"{name}_{tier}"), replace(result.type, tier=tier)) for tier in on_the_way]
        return self._chain(first, op, [*between, result])

    def _staged(self, name: str, tier: str) -> Value:
        return Value(self.names.fresh(f"{name}_{tier}"), replace(self.kernel.types[name], tier=tier))

    def _chain(self, first: Op, op: Op, tiles: Sequence[Value]) -> list[Op]:
        """Make one copy for each of the tiles: `first`, and then each from the tile before."""
        if names_in(shape := tiles[0].type.shape):
            raise Rejected(
                f"The `{op.kind}` of %{op.operands[0]} in @{self.kernel.name} needs a tile of the symbolic shape "
                f"{list(shape)}. Take a view of a static shape, and clamp it with `extent`."
            )
        copies = [replace(first, results=(tiles[0],))]
        for tile in tiles[1:]:
            copies.append(Op("copy", (copies[-1].result.name,), (tile,), origin=op.origin))
        return copies

    def _route(self, name: str, tier: str) -> tuple[str, ...]:
        """Find the tiers that a value passes through, `tier` last. Between shared tiers, it goes through a core."""
        target, source = self.target, str(self.kernel.types[name].tier)
        if target.is_shared(source) and target.is_shared(tier):
            between = target.vector.tier
            route = (*(target.route(source, between) or ()), *(target.route(between, tier) or ()))
        else:
            route = target.route(source, tier) or ()
        if not route:
            raise Rejected(f'Target "{target.name}" has no way to move %{name} from {source} to {tier}.')
        return route

    def _first_copy(self, op: Op) -> Op:
        """Make the copy that reads the op's operand, with no result yet. A view gives that copy its descriptor."""
        name = op.operands[0]
        source, definition = self.kernel.types[name], self.definitions.get(name)
        if definition is not None and definition.kind == "view" and not self._changes_tier(definition):
            self.bypassed.add(name)
            return self._as_copy(definition)
        is_parameter = any(param.name == name for param in self.kernel.body.params)
        is_reshaped = definition is not None and definition.kind == "reshape"
        if is_parameter or (is_reshaped and self.target.is_shared(source.tier)):
            axes = tuple(range(source.rank))
            whole = {"offset": (0,) * len(axes), "axes": axes, "steps": (1,) * len(axes), "shape": source.shape}
            return Op("copy_in", (name,), attrs=whole, origin=op.origin)
        return Op("copy", (name,), origin=op.origin)

    def _as_copy(self, view: Op) -> Op:
        reads_a_tensor = self.target.is_shared(self.kernel.types[view.operands[0]].tier)
        return replace(view, kind="copy_in" if reads_a_tensor else "copy")

    def _changes_tier(self, view: Op) -> bool:
        return self.kernel.types[view.operands[0]].tier != view.result.type.tier
