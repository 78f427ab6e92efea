"""Computes a rounded affine form in fixed point, no further from it than float32 arithmetic would be."""

import math
from dataclasses import replace

import numpy as np

from tilegate.ir.dtypes import Array, limits
from tilegate.ops.fixed_point import MAX_SHIFT
from tilegate.passes.quantised.forms import Affine, Rounded, Term, compact, require
from tilegate.passes.writer import GraphWriter

MULTIPLIER_BITS = 31
SPARE_BITS = 5  # that a multiplier can lose, and still be finer than a float32
LEAST_FRACTION_BITS = 21  # with fewer, a result could be off by more than a float32 of half a step is
# A bias that was quantised at the accumulator's scale is a whole number of its steps, but for this many roundings.
BIAS_ERROR = 4 * 2.0**-24


def requantised(graph: GraphWriter, rounded: Rounded, dtype: str, has_tables: bool) -> str:
    """Add the ops that give a rounded form as integers of a type that it fits."""
    form, (least, most) = rounded.steps, limits(dtype)
    require(not form.only_for_max and least <= rounded.zero <= most)
    ends = np.clip(np.rint([form.low, form.high]) + rounded.zero, rounded.low, rounded.high)
    require(least <= ends[0] and ends[1] <= most)
    for term in form.terms:
        require(not term.is_rounded or np.abs(term.scale).max() <= 2.0**-LEAST_FRACTION_BITS)
    if (whole := _in_one_term(form)) is not None:
        whole = _with_idle_channels_shrunk(whole, ends - rounded.zero)
        value = centred(graph, whole) if whole.zero.any() else whole.value
        multiplier, shift = _multiplier_and_shift(whole.scale)
    else:
        value, bits = _in_fixed_point(graph, form, has_tables)
        multiplier, shift = np.ones(()), np.array(bits)
    attrs = {"zero": (rounded.zero, 0), "low": (int(ends[0]), least), "high": (int(ends[1]), most)}
    given = {key: number for key, (number, default) in attrs.items() if number != default}
    operands = (graph.literal(compact(each), "int32") for each in (multiplier, shift))
    result = graph.add("requantize", value, *operands, dtype=dtype, rounding="even", **given)
    for move in form.moves:
        result = graph.again(move, result)
    return result


def centred(graph: GraphWriter, term: Term) -> str:
    """Add the ops that give `value − zero`, in 32 bits if it fits them."""
    value = graph.cast(term.value, "int32" if max(term.reach, -term.low, term.high) < 2**31 else "int64")
    return graph.add("sub", value, graph.literal(term.zero, graph.types[value].dtype)) if term.zero.any() else value


def _in_one_term(form: Affine) -> Term | None:
    """Fold the offset into the zero point, if there is one term and the offset is a whole number of its steps."""
    [term, *others] = form.terms
    if others or not term.scale.all():
        return None
    bias = form.offset / term.scale
    if (np.abs(bias - np.rint(bias)) > BIAS_ERROR * np.abs(bias)).any():
        return None
    folded = replace(term, zero=compact(term.zero - np.rint(bias)))
    return folded if folded.reach < 2**32 else None


def _with_idle_channels_shrunk(term: Term, ends: Array) -> Term:
    """Bring a bias that would overflow 32 bits within them, in the channels whose result it alone decides.

    Quantisers give a channel of near-zero weights such a bias, and all the others would pay for 64 bits.
    """
    if term.reach < 2**31:
        return term
    is_huge = np.maximum(term.high - term.zero, term.zero - term.low) >= 2**31
    scale, zero = np.where(is_huge, 2 * term.scale, term.scale), np.where(is_huge, np.rint(term.zero / 2), term.zero)
    low, high = (np.rint(scale * (end - zero)).clip(*ends) for end in (term.low - 1, term.high + 1))
    return replace(term, scale=scale, zero=zero) if ((low == high) | ~is_huge).all() else term


def _multiplier_and_shift(scale: Array) -> tuple[Array, Array]:
    _, exponent = np.frexp(scale)
    shift = np.minimum(MULTIPLIER_BITS - exponent, MAX_SHIFT)
    require((shift >= 0).all())
    if shift.max() - shift.min() <= SPARE_BITS:  # one shift for all channels saves each tile a load
        shift = shift.min()
    return np.clip(np.rint(np.ldexp(scale, shift)), 1 - 2**31, 2**31 - 1), shift


def _in_fixed_point(graph: GraphWriter, form: Affine, has_tables: bool) -> tuple[str, int]:
    """Add up the terms and the offset, each times a power of two. Return the sum and that power."""
    largest = 1 + float(np.abs(form.offset).max() + sum(np.abs(term.scale).max() * term.reach for term in form.terms))
    is_small = form.offset.size == 1 and all(term.is_uniform and term.high - term.low < 256 for term in form.terms)
    bits = 31 - math.ceil(math.log2(largest + 1))
    if has_tables and is_small and bits >= LEAST_FRACTION_BITS:
        offsets = [form.offset, *[np.zeros(())] * len(form.terms)]
        parts = [_looked_up(graph, term, offset, bits) for term, offset in zip(form.terms, offsets, strict=False)]
    else:
        bits = MAX_SHIFT - math.ceil(math.log2(largest))
        require(bits - math.log2(1 + max(term.reach for term in form.terms)) >= LEAST_FRACTION_BITS)
        parts = [_multiplied(graph, term, bits) for term in form.terms]
        if form.offset.any():
            parts.append(graph.literal(np.rint(np.ldexp(form.offset, bits)), "int64"))
    total = parts[0]
    for part in parts[1:]:
        total = graph.add("add", total, part)
    return total, bits


def _looked_up(graph: GraphWriter, term: Term, offset: Array, bits: int) -> str:
    values = term.scale * (np.arange(term.low, term.high + 1) - term.zero) + offset
    table = tuple(np.rint(np.ldexp(values, bits)).astype(np.int64).tolist())
    return graph.add("lookup", term.value, dtype="int32", start=term.low, table=table)


def _multiplied(graph: GraphWriter, term: Term, bits: int) -> str:
    wide = graph.cast(centred(graph, term), "int64")
    return graph.add("mul", wide, graph.literal(np.rint(np.ldexp(term.scale, bits)), "int64"))
