/* What the files of the portable implementation share. A port needs none of it. */
#ifndef TG_PORTABLE_H
#define TG_PORTABLE_H

#include "shorthand.h"

/* ---- elements.c: elements of any type, a run at a time. ---- */

typedef enum { BOOLEAN, SIGNED, UNSIGNED, FLOATING } tg_kind;

/* One element: its raw bits, or its value in the widest type of its kind. */
typedef union {
    uint64_t u;
    int64_t i;
    double f;
} tg_lane;

enum { LANES = 128 };

/* Evenly spaced elements. */
typedef struct {
    uint8_t *data;
    tg_size first, step;
    tg_dtype dtype;
} tg_run;

int tg_bits(tg_dtype dtype);
tg_kind tg_kind_of(tg_dtype dtype);
void tg_read_bits(tg_run run, tg_size count, tg_lane *lanes);
void tg_write_bits(tg_run run, tg_size count, const tg_lane *lanes);
void tg_read(tg_run run, tg_size count, tg_lane *lanes);
/* Rounds or wraps the values, and leaves their bits in `lanes`. */
void tg_write(tg_run run, tg_size count, tg_lane *lanes);
void tg_move(tg_run to, tg_run from, tg_size count);
void tg_convert(tg_dtype to, tg_dtype from, tg_size count, tg_lane *lanes);
/* A run that repeats the value, which it keeps in `cell`. */
tg_run tg_constant(const tg_scalar *value, tg_dtype dtype, uint64_t *cell);

static inline tg_run tg_skip(tg_run run, tg_size count) {
    run.first += count * run.step;
    return run;
}

/* ---- floats.c ---- */

double tg_decode_float(tg_dtype dtype, uint64_t bits);
uint64_t tg_encode_float(tg_dtype dtype, double value);

/* ---- arithmetic.c: a[k] = op(a[k], b[k]). ---- */

void tg_apply(tg_op op, tg_dtype dtype, tg_size count, tg_lane *a, const tg_lane *b);

/* ---- tiles.c ---- */

enum { MAX_WALKED = 4 };

/* Goes through tiles together in row-major order, a run of up to LANES elements at a time. */
typedef struct {
    tg_size count;
    tg_run runs[MAX_WALKED];
    int tiles, rank;
    bool done;
    tg_size shape[TG_MAX_RANK], index[TG_MAX_RANK], strides[TG_MAX_RANK][MAX_WALKED];
} tg_walk;

/* The first tile gives the shape, and the others broadcast to it. */
void tg_walk_start(tg_walk *walk, const tg_tile *const *tiles);
bool tg_walk_next(tg_walk *walk);
#define EACH_RUN(walk, ...) \
    for (tg_walk_start(&walk, (const tg_tile *[]){__VA_ARGS__, NULL}); tg_walk_next(&walk);)

static inline tg_shape tg_shape_of(const tg_tile *tile) { return (tg_shape){tile->rank, tile->shape}; }
tg_size tg_product(const tg_size *sizes, int count);
tg_size tg_dense_bytes(tg_dtype dtype, tg_shape shape);
tg_tile tg_dense(void *data, tg_dtype dtype, tg_shape shape);
bool tg_inside(const tg_tile *tensor, const tg_box *box, tg_shape shape);

/* ---- main.c ---- */

/* Ends the program for what is not its own fault, such as a missing file. */
_Noreturn void tg_give_up(const char *format, ...);
/* Zeroed, and never NULL. */
void *tg_allocate(tg_size bytes);

/* ---- The machine's memory, and how it is run: serial.c or threads.c. ---- */

typedef struct {
    uint8_t *weights, *arena;
    tg_size arena_bytes;
    uint8_t **tiers; /* by core, then by tier */
    /* If it is set, it is shown the results of each call while all cores stand still. */
    void (*after_call)(const tg_tile *results, int count);
} tg_memory;

struct tg_host {
    const tg_memory *memory;
    int core;
    tg_pipe pipe;
};

void tg_execute(const tg_memory *memory, const tg_tile *inputs, tg_tile *outputs);
/* Whether this thread is the one to carry out an instruction of this pipe. */
bool tg_plays(const tg_core *core, tg_pipe pipe);

#endif
