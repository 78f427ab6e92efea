/* The copy engines. */
#include <inttypes.h>

#include "portable.h"

void tg_copy(tg_core *core, tg_pipe pipe, const tg_tile *to, const tg_tile *from) {
    if (!tg_plays(core, pipe)) return;
    tg_walk walk;
    EACH_RUN(walk, to, from) tg_move(walk.runs[0], walk.runs[1], walk.count);
}

static bool within(tg_size index, tg_size size) { return 0 <= index && index < size; }

/* Along the tile's last axis, of which only the middle may lie in the tensor. `at` is where the row starts there. */
static void load_row(tg_run row, const tg_tile *tile, const tg_tile *tensor, const tg_box *box, const tg_size *at,
                     tg_run fill) {
    const int last = tile->rank - 1;
    const tg_size count = last < 0 ? 1 : tile->shape[last], step = last < 0 ? 0 : box->steps[last];
    tg_run source = {tensor->data, tensor->first, 0, tensor->dtype};
    tg_size low = 0, high = count;
    for (int axis = 0; axis < tensor->rank; axis++) {
        source.first += at[axis] * tensor->strides[axis];
        if (step && axis == box->axes[last]) {
            source.step = step * tensor->strides[axis];
            while (low < high && !within(at[axis] + low * step, tensor->shape[axis])) low++;
            while (low < high && !within(at[axis] + (high - 1) * step, tensor->shape[axis])) high--;
        } else if (!within(at[axis], tensor->shape[axis])) {
            high = low;
        }
    }
    tg_move(row, fill, low);
    tg_move(tg_skip(row, low), tg_skip(source, low), high - low);
    tg_move(tg_skip(row, high), fill, count - high);
}

static void load_padded(const tg_tile *tile, const tg_tile *tensor, const tg_box *box, tg_run fill) {
    const int outer = tile->rank ? tile->rank - 1 : 0;
    for (tg_size number = 0, rows = tg_product(tile->shape, outer); number < rows; number++) {
        tg_run row = {tile->data, tile->first, tile->strides[outer], tile->dtype};
        tg_size at[TG_MAX_RANK], rest = number;
        for (int axis = 0; axis < tensor->rank; axis++) at[axis] = box->offset[axis];
        for (int t = outer - 1; t >= 0; rest /= tile->shape[t--]) {
            const tg_size index = rest % tile->shape[t];
            row.first += index * tile->strides[t];
            if (box->steps[t]) at[box->axes[t]] += index * box->steps[t];
        }
        load_row(row, tile, tensor, box, at, fill);
    }
}

void tg_load(tg_core *core, tg_pipe pipe, const tg_tile *tile, const tg_tile *tensor, const tg_box *box,
             const tg_scalar *fill) {
    if (!tg_plays(core, pipe)) return;
    uint64_t cell;
    if (fill && !tg_inside(tensor, box, tg_shape_of(tile))) {
        load_padded(tile, tensor, box, tg_constant(fill, tile->dtype, &cell));
    } else {
        tg_copy(core, pipe, tile, VIEW(tensor, box, tg_shape_of(tile)));
    }
}

void tg_store(tg_core *core, tg_pipe pipe, const tg_tile *tensor, const tg_box *box, const tg_tile *tile) {
    if (tg_plays(core, pipe)) tg_copy(core, pipe, VIEW(tensor, box, tg_shape_of(tile)), tile);
}

/* The box where every index is 0. */
static tg_tile at_index_zero(const tg_tile *tensor, tg_box box, int axis, const tg_tile *tile) {
    box.offset[axis] = 0;
    for (int t = 0; t < tile->rank; t++) box.steps[t] *= box.axes[t] != axis;
    return tg_view(tensor, &box, tg_shape_of(tile));
}

/* Element k of a walk through a tile, `at_index_zero` and the indices, as a place in the tensor. */
static tg_run indexed(const tg_walk *walk, tg_size k, const tg_tile *tensor, int axis) {
    const tg_size size = tensor->shape[axis];
    tg_lane index;
    tg_read(tg_skip(walk->runs[2], k), 1, &index);
    if (index.i >= size || index.i < (tg_kind_of(walk->runs[2].dtype) == SIGNED ? -size : 0)) {
        tg_fault("index %" PRId64 " is out of range for an axis of %" PRId64, index.i, size);
    }
    tg_run place = tg_skip(walk->runs[1], k);
    place.first += (index.i < 0 ? index.i + size : index.i) * tensor->strides[axis];
    return place;
}

void tg_gather(tg_core *core, tg_pipe pipe, const tg_tile *tile, const tg_tile *tensor, const tg_box *box, int axis,
               const tg_tile *indices) {
    if (!tg_plays(core, pipe)) return;
    const tg_tile origin = at_index_zero(tensor, *box, axis, tile);
    tg_walk walk;
    EACH_RUN(walk, tile, &origin, indices) {
        const tg_size alike = walk.runs[2].step ? 1 : walk.count; /* elements that share an index */
        for (tg_size k = 0; k < walk.count; k += alike) {
            tg_move(tg_skip(walk.runs[0], k), indexed(&walk, k, tensor, axis), alike);
        }
    }
}

static void update(tg_op combine, tg_run place, tg_run value) {
    if (combine == TG_IDENTITY) {
        tg_move(place, value, 1);
        return;
    }
    tg_lane old, new;
    tg_read(place, 1, &old);
    tg_read(value, 1, &new);
    tg_apply(combine, place.dtype, 1, &old, &new);
    tg_write(place, 1, &old);
}

void tg_scatter(tg_core *core, tg_pipe pipe, tg_op combine, const tg_tile *tensor, const tg_box *box, int axis,
                const tg_tile *indices, const tg_tile *tile) {
    if (!tg_plays(core, pipe)) return;
    const tg_tile origin = at_index_zero(tensor, *box, axis, tile);
    tg_walk walk;
    EACH_RUN(walk, tile, &origin, indices) {
        for (tg_size k = 0; k < walk.count; k++) {
            update(combine, indexed(&walk, k, tensor, axis), tg_skip(walk.runs[0], k));
        }
    }
}
