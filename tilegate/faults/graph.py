"""Faults that leave the IR well formed and change what it computes, so that only numerics can see them."""

from dataclasses import replace

import numpy as np

from tilegate.faults.injection import Damage, Site, fault
from tilegate.ir import Constant, Expr, Op, Value
from tilegate.ir.dtypes import holds, is_float, is_integer
from tilegate.ir.rewrite import Names, replace_uses, with_attrs
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Cast, Const, Fill, Pad, Reduce, Transpose
from tilegate.ops.typing import plain

_LOOKALIKES = {"add": "sub", "sub": "add", "mul": "add", "div": "mul", "max": "min", "min": "max", "erf": "tanh"}


def _bypassed(site: Site, name: str) -> Damage:
    """Remove the site's op, so that everything reads `name` where it read the result."""
    names = {site.op.result.name: name}
    ops = [*site.earlier, *(replace_uses(op, names) for op in site.later)]
    return site.with_region(ops, [names.get(each, each) for each in site.region.yields])


@fault("import", "normalize", "simplify", "fuse", "plan-tiles", "tile", "generate-moves", "double-buffer")
def swapped_operands(site: Site) -> Damage:
    """The operands of an op that does not commute change places."""
    op = site.op
    if op.kind in ("sub", "div", "pow", "lt", "le", "select") and op.operands[-1] != op.operands[-2]:
        return replace(op, operands=(*op.operands[:-2], op.operands[-1], op.operands[-2]))
    return None


@fault("import", "resolve-globals", "narrow-floats", "fold-constants", "fuse", "tile", "assign-memory", "allocate")
def wrong_constant(site: Site) -> Damage:
    """A scalar constant is off."""
    op = site.op
    if op.kind != "fill" or not is_float(Fill(op).dtype):
        return None
    value = Fill(op).value
    return with_attrs(op, value=value * 2 + 1.0) if not isinstance(value, Expr) and abs(value) < 1e4 else None


@fault("import", "fold-constants", "dce")
def wrong_weight_layout(site: Site) -> Damage:
    """A weight is read in column-major order."""
    array = Const(site.op).value.array if site.op.kind == "const" else None
    if array is not None and sum(size > 1 for size in array.shape) > 1:
        return with_attrs(site.op, value=Constant(array.T.reshape(array.shape)))
    return None


@fault("import", "simplify", "fuse", "inline-functions", "tile", "infer-dyn-shape", "split-cores", "insert-sync")
def lookalike_matched(site: Site) -> Damage:
    """A pattern matches an op that only looks like it: a difference for a sum, or `tanh` for `erf`."""
    fits = site.op.kind in _LOOKALIKES and is_float(site.op.result.type.dtype)
    return replace(site.op, kind=_LOOKALIKES[site.op.kind]) if fits else None


@fault("import", "lower-quantised", "simplify", "fuse", "stripe", "tile", "generate-moves")
def wrong_pad_value(site: Site) -> Damage:
    """A fusion changes the value that padding has."""
    key = "value" if site.op.kind == "pad" else "fill"
    if key in site.op.attrs:
        return with_attrs(site.op, **{key: type(site.op.attrs[key])(site.op.attrs[key] == 0)})
    return None


@fault("import", "fold-constants", "fuse")
def padding_shifted(site: Site) -> Damage:
    """Padding goes on the wrong side."""
    op = site.op
    if op.kind == "pad" and any(amount != 0 for amount in Pad(op).low):
        both = tuple(a + b for a, b in zip(Pad(op).low, Pad(op).high, strict=True))
        return with_attrs(op, low=(0,) * len(both), high=both)
    return None


@fault("import", "simplify", "fuse")
def permutation_ignored(site: Site) -> Damage:
    """A transpose loses its permutation and becomes a reshape."""
    if site.op.kind != "transpose":
        return None
    shape = site.op.result.type.shape
    moved = [axis for axis, size in zip(Transpose(site.op).perm, shape, strict=True) if size != 1]
    return replace(site.op, kind="reshape", attrs={"shape": shape}) if moved != sorted(moved) else None


@fault("normalize", "cse", "fuse", "tile")
def wrong_reduction(site: Site) -> Damage:
    """A reduction loses its `combine` attribute to another's: a maximum for a sum, a minimum for a maximum."""
    if site.op.kind == "reduce":
        return with_attrs(site.op, combine="min" if Reduce(site.op).combine == "max" else "max")
    return None


@fault("import", "simplify", "dce", "inline-primitives", "tile")
def live_op_removed(site: Site) -> Damage:
    """An op that matters is taken for an identity, and its readers get its operand."""
    op = site.op
    if has(op, Trait.ELEMENTWISE) and site.types[op.operands[0]] == op.result.type and op.kind != "identity":
        return _bypassed(site, op.operands[0]) if op.result.name not in site.region.yields else None
    return None


