/* The vector unit. */
#include <stdlib.h>

#include "portable.h"

void tg_unary(tg_core *core, tg_pipe pipe, tg_op op, const tg_tile *out, const tg_tile *x) {
    if (!tg_plays(core, pipe)) return;
    tg_lane lanes[LANES];
    tg_walk walk;
    EACH_RUN(walk, out, x) {
        tg_read(walk.runs[1], walk.count, lanes);
        tg_apply(op, x->dtype, walk.count, lanes, lanes);
        tg_write(walk.runs[0], walk.count, lanes);
    }
}

void tg_binary(tg_core *core, tg_pipe pipe, tg_op op, const tg_tile *out, const tg_tile *a, const tg_tile *b) {
    if (!tg_plays(core, pipe)) return;
    tg_lane left[LANES], right[LANES];
    tg_walk walk;
    EACH_RUN(walk, out, a, b) {
        tg_read(walk.runs[1], walk.count, left);
        tg_read(walk.runs[2], walk.count, right);
        tg_apply(op, a->dtype, walk.count, left, right);
        tg_write(walk.runs[0], walk.count, left);
    }
}

void tg_select(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *condition, const tg_tile *a,
               const tg_tile *b) {
    if (!tg_plays(core, pipe)) return;
    tg_lane chosen[LANES], left[LANES], right[LANES];
    tg_walk walk;
    EACH_RUN(walk, out, condition, a, b) {
        tg_read_bits(walk.runs[1], walk.count, chosen);
        tg_read_bits(walk.runs[2], walk.count, left);
        tg_read_bits(walk.runs[3], walk.count, right);
        for (tg_size k = 0; k < walk.count; k++) chosen[k] = chosen[k].u ? left[k] : right[k];
        tg_write_bits(walk.runs[0], walk.count, chosen);
    }
}

void tg_cast(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *x) {
    if (!tg_plays(core, pipe)) return;
    if (out->dtype == x->dtype) {
        tg_copy(core, pipe, out, x);
        return;
    }
    tg_lane lanes[LANES];
    tg_walk walk;
    EACH_RUN(walk, out, x) {
        tg_read(walk.runs[1], walk.count, lanes);
        tg_convert(out->dtype, x->dtype, walk.count, lanes);
        tg_write(walk.runs[0], walk.count, lanes);
    }
}

/* The value that combining leaves others alone with. */
static tg_lane neutral(tg_op combine, tg_dtype dtype) {
    const bool least = combine == TG_MAX;
    if (tg_kind_of(dtype) == FLOATING) {
        return (tg_lane){.f = combine == TG_ADD ? 0 : combine == TG_MUL ? 1 : least ? -INFINITY : INFINITY};
    }
    if (combine == TG_ADD || combine == TG_MUL) return (tg_lane){.u = combine == TG_MUL};
    const uint64_t ones = dtype == TG_BOOL ? 1 : UINT64_MAX >> (64 - tg_bits(dtype));
    if (tg_kind_of(dtype) == SIGNED) return (tg_lane){.u = least ? ~(ones >> 1) : ones >> 1};
    return (tg_lane){.u = least ? 0 : ones};
}

/* Totals stay in lanes until the end, so that a long sum rounds once and its order hardly matters. */
void tg_reduce(tg_core *core, tg_pipe pipe, tg_op combine, const tg_tile *out, const tg_tile *x) {
    if (!tg_plays(core, pipe)) return;
    const tg_size count = tg_product(out->shape, out->rank);
    tg_lane *totals = tg_allocate(count * (tg_size)sizeof *totals), lanes[LANES];
    const tg_tile kept = tg_dense(totals, TG_UINT64, tg_shape_of(out));
    for (tg_size k = 0; k < count; k++) totals[k] = neutral(combine, x->dtype);
    tg_walk walk;
    EACH_RUN(walk, x, &kept) {
        tg_read(walk.runs[0], walk.count, lanes);
        for (tg_size k = 0; k < walk.count; k++) {
            tg_apply(combine, x->dtype, 1, &totals[tg_skip(walk.runs[1], k).first / 64], &lanes[k]);
        }
    }
    EACH_RUN(walk, out, &kept) tg_write(walk.runs[0], walk.count, &totals[walk.runs[1].first / 64]);
    free(totals);
}

