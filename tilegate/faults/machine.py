"""Faults in sharing work among cores, in addresses, and in synchronisation."""

from dataclasses import replace

from tilegate.faults.injection import Damage, Site, fault
from tilegate.ir import Op, Region
from tilegate.ir.rewrite import map_ops, map_types, with_attrs, with_body
from tilegate.ir.sizes import bounds
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Flag, Loop, named_pipe


@fault("split-cores")
def loop_not_shared(site: Site) -> Damage:
    """Every core runs all the trips of a loop."""
    return with_attrs(site.op, spread=None) if Loop(site.op).spread else None


@fault("split-cores")
def reduction_shared(site: Site) -> Damage:
    """A loop that carries a sum is shared among cores."""
    return with_attrs(site.op, spread=True) if site.op.kind == "for" and site.op.operands else None


@fault("split-cores")
def too_many_cores(site: Site) -> Damage:
    """A kernel is launched on one core more than there is."""
    return replace(site.function, attrs={"cores": site.target.cores + 1}) if Loop(site.op).spread else None


@fault("double-buffer")
def counter_lost(site: Site) -> Damage:
    """A loop with rotating buffers does not count its trips."""
    return with_attrs(site.op, counter=None) if Loop(site.op).counter else None


def _is_placed_tile(site: Site) -> bool:
    instruction = site.function.primitive and named_pipe(site.op) is not None
    return instruction and site.op.result.type.address is not None and site.op.result.name not in site.region.yields


@fault("allocate")
def live_buffers_overlap(site: Site) -> Damage:
    """A tile is put where another is still live."""
    if not _is_placed_tile(site):
        return None
    needed = {name for op in site.later for name in op.reads}
    for other in (value.type for op in site.earlier for value in op.results if value.name in needed):
        if other.tier == site.op.result.type.tier and other.address is not None:
            return site.retyped(address=other.address)
    return None


@fault("allocate")
def run_in_place(site: Site) -> Damage:
    """An op that cannot run in place writes over its own operand."""
    if _is_placed_tile(site) and site.op.kind in ("reduce", "matmul", "cast", "gather_in"):
        operand = site.types[site.op.operands[1 if site.op.kind == "gather_in" else 0]]
        return site.retyped(address=operand.address) if operand.tier == site.op.result.type.tier else None
    return None


@fault("allocate")
def misaligned(site: Site) -> Damage:
    """A tile does not start on its tier's alignment."""
    return site.retyped(address=site.op.result.type.start + 4) if _is_placed_tile(site) else None


@fault("allocate")
def past_capacity(site: Site) -> Damage:
    """A tile is put past the end of its tier."""
    if not _is_placed_tile(site):
        return None
    return site.retyped(address=site.target.tiers[str(site.op.result.type.tier)].capacity)


@fault("allocate")
def accumulator_moved(site: Site) -> Damage:
    """A loop writes its next value somewhere other than where it will read it."""
    if named_pipe(site.op) and site.op.result.name in site.region.yields and not has(site.op, Trait.STORES):
        type_ = site.op.result.type
        return site.retyped(address=type_.start + site.target.tiers[str(type_.tier)].alignment)
    return None


@fault("allocate")
def tensor_freed_early(site: Site) -> Damage:
    """In DDR, a kernel's result is put over a tensor that a later kernel still reads."""
    if site.op.kind != "call":
        return None
    needed = {name for op in site.later for name in op.reads}
    live = [v.type.address for op in site.earlier if op.kind == "call" for v in op.results if v.name in needed]
    if not live:
        return None
    moved = {site.op.result.name}
    for op in site.later:
        if op.kind == "reshape" and op.operands[0] in moved:
            moved.add(op.result.name)
    body = map_types(site.function.body, lambda v: replace(v.type, address=live[-1]) if v.name in moved else v.type)
    return with_body(site.function, body)


@fault("insert-sync")
def flag_dropped(site: Site) -> Damage:
    """Reusing a buffer drops a flag: its sets and its waits alike."""
    if site.op.kind != "wait":
        return None
    low, high = bounds(Flag(site.op).id)

    def others(op: Op) -> list[Op]:
        mine = has(op, Trait.FLAG) and Flag(op).pipes == Flag(site.op).pipes and low <= bounds(Flag(op).id)[0] <= high
        return [] if mine else [op]

    return with_body(site.function, map_ops(site.function.body, others))


@fault("insert-sync")
def wait_dropped(site: Site) -> Damage:
    """A wait is lost, and its set stays."""
    return [] if site.op.kind == "wait" else None


@fault("insert-sync")
def set_dropped(site: Site) -> Damage:
    """A set is lost, so its wait never ends."""
    return [] if site.op.kind == "set" else None


@fault("insert-sync")
def wait_in_skipped_loop(site: Site) -> Damage:
    """A wait sits in a loop that takes no trip."""
    loop = Op("for", (), (), {"vars": ("never",), "trips": (0,)}, (Region((), (site.op,)),), site.op.origin)
    return loop if site.op.kind == "wait" else None


@fault("insert-sync")
def primed_twice(site: Site) -> Damage:
    """A double buffer's flag is primed once too often."""
    priming = site.region is site.function.body and all(op.kind == "set" for op in (*site.earlier, site.op))
    return [site.op, replace(site.op)] if priming else None


@fault("insert-sync")
def load_ahead_of_wait(site: Site) -> Damage:
    """Pipelining moves a copy ahead of the wait that frees its buffer."""
    op, later = site.op, site.later
    if op.kind == "wait" and later and has(later[0], Trait.COPY) and named_pipe(later[0]) == Flag(op).destination:
        return site.with_region([*site.earlier, later[0], op, *later[1:]])
    return None


@fault("insert-sync")
def flag_id_out_of_range(site: Site) -> Damage:
    """A flag takes an id that the target does not have."""
    return with_attrs(site.op, id=site.target.flag_ids) if site.op.kind == "set" else None


@fault("insert-sync")
def barrier_dropped(site: Site) -> Damage:
    """A barrier between two kernels is lost."""
    return [] if site.op.kind == "barrier" else None
