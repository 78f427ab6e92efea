"""Faults in tiling, in tiers and moves, and in valid shapes."""

from dataclasses import replace

from tilegate.faults.injection import Damage, Site, fault
from tilegate.ir import Expr, Op, Size, Value, symbol
from tilegate.ir.rewrite import map_ops, replace_uses, with_attrs
from tilegate.ir.sizes import bounds, maximum, names_in, substitute
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Loop, Matmul, Shaped, named_pipe
from tilegate.ops.tiles import clamped


def _with(sizes: tuple[Size, ...], index: int, size: Size) -> tuple[Size, ...]:
    return (*sizes[:index], size, *sizes[index + 1 :])


def _unwritten(op: Op) -> Op:
    type_ = op.result.type
    attrs = {"dtype": type_.dtype, "shape": type_.shape, "extent": clamped(op)}
    return Op("buffer", (), op.results, attrs, origin=op.origin)


@fault("plan-tiles")
def empty_tile(site: Site) -> Damage:
    """A tile size is rounded down to nothing."""
    (tiles, *rest), *others = site.function.attrs.get("plan") or [((),)]
    return replace(site.function, attrs={"plan": ((_with(tiles, 0, 0), *rest), *others)}) if tiles else None


@fault("plan-tiles")
def step_past_panel(site: Site) -> Damage:
    """A matmul's step is deeper than the panel that it is taken from."""
    if site.op.kind != "matmul" or not Matmul(site.op).contract:
        return None
    tiles, _, panel, *rest = site.function.attrs["plan"][0]
    return replace(site.function, attrs={"plan": ((tiles, tuple(size + 1 for size in panel), panel, *rest),)})


@fault("tile", "assign-memory", "generate-moves", "infer-dyn-shape", "allocate")
def offset_off_by_one(site: Site) -> Damage:
    """A view or copy starts one element late."""
    copy = Copy(site.op)
    if not copy.has_box:
        return None
    walked = [axis for axis, step in zip(copy.axes, copy.steps, strict=True) if step != 0]
    if not walked:
        return None
    axis = site.random.choice(walked)
    return with_attrs(site.op, offset=_with(copy.offset, axis, copy.offset[axis] + 1))


@fault("tile", "generate-moves")
def stride_lost(site: Site) -> Damage:
    """A copy repeats its first row or column, where it should step on."""
    copy = Copy(site.op)
    if not copy.has_box or has(site.op, Trait.STORES):
        return None
    walking = [k for k, step in enumerate(copy.steps) if step != 0]
    return with_attrs(site.op, steps=_with(copy.steps, site.random.choice(walking), 0)) if walking else None


@fault("tile", "generate-moves", "split-cores")
def trip_lost(site: Site) -> Damage:
    """A trip count is one too low, so the last tiles are lost."""
    trips = Loop(site.op).trips if site.op.kind == "for" else ()
    return with_attrs(site.op, trips=_with(trips, len(trips) - 1, maximum(trips[-1] - 1, 0))) if trips else None


@fault("tile", "double-buffer")
def trip_added(site: Site) -> Damage:
    """A trip count is one too high."""
    trips = Loop(site.op).trips if site.op.kind == "for" and Loop(site.op).parallel else ()
    return with_attrs(site.op, trips=_with(trips, 0, trips[0] + 1)) if trips else None