static tg_tile slice(tg_tile tile, int axis, tg_size index) {
    tile.first += index * tile.strides[axis];
    tile.shape[axis] = 1;
    return tile;
}

void tg_scan(tg_core *core, tg_pipe pipe, tg_op combine, const tg_tile *out, const tg_tile *x, int axis) {
    if (!tg_plays(core, pipe)) return;
    tg_copy(core, pipe, out, x);
    for (tg_size index = 1; index < out->shape[axis]; index++) {
        const tg_tile before = slice(*out, axis, index - 1), here = slice(*out, axis, index);
        tg_binary(core, pipe, combine, &here, &before, &here);
    }
}

void tg_fill(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_scalar *value) {
    if (!tg_plays(core, pipe)) return;
    uint64_t cell;
    const tg_run constant = tg_constant(value, out->dtype, &cell);
    tg_walk walk;
    EACH_RUN(walk, out) tg_move(walk.runs[0], constant, walk.count);
}

void tg_iota(tg_core *core, tg_pipe pipe, const tg_tile *out, int axis, tg_size start) {
    if (!tg_plays(core, pipe)) return;
    for (tg_size index = 0; index < out->shape[axis]; index++) {
        tg_fill(core, pipe, TENSORS(slice(*out, axis, index)), INTEGER(start + index));
    }
}

/* ---- Fixed point. Sums and products are unsigned, so that they wrap. ---- */

static int64_t clamped(int64_t x, int64_t low, int64_t high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* C leaves the right shift of a negative number to the compiler. */
static int64_t floor_shifted(int64_t x, int shift) { return x < 0 ? ~(~x >> shift) : x >> shift; }

static int64_t shifted(int64_t x, int shift, tg_rounding rounding) {
    if (shift == 0) return x;
    if (rounding == TG_TIES_TWICE) {
        const int first = shift < 31 ? shift : 31;
        return shifted(shifted(x, first, TG_TIES_UP), shift - first, TG_TIES_AWAY);
    }
    const bool is_even = ((uint64_t)x >> shift & 1) == 0;
    const bool tie_goes_down = rounding == TG_TIES_AWAY ? x < 0 : rounding == TG_TIES_EVEN && is_even;
    return floor_shifted((int64_t)((uint64_t)x + ((uint64_t)1 << (shift - 1)) - tie_goes_down), shift);
}

void tg_requantize(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *x, const tg_tile *multiplier,
                   const tg_tile *shift, tg_rounding rounding, int64_t zero, int64_t low, int64_t high) {
    if (!tg_plays(core, pipe)) return;
    tg_lane lanes[LANES], multipliers[LANES], shifts[LANES];
    tg_walk walk;
    EACH_RUN(walk, out, x, multiplier, shift) {
        tg_read(walk.runs[1], walk.count, lanes);
        tg_read(walk.runs[2], walk.count, multipliers);
        tg_read(walk.runs[3], walk.count, shifts);
        for (tg_size k = 0; k < walk.count; k++) {
            const int bits = (int)clamped((int64_t)shifts[k].u, 0, 62);
            const int64_t steps = shifted((int64_t)(lanes[k].u * multipliers[k].u), bits, rounding);
            lanes[k].u = (uint64_t)clamped((int64_t)((uint64_t)steps + (uint64_t)zero), low, high);
        }
        tg_write(walk.runs[0], walk.count, lanes);
    }
}

void tg_lookup(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *index, tg_size start, tg_size count,
               const int64_t *table) {
    if (!tg_plays(core, pipe)) return;
    tg_lane lanes[LANES];
    tg_walk walk;
    EACH_RUN(walk, out, index) {
        tg_read(walk.runs[1], walk.count, lanes);
        for (tg_size k = 0; k < walk.count; k++) {
            lanes[k].u = (uint64_t)table[clamped((int64_t)lanes[k].u, start, start + count - 1) - start];
        }
        tg_write(walk.runs[0], walk.count, lanes);
    }
}