@fault("normalize", "cse")
def unequal_ops_merged(site: Site) -> Damage:
    """Two ops of one kind and type are merged, though their operands or attributes differ."""
    op = site.op
    if not has(op, Trait.COMPUTE) or not op.operands:
        return None
    for other in reversed(site.earlier):
        alike = other.kind == op.kind and other.result.type == op.result.type
        if alike and (other.operands, other.attrs) != (op.operands, op.attrs):
            return _bypassed(site, other.result.name)
    return None


@fault("simplify", "fuse", "tile")
def accumulator_narrowed(site: Site) -> Damage:
    """A sum or a matmul is gathered in float16."""
    op = site.op
    if (op.kind == "matmul" or op.attrs.get("combine") == "add") and op.result.type.dtype == "float32":
        return _round_trip(site, "float16")
    return None


@fault("import", "fold-constants")
def integers_through_floats(site: Site) -> Damage:
    """Integers are folded through floats, and lose their low bits."""
    op = site.op
    if op.kind not in ("const", "fill") or not is_integer(op.result.type.dtype):
        return None
    value = Const(op).value.array if op.kind == "const" else Fill(op).value
    if isinstance(value, Expr):
        return None
    exact = np.asarray(value)
    loses_bits = (exact.astype(np.float32).astype(object) != exact.astype(object)).any()
    return _round_trip(site, "float32") if loses_bits else None


def _round_trip(site: Site, dtype: str) -> list[Op]:
    op, names = site.op, Names(site.types)
    exact = Value(names.fresh("exact"), op.result.type)
    narrow = Value(names.fresh("narrow"), replace(op.result.type, dtype=dtype))
    casts = [
        Op("cast", (source.name,), (result,), {"dtype": result.type.dtype}, origin=op.origin)
        for source, result in ((exact, narrow), (narrow, op.result))
    ]
    return [replace(op, results=(exact,)), *casts]


@fault("import", "simplify")
def lossy_cast_dropped(site: Site) -> Damage:
    """Two casts are merged, though the first one rounds."""
    op = site.op
    for first in (each for each in site.earlier if op.kind == each.kind == "cast" and each.result.name in op.operands):
        if not holds(Cast(first).dtype, site.types[first.operands[0]].dtype):
            same = site.types[first.operands[0]] == op.result.type
            return _bypassed(site, first.operands[0]) if same else replace(op, operands=first.operands)
    return None


@fault("import", "simplify", "tile")
def ties_rounded_up(site: Site) -> Damage:
    """Rounding is done as `floor(x + 0.5)`, so ties no longer go to even."""
    op = site.op
    if op.kind != "round":
        return None
    half, total = site.fresh("half", replace(op.result.type, shape=())), site.fresh("shifted", op.result.type)
    return [
        Op("fill", (), (half,), {"dtype": half.type.dtype, "shape": (), "value": 0.5}, origin=op.origin),
        Op("add", (*op.operands, half.name), (total,), origin=op.origin),
        replace(op, kind="floor", operands=(total.name,)),
    ]


@fault("import", "normalize", "simplify")
def broadcast_lost(site: Site) -> Damage:
    """An operand that varies along an axis is taken to be the same all along it."""
    op = site.op
    if op.kind not in ("add", "mul") or site.types[op.operands[0]].shape != op.result.type.shape:
        return None
    other = site.types[op.operands[1]]
    if not any(isinstance(size, int) and size > 1 for size in other.shape):
        return None
    shape = tuple(1 if isinstance(size, int) and size > 1 else size for size in other.shape)
    first = site.fresh("first", replace(other, shape=shape))
    attrs = {"start": (0,) * other.rank, "step": (1,) * other.rank, "shape": shape}
    return [
        Op("slice", op.operands[1:], (first,), attrs, origin=op.origin),
        replace(op, operands=(op.operands[0], first.name)),
    ]


@fault("fuse", "inline-primitives", "dce", "copy-carries")
def arguments_swapped(site: Site) -> Damage:
    """A call passes an argument of the right type from the wrong layer."""
    op = site.op
    if op.kind != "call":
        return None
    for index, name in enumerate(op.operands):
        others = [
            v.name
            for each in site.earlier
            for v in each.results
            if v.type == site.types[name] and v.name not in op.operands
        ]
        if others and site.types[name].rank:
            return replace(op, operands=(*op.operands[:index], site.random.choice(others), *op.operands[index + 1 :]))
    return None


@fault("inline-primitives", "dce", "inline-functions")
def wrong_callee(site: Site) -> Damage:
    """A call goes to another function with the same signature."""

    def signature(name: str) -> object:
        function = site.module.functions[name]
        return [
            plain(function.types[each]) for each in (*(p.name for p in function.body.params), *function.body.yields)
        ]

    callee = site.op.callee
    if site.op.kind != "call" or callee is None:
        return None
    digests = site.module.digests
    for other in site.module.kernels:
        if digests[other.name] != digests[callee] and signature(other.name) == signature(callee):
            return with_attrs(site.op, callee=other.name)
    return None
