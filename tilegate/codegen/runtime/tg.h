/* The intrinsics that a generated program calls. To port tilegate to a device, implement this header.
 *
 * Every instruction names the pipe that runs it. A pipe runs its own instructions in order, and nothing but flags,
 * fences and barriers orders one pipe against another, so an instruction may return as soon as it is queued.
 * Its pointer arguments last only until it returns.
 */
#ifndef TG_H
#define TG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TG_MAX_RANK 16

typedef int64_t tg_size;
typedef int tg_pipe;

typedef enum {
    TG_BOOL,
    TG_INT2, TG_INT4, TG_INT8, TG_INT16, TG_INT32, TG_INT64,
    TG_UINT2, TG_UINT4, TG_UINT8, TG_UINT16, TG_UINT32, TG_UINT64,
    TG_FLOAT4_E2M1FN, TG_FLOAT6_E2M3FN, TG_FLOAT6_E3M2FN,
    TG_FLOAT8_E4M3FN, TG_FLOAT8_E4M3FNUZ, TG_FLOAT8_E5M2, TG_FLOAT8_E5M2FNUZ, TG_FLOAT8_E8M0FNU,
    TG_BFLOAT16, TG_FLOAT16, TG_FLOAT32, TG_FLOAT64,
    TG_DTYPES
} tg_dtype;

typedef enum {
    TG_IDENTITY, TG_NEG, TG_ABS, TG_NOT, TG_FLOOR, TG_ROUND,
    TG_SQRT, TG_EXP, TG_LOG, TG_ERF, TG_TANH, TG_SIN, TG_COS, TG_ATAN,
    TG_ADD, TG_SUB, TG_MUL, TG_DIV, TG_REM, TG_POW, TG_MIN, TG_MAX,
    TG_AND, TG_OR, TG_XOR, TG_SHL, TG_SHR, TG_EQ, TG_LT, TG_LE
} tg_op;

/* TG_TIES_TWICE rounds the first 31 bits of a shift up, and the rest away from zero. */
typedef enum { TG_TIES_EVEN, TG_TIES_UP, TG_TIES_AWAY, TG_TIES_TWICE } tg_rounding;

typedef struct {
    int rank;
    const tg_size *sizes;
} tg_shape;

/* The valid part of a tile, or a whole tensor. Places count bits, because some types are narrower than a byte. */
typedef struct {
    uint8_t *data;
    tg_size first;
    tg_dtype dtype;
    int rank;
    tg_size shape[TG_MAX_RANK], strides[TG_MAX_RANK];
} tg_tile;

/* Axis t of a tile walks axis axes[t] of a tensor, in steps of steps[t], from offset.
 * A step of 0 broadcasts, a negative step flips, and two tile axes on one tensor axis make a window. */
typedef struct {
    tg_size offset[TG_MAX_RANK], axes[TG_MAX_RANK], steps[TG_MAX_RANK];
} tg_box;

typedef struct {
    bool is_real;
    double real;
    int64_t integer;
} tg_scalar;

/* One core during one call. It takes trips index, index + count, ... of a loop that is spread over the cores. */
typedef struct {
    tg_size index, count;
    struct tg_host *host;
} tg_core;

/* Whoever runs the entry function. A port decides what is in it. */
typedef struct tg_host tg_host;

/* `tensors` holds the operands and then the results. */
typedef void tg_kernel(tg_core *core, const tg_tile *tensors, const tg_size *sizes);

/* ---- Descriptors. These are no instructions: they only work out addresses. ---- */

/* A tile in one of this core's tiers. Each row of `shape` starts aligned. */
tg_tile tg_tile_at(tg_core *core, int tier, tg_size address, tg_dtype dtype, tg_shape shape, tg_shape valid);
/* Dense tensors. The arena begins with any shared on-chip tiers, as program.h says, and goes on in DDR. */
tg_tile tg_weight(tg_host *host, tg_size address, tg_dtype dtype, tg_shape shape);
tg_tile tg_arena(tg_host *host, tg_size address, tg_dtype dtype, tg_shape shape);
tg_tile tg_reshape(const tg_tile *dense, tg_shape shape);
tg_tile tg_view(const tg_tile *source, const tg_box *box, tg_shape shape);

/* ---- Copies. A box has the shape of the tile. To touch anything outside a tensor is a fault. ---- */

/* Bit for bit, between types of one width. */
void tg_copy(tg_core *core, tg_pipe pipe, const tg_tile *to, const tg_tile *from);
/* If there is a `fill`, the box may leave the tensor, and that stands for whatever is outside. */
void tg_load(tg_core *core, tg_pipe pipe, const tg_tile *tile, const tg_tile *tensor, const tg_box *box,
             const tg_scalar *fill);
