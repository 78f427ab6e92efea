/* The cube: operands are made dense in the accumulator's type, and multiplied by plain loops. */
#include <stdlib.h>

#include "portable.h"

/* c[m, n] += a[m, k] x b[k, n]. Four steps of depth at a time, so that a row of c is loaded a quarter as often. */
#define MULTIPLY(name, type)                                                                                   \
    static void name(void *out, const void *left, const void *right, tg_size m, tg_size k, tg_size n) {        \
        for (tg_size row = 0; row < m; row++) {                                                                \
            type *restrict c = (type *)out + row * n;                                                          \
            const type *restrict a = (const type *)left + row * k, *restrict b = right;                        \
            tg_size depth = k;                                                                                 \
            for (; depth >= 4; depth -= 4, a += 4, b += 4 * n) {                                               \
                for (tg_size j = 0; j < n; j++) {                                                              \
                    c[j] += (a[0] * b[j] + a[1] * b[n + j]) + (a[2] * b[2 * n + j] + a[3] * b[3 * n + j]);     \
                }                                                                                              \
            }                                                                                                  \
            for (; depth; depth--, a++, b += n) {                                                              \
                for (tg_size j = 0; j < n; j++) c[j] += a[0] * b[j];                                           \
            }                                                                                                  \
        }                                                                                                      \
    }

MULTIPLY(multiply_float32, float)
MULTIPLY(multiply_float64, double)
MULTIPLY(multiply_uint32, uint32_t)
MULTIPLY(multiply_uint64, uint64_t)

typedef struct {
    tg_dtype dtype;
    void (*multiply)(void *out, const void *left, const void *right, tg_size m, tg_size k, tg_size n);
} arithmetic;

/* Integers wrap, so the low bits of an unsigned product are right whatever the signs. */
static arithmetic arithmetic_of(tg_dtype accumulator) {
    if (accumulator == TG_FLOAT32) return (arithmetic){TG_FLOAT32, multiply_float32};
    if (accumulator == TG_FLOAT64) return (arithmetic){TG_FLOAT64, multiply_float64};
    if (tg_bits(accumulator) == 64) return (arithmetic){TG_UINT64, multiply_uint64};
    return (arithmetic){TG_UINT32, multiply_uint32};
}

static tg_tile scratch(tg_dtype dtype, tg_shape shape) {
    return tg_dense(tg_allocate(tg_dense_bytes(dtype, shape)), dtype, shape);
}

/* A dense copy of an operand, stretched over the batch axes of the result. */
static tg_tile packed(tg_core *core, tg_pipe pipe, const tg_tile *operand, tg_dtype dtype, const tg_tile *out,
                      int batch) {
    tg_tile whole = *operand;
    for (int axis = 0; axis < batch; axis++) whole.shape[axis] = out->shape[axis];
    const tg_tile copy = scratch(dtype, tg_shape_of(&whole));
    tg_cast(core, pipe, &copy, operand);
    return copy;
}

void tg_matmul(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *a, const tg_tile *b,
               const tg_tile *addend, int batch, int depth) {
    if (!tg_plays(core, pipe)) return;
    const tg_size m = tg_product(a->shape + batch, a->rank - batch - depth);
    const tg_size k = tg_product(a->shape + a->rank - depth, depth);
    const tg_size n = tg_product(b->shape + batch + depth, b->rank - batch - depth);
    const tg_size batches = tg_product(out->shape, batch);
    if (k != tg_product(b->shape + batch, depth) || batches * m * n != tg_product(out->shape, out->rank)) {
        tg_fault("the operands of a matmul differ in shape");
    }
    const arithmetic unit = arithmetic_of(out->dtype);
    const tg_tile left = packed(core, pipe, a, unit.dtype, out, batch);
    const tg_tile right = packed(core, pipe, b, unit.dtype, out, batch);
    const tg_tile sums = scratch(unit.dtype, tg_shape_of(out));
    if (addend) tg_cast(core, pipe, &sums, addend);
    for (tg_size index = 0; index < batches; index++) {
        const tg_size skipped = index * tg_bits(unit.dtype) / 8;
        unit.multiply(sums.data + skipped * m * n, left.data + skipped * m * k, right.data + skipped * k * n, m, k, n);
    }
    tg_cast(core, pipe, out, &sums);
    free(left.data);
    free(right.data);
    free(sums.data);
}
