"""Faults that break the IR's form, or leave a graph pass's job undone."""

from dataclasses import replace

from tilegate.faults.injection import Damage, Site, fault
from tilegate.ir import Op, Type
from tilegate.ir.dtypes import FUNCTION
from tilegate.ir.rewrite import with_attrs
from tilegate.ops import PRIMITIVES, Trait, has
from tilegate.ops.attributes import Reduce


def _first_reader(site: Site) -> Op | None:
    names = {value.name for value in site.op.results}
    return next((op for op in site.later if names.intersection(op.reads)), None)


@fault("import", "normalize", "fold-constants", "simplify", "cse", "dce", "tile", "generate-moves")
def dangling_operand(site: Site) -> Damage:
    """An op is removed while another still reads it."""
    return [] if _first_reader(site) else None


@fault("import", "normalize", "cse", "fuse", "assign-memory")
def defined_too_late(site: Site) -> Damage:
    """An op is inserted after its first reader."""
    if (reader := _first_reader(site)) is None:
        return None
    later = list(site.later)
    later.insert(later.index(reader) + 1, site.op)
    return site.with_region([*site.earlier, *later])


@fault("import", "simplify", "inline-functions", "tile")
def name_reused(site: Site) -> Damage:
    """An op is copied, and the copy keeps its result's name."""
    return [site.op, replace(site.op)] if has(site.op, Trait.COMPUTE) else None


@fault("import", "simplify", "fuse", "assign-memory")
def attribute_lost(site: Site) -> Damage:
    """A rebuilt op loses a required attribute."""
    required = [key for key, attr in PRIMITIVES[site.op.kind].attrs.items() if attr.required]
    return with_attrs(site.op, **{site.random.choice(required): None}) if required else None


@fault("normalize", "fuse", "assign-memory")
def operand_lost(site: Site) -> Damage:
    """A rebuilt op loses an operand."""
    fewest = PRIMITIVES[site.op.kind].operands[0]
    return replace(site.op, operands=site.op.operands[: fewest - 1]) if fewest else None


@fault("import", "fold-constants", "tile")
def stale_result_type(site: Site) -> Damage:
    """A result keeps a dtype that its op no longer gives."""
    suits = has(site.op, Trait.COMPUTE) and site.op.result.type.dtype == "float32"
    return site.retyped(dtype="float16") if suits else None


@fault("import", "simplify")
def kept_dimension_lost(site: Site) -> Damage:
    """A reduction's result loses the axes that it should keep."""
    if site.op.kind != "reduce":
        return None
    sizes = enumerate(site.op.result.type.shape)
    return site.retyped(shape=tuple(size for axis, size in sizes if axis not in Reduce(site.op).axes))


@fault("fuse", "dce")
def callee_removed(site: Site) -> Damage:
    """A function is removed while something still names it."""
    if site.op.callee is None:
        return None
    return replace(
        site.module, functions={name: f for name, f in site.module.functions.items() if name != site.op.callee}
    )


@fault("cse")
def twin_left(site: Site) -> Damage:
    """Two equal ops both stay."""
    if not has(site.op, Trait.COMPUTE):
        return None
    return [site.op, replace(site.op, results=(site.fresh("twin", site.op.result.type),))]


def _alias(site: Site) -> Op:
    return Op("let", (), (site.fresh("alias", Type(FUNCTION)),), {"callee": site.op.callee}, origin=site.op.origin)


@fault("inline-primitives", "inline-functions")
def alias_left(site: Site) -> Damage:
    """A call still goes through an alias."""
    if site.op.kind != "call" or site.op.callee is None:
        return None
    return [alias := _alias(site), replace(site.op, operands=(alias.result.name, *site.op.operands), attrs={})]


@fault("dce")
def dead_let_left(site: Site) -> Damage:
    """A `let` that nothing uses stays."""
    return [_alias(site), site.op] if site.op.callee else None


@fault("copy-carries")
def carry_not_copied(site: Site) -> Damage:
    """A loop yields its own parameter, where the next value should be."""
    if site.op.kind != "loop" or not site.op.operands:
        return None
    body = site.op.regions[0]
    return replace(site.op, regions=(replace(body, yields=(body.params[0].name, *body.yields[1:])),))