void tg_store(tg_core *core, tg_pipe pipe, const tg_tile *tensor, const tg_box *box, const tg_tile *tile);
/* The tensor's `axis` comes from `indices`, which broadcast to the tile. A negative index counts from the end. */
void tg_gather(tg_core *core, tg_pipe pipe, const tg_tile *tile, const tg_tile *tensor, const tg_box *box, int axis,
               const tg_tile *indices);
/* In row-major order. TG_IDENTITY overwrites; any other op combines with what is there. */
void tg_scatter(tg_core *core, tg_pipe pipe, tg_op combine, const tg_tile *tensor, const tg_box *box, int axis,
                const tg_tile *indices, const tg_tile *tile);

/* ---- Compute. Operands broadcast as numpy's do, and a result may lie exactly on an operand. ---- */

/* out[batch, rows, columns] = a[batch, rows, depth] x b[batch, depth, columns] + addend, in the type of `out`.
 * Each name is a group of axes, of which `batch` and `depth` say how many. `addend` may be NULL. */
void tg_matmul(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *a, const tg_tile *b,
               const tg_tile *addend, int batch, int depth);
/* TG_ROUND takes ties to even. */
void tg_unary(tg_core *core, tg_pipe pipe, tg_op op, const tg_tile *out, const tg_tile *x);
/* Integers wrap, truncate when divided, and give 0 when divided by it. TG_REM takes the sign of `a`.
 * NaN wins TG_MIN and TG_MAX. A shift by the width or more shifts everything out. */
void tg_binary(tg_core *core, tg_pipe pipe, tg_op op, const tg_tile *out, const tg_tile *a, const tg_tile *b);
void tg_select(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *condition, const tg_tile *a,
               const tg_tile *b);
/* To a float, the nearest. To an integer, truncated and then wrapped. */
void tg_cast(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *x);
/* x * multiplier / 2^shift to the nearest integer, plus `zero`, held between `low` and `high`. The product has 64 bits,
 * and the shift is held between 0 and 62. */
void tg_requantize(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *x, const tg_tile *multiplier,
                   const tg_tile *shift, tg_rounding rounding, int64_t zero, int64_t low, int64_t high);
/* table[index - start]. An index past either end gets that end's entry. */
void tg_lookup(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_tile *index, tg_size start, tg_size count,
               const int64_t *table);
/* Over the axes on which `out` has size 1. */
void tg_reduce(tg_core *core, tg_pipe pipe, tg_op combine, const tg_tile *out, const tg_tile *x);
/* Inclusive. */
void tg_scan(tg_core *core, tg_pipe pipe, tg_op combine, const tg_tile *out, const tg_tile *x, int axis);
void tg_fill(tg_core *core, tg_pipe pipe, const tg_tile *out, const tg_scalar *value);
void tg_iota(tg_core *core, tg_pipe pipe, const tg_tile *out, int axis, tg_size start);

/* ---- Synchronisation. ---- */

/* The k-th wait holds `destination` until `source` has finished all that came before the k-th set. */
void tg_set(tg_core *core, tg_pipe source, tg_pipe destination, tg_size id);
void tg_wait(tg_core *core, tg_pipe source, tg_pipe destination, tg_size id);
/* Joins the pipes of one core. */
void tg_fence(tg_core *core);

/* ---- The entry function's side. ---- */

/* Starts a kernel on the first `cores` cores. Each core's pipes are joined before it and after it. */
void tg_launch(tg_host *host, tg_kernel *kernel, tg_size cores, int operands, int results, const tg_tile *tensors,
               const tg_size *sizes);
/* Joins all cores. */
void tg_barrier(tg_host *host);
/* Reads the one bool that a branch or a loop goes by. */
bool tg_test(tg_host *host, const tg_tile *condition);
void tg_require_input(const tg_tile *inputs, int index, tg_dtype dtype, tg_shape shape);
/* Prints "fault: " and the message as a line of standard error, and ends the program. */
_Noreturn void tg_fault(const char *format, ...);

/* ---- What the generated program defines. ---- */

typedef struct {
    tg_size bytes, row_alignment;
} tg_tier;

typedef struct {
    int cores, pipes, flag_ids, tier_count, input_count, output_count;
    const tg_tier *tiers;
    tg_size weight_bytes;
    tg_size (*plan)(const tg_tile *inputs);
    void (*run)(tg_host *host, const tg_tile *inputs, tg_tile *outputs);
} tg_program;

extern const tg_program program;

#endif
