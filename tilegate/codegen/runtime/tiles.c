/* Descriptors, and walks through them. A descriptor is checked against its memory when it is made. */
#include <inttypes.h>

#include "portable.h"

tg_size tg_product(const tg_size *sizes, int count) {
    tg_size product = 1;
    for (int axis = 0; axis < count; axis++) product *= sizes[axis];
    return product;
}

tg_size tg_dense_bytes(tg_dtype dtype, tg_shape shape) {
    return (tg_product(shape.sizes, shape.rank) * tg_bits(dtype) + 7) / 8;
}

static tg_size round_up(tg_size size, tg_size multiple) { return (size + multiple - 1) / multiple * multiple; }

/* Gives the tile its shape and strides, and returns its bytes. A row is its last axis whose size is not 1. */
static tg_size lay_out(tg_tile *tile, tg_shape shape, tg_size row_bits) {
    tg_size stride = tg_bits(tile->dtype), unaligned = row_bits;
    tile->rank = shape.rank;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        tile->shape[axis] = shape.sizes[axis];
        tile->strides[axis] = stride;
        stride *= shape.sizes[axis];
        if (shape.sizes[axis] != 1) stride = round_up(stride, unaligned), unaligned = 1;
    }
    return (round_up(stride, row_bits) + 7) / 8;
}

static tg_tile placed(uint8_t *space, tg_size capacity, tg_size address, tg_dtype dtype, tg_shape shape,
                      tg_size row_bits) {
    tg_tile tile = {.dtype = dtype};
    const tg_size bytes = lay_out(&tile, shape, row_bits);
    if (address < 0 || bytes < 0 || address + bytes > capacity) {
        tg_fault("%" PRId64 " bytes at %" PRId64 " do not fit a memory of %" PRId64, bytes, address, capacity);
    }
    tile.data = space + address;
    return tile;
}

tg_tile tg_tile_at(tg_core *core, int tier, tg_size address, tg_dtype dtype, tg_shape shape, tg_shape valid) {
    uint8_t *space = core->host->memory->tiers[core->index * program.tier_count + tier];
    const tg_tier *limits = &program.tiers[tier];
    tg_tile tile = placed(space, limits->bytes, address, dtype, shape, 8 * limits->row_alignment);
    for (int axis = 0; axis < tile.rank; axis++) {
        if (valid.sizes[axis] < 0 || valid.sizes[axis] > shape.sizes[axis]) tg_fault("a valid shape exceeds its tile");
        tile.shape[axis] = valid.sizes[axis];
    }
    return tile;
}

tg_tile tg_weight(tg_host *host, tg_size address, tg_dtype dtype, tg_shape shape) {
    return placed(host->memory->weights, program.weight_bytes, address, dtype, shape, 1);
}

tg_tile tg_arena(tg_host *host, tg_size address, tg_dtype dtype, tg_shape shape) {
    return placed(host->memory->arena, host->memory->arena_bytes, address, dtype, shape, 1);
}

tg_tile tg_dense(void *data, tg_dtype dtype, tg_shape shape) {
    tg_tile tile = {.data = data, .dtype = dtype};
    lay_out(&tile, shape, 1);
    return tile;
}

tg_tile tg_reshape(const tg_tile *dense, tg_shape shape) {
    const tg_size count = tg_product(dense->shape, dense->rank);
    const tg_tile before = tg_dense(dense->data, dense->dtype, tg_shape_of(dense));
    if (tg_product(shape.sizes, shape.rank) != count) tg_fault("a reshape changes the number of elements");
    for (int axis = 0; count && axis < dense->rank; axis++) {
        if (dense->shape[axis] > 1 && dense->strides[axis] != before.strides[axis]) tg_fault("a reshape needs a copy");
    }
    tg_tile after = tg_dense(dense->data, dense->dtype, shape);
    after.first = dense->first;
    return after;
}

bool tg_inside(const tg_tile *tensor, const tg_box *box, tg_shape shape) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        tg_size low = box->offset[axis], high = low;
        for (int t = 0; t < shape.rank; t++) {
            if (box->axes[t] == axis) *(box->steps[t] < 0 ? &low : &high) += box->steps[t] * (shape.sizes[t] - 1);
        }
        if (low < 0 || high >= tensor->shape[axis]) return tg_product(shape.sizes, shape.rank) == 0;
    }
    return true;
}

tg_tile tg_view(const tg_tile *source, const tg_box *box, tg_shape shape) {
    if (!tg_inside(source, box, shape)) tg_fault("a copy leaves its tensor");
    tg_tile view = {.data = source->data, .first = source->first, .dtype = source->dtype, .rank = shape.rank};
    for (int axis = 0; axis < source->rank; axis++) view.first += box->offset[axis] * source->strides[axis];
    for (int t = 0; t < shape.rank; t++) {
        view.shape[t] = shape.sizes[t];
        view.strides[t] = box->steps[t] ? box->steps[t] * source->strides[box->axes[t]] : 0;
    }
    return view;
}

/* A tile's stride along an axis of the shape that it is broadcast to. */
static tg_size stretched(const tg_tile *tile, const tg_tile *whole, int axis) {
    const int own = axis - (whole->rank - tile->rank);
    if (own < 0 || tile->shape[own] == 1) return 0;
    if (tile->shape[own] != whole->shape[axis]) tg_fault("the operands of an instruction differ in shape");
    return tile->strides[own];
}

/* The walk's own axes go from the innermost out. Those that every tile crosses evenly become one. */
void tg_walk_start(tg_walk *walk, const tg_tile *const *tiles) {
    const tg_tile *whole = tiles[0];
    int count = 0, last = 0;
    for (; tiles[count]; count++) {
        walk->runs[count] = (tg_run){tiles[count]->data, tiles[count]->first, 0, tiles[count]->dtype};
        walk->strides[0][count] = 0;
    }
    walk->tiles = count, walk->count = 0, walk->shape[0] = 1, walk->index[0] = 0;
    walk->done = tg_product(whole->shape, whole->rank) == 0;
    for (int axis = whole->rank - 1; axis >= 0 && !walk->done; axis--) {
        if (whole->shape[axis] == 1) continue;
        tg_size strides[MAX_WALKED];
        bool even = walk->shape[last] > 1;
        for (int t = 0; t < count; t++) {
            strides[t] = stretched(tiles[t], whole, axis);
            even &= strides[t] == walk->strides[last][t] * walk->shape[last];
        }
        if (even) {
            walk->shape[last] *= whole->shape[axis];
            continue;
        }
        last += walk->shape[last] > 1;
        walk->shape[last] = whole->shape[axis], walk->index[last] = 0;
        for (int t = 0; t < count; t++) walk->strides[last][t] = strides[t];
    }
    walk->rank = last + 1;
    for (int t = 0; t < count; t++) walk->runs[t].step = walk->strides[0][t];
}

bool tg_walk_next(tg_walk *walk) {
    tg_size forward = walk->count;
    for (int axis = 0; axis < walk->rank && !walk->done; axis++, forward = 1) {
        const bool wraps = walk->index[axis] + forward == walk->shape[axis];
        const tg_size moved = wraps ? -walk->index[axis] : forward;
        walk->index[axis] += moved;
        for (int t = 0; t < walk->tiles; t++) walk->runs[t].first += moved * walk->strides[axis][t];
        if (!wraps) {
            walk->count = tg_min(LANES, walk->shape[0] - walk->index[0]);
            return true;
        }
    }
    return false;
}