@fault("tile", "assign-memory")
def middle_tiles_lost(site: Site) -> Damage:
    """Every second trip of a loop reads the tiles of the trip before."""
    if site.op.kind != "for" or not Loop(site.op).vars or bounds(Loop(site.op).trips[-1])[0] < 2:
        return None
    name = Loop(site.op).vars[-1]

    def even(op: Op) -> list[Op]:
        if op.kind != "view":
            return [op]
        return [with_attrs(op, offset=tuple(substitute(at, {name: symbol(name) // 2 * 2}) for at in Copy(op).offset))]

    return replace(site.op, regions=(map_ops(site.op.regions[0], even),))


@fault("tile", "generate-moves")
def tail_unmasked(site: Site) -> Damage:
    """A tail tile is read whole."""
    return with_attrs(site.op, extent=None) if Copy(site.op).has_box and Shaped(site.op).extent is not None else None


@fault("tile", "assign-memory")
def accumulator_not_reset(site: Site) -> Damage:
    """A loop's accumulator starts with whatever its buffer held."""
    starts = site.op.kind == "fill" and any(
        op.kind == "for" and site.op.result.name in op.operands for op in site.later
    )
    return _unwritten(site.op) if starts else None


@fault("tile", "generate-moves", "infer-dyn-shape")
def accumulator_overwritten(site: Site) -> Damage:
    """A matmul overwrites its accumulator, where it should add to it."""
    accumulates = site.op.kind == "matmul" and len(site.op.operands) == 3
    return replace(site.op, operands=site.op.operands[:2]) if accumulates else None


@fault("tile")
def hoisted_too_far(site: Site) -> Damage:
    """A view is hoisted out of the loop whose variable it uses."""
    if site.op.kind != "for":
        return None
    body = site.op.regions[0]
    for op in body.ops:
        if op.kind == "view" and names_in(Copy(op).offset) & set(Loop(site.op).vars):
            rest = replace(body, ops=tuple(each for each in body.ops if each is not op))
            return [op, replace(site.op, regions=(rest,))]
    return None


@fault("assign-memory", "generate-moves")
def wrong_tier(site: Site) -> Damage:
    """A result is put in a tier that its unit cannot write."""
    if not has(site.op, Trait.COMPUTE) or site.op.kind == "fill":
        return None
    others = [tier for tier in site.target.tiers if tier not in (site.target.off_chip, site.op.result.type.tier)]
    return site.retyped(tier=site.random.choice(others)) if others else None


@fault("assign-memory")
def convert_dropped(site: Site) -> Damage:
    """A unit is left to read a view in DDR."""
    op = site.op
    if op.kind != "convert" or not site.target.is_shared(site.types[op.operands[0]].tier):
        return None
    if all(reader.kind == "view" for reader in site.function.ops if op.result.name in reader.operands):
        return None  # a view may bring its part on chip by itself
    return site.with_region(
        [*site.earlier, *(replace_uses(each, {op.result.name: op.operands[0]}) for each in site.later)]
    )


@fault("assign-memory")
def convert_in_place(site: Site) -> Damage:
    """A tile is converted to the tier that it is in."""
    if site.op.kind != "convert":
        return None
    between = site.fresh("between", site.op.result.type)
    return [replace(site.op, results=(between,)), replace(site.op, operands=(between.name,))]


@fault("assign-memory")
def view_left_unread(site: Site) -> Damage:
    """A view stays after its reader was rewritten."""
    if site.op.kind != "view":
        return None
    return [replace(site.op, results=(site.fresh("unread", site.op.result.type),)), site.op]


@fault("generate-moves")
def convert_left(site: Site) -> Damage:
    """A `convert` is not turned into a copy."""
    if site.op.kind != "copy_in":
        return None
    view = site.fresh("view", replace(site.op.result.type, tier=site.types[site.op.operands[0]].tier))
    convert = Op("convert", (view.name,), site.op.results, origin=site.op.origin)
    return [replace(with_attrs(site.op, pipe=None), kind="view", results=(view,)), convert]


@fault("generate-moves")
def path_missing(site: Site) -> Damage:
    """A move is routed over a path that the target lacks."""
    if site.op.kind != "copy_in":
        return None
    between = site.fresh("between", site.op.result.type)  # no target copies within one tier
    onward = Op("copy", (between.name,), site.op.results, {"pipe": named_pipe(site.op)}, origin=site.op.origin)
    return [replace(site.op, results=(between,)), onward]


@fault("generate-moves", "insert-sync")
def wrong_pipe(site: Site) -> Damage:
    """An instruction is issued on another pipe."""
    others = [pipe for pipe in site.target.pipes if pipe != named_pipe(site.op)]
    return with_attrs(site.op, pipe=site.random.choice(others)) if named_pipe(site.op) and others else None


@fault("generate-moves", "allocate", "insert-sync")
def copy_dropped(site: Site) -> Damage:
    """A copy-in is lost, and its buffer is read all the same."""
    return _unwritten(site.op) if site.op.kind == "copy_in" else None


@fault("infer-dyn-shape")
def valid_shape_missing(site: Site) -> Damage:
    """An op's output, or a copy-in, gets no valid shape."""
    if site.op.kind == "copy_in":
        return with_attrs(site.op, valid=None)
    return site.retyped(valid=None) if has(site.op, Trait.COMPUTE) else None


@fault("infer-dyn-shape")
def valid_shape_too_large(site: Site) -> Damage:
    """A valid extent is larger than its tile."""
    type_ = site.op.result.type if has(site.op, Trait.COMPUTE) else None
    return site.retyped(valid=_with(type_.valid, 0, type_.shape[0] + 1)) if type_ and type_.valid else None


@fault("infer-dyn-shape")
def valid_shape_too_small(site: Site) -> Damage:
    """A copy-in is told to move one row too few."""
    op = site.op
    if op.kind != "copy_in":
        return None
    whole = clamped(op)
    long = [k for k, size in enumerate(whole) if isinstance(size, Expr) or size > 1]
    if not long:
        return None
    valid = _with(whole, long[0], whole[long[0]] - 1)
    return replace(with_attrs(op, valid=valid), results=(Value(op.result.name, replace(op.result.type, valid=valid)),))
