"""Faults in fitting a graph to its chip: in integer arithmetic, half precision, host ops and shared memory."""

from dataclasses import replace

from tilegate.faults.injection import Damage, Site, fault
from tilegate.ir import Expr
from tilegate.ir.rewrite import with_attrs
from tilegate.ir.sizes import maximum
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Call, Lookup, Requantize, Slice
from tilegate.ops.units import unit_for


@fault("lower-quantised")
def zero_point_dropped(site: Site) -> Damage:
    """A requantisation forgets the zero point of its result."""
    return with_attrs(site.op, zero=0) if site.op.kind == "requantize" and Requantize(site.op).zero else None


@fault("lower-quantised")
def table_shifted(site: Site) -> Damage:
    """An activation's table is read one entry off."""
    if site.op.kind != "lookup":
        return None
    table = Lookup(site.op).table
    return with_attrs(site.op, table=(*table[1:], table[-1])) if len(set(table)) > 1 else None


@fault("narrow-floats")
def halves_confused(site: Site) -> Damage:
    """A float32 result is narrowed by way of bfloat16, which keeps three bits fewer than float16."""
    op = site.op
    if op.kind != "cast" or (site.types[op.operands[0]].dtype, op.result.type.dtype) != ("float32", "float16"):
        return None
    coarse = site.fresh("coarse", replace(op.result.type, dtype="bfloat16"))
    return [replace(op, results=(coarse,), attrs={"dtype": "bfloat16"}), replace(op, operands=(coarse.name,))]


@fault("offload")
def lacking_op_kept(site: Site) -> Damage:
    """An op that no unit has is left on the chip."""
    op = site.op
    if "host" in op.attrs and has(op, Trait.COMPUTE) and unit_for(op, site.types, site.target) is None:
        return replace(op, attrs={key: value for key, value in op.attrs.items() if key != "host"})
    return None


@fault("stripe")
def halo_misplaced(site: Site) -> Damage:
    """Each stripe but the first is read from a row too early."""
    if site.op.kind != "slice" or not any(isinstance(each, Expr) for each in Slice(site.op).start):
        return None
    if site.types[site.op.operands[0]].shape == site.op.result.type.shape:
        return None  # it takes all that there is, so it can only start at 0
    starts = (maximum(0, each - 1) if isinstance(each, Expr) else each for each in Slice(site.op).start)
    return with_attrs(site.op, start=tuple(starts))


@fault("place-tensors")
def live_operand_overwritten(site: Site) -> Damage:
    """A call writes its result over an operand that a later call still reads."""
    if site.op.kind != "call" or Call(site.op).in_place is not None:
        return None
    made = {value.name for op in site.earlier if op.kind == "call" for value in op.results}
    read_later = {name for op in site.later for name in op.reads}
    for index, name in enumerate(site.op.operands):
        if name in made & read_later and site.types[name] == site.op.results[0].type:
            return with_attrs(site.op, in_place=index)
    return None


@fault("place-tensors")
def tensor_left_behind(site: Site) -> Damage:
    """A tensor stays off the chip, while its kernels look for it on the chip."""
    is_on_chip = site.op.kind == "call" and site.op.results[0].type.tier in site.target.shared_on_chip
    return site.retyped(tier=None) if is_on_chip else None
