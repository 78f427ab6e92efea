/* ./program WEIGHTS INPUTS [MODEL] > OUTPUTS
 *
 * INPUTS holds one or more input sets. For each, the program writes its outputs and then the seconds that it took.
 * MODEL asks for a replay, and holds the results of every kernel call as the model has them. The program then writes
 * each call's own results, and goes on with the model's.
 *
 * A file of tensors has, for each: "TGTENSOR", its tg_dtype, its rank and its sizes as 64-bit words, and its elements.
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "portable.h"

enum { GAVE_UP = 2, FAULTED = 70, POISON = 0xFF };

static const char magic[8] = {'T', 'G', 'T', 'E', 'N', 'S', 'O', 'R'};
static FILE *model;

static _Noreturn void stop(int status, const char *kind, const char *format, va_list arguments) {
    char message[300];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "%s: %s\n", kind, message);
    fflush(stdout);
    _Exit(status); /* other threads may still be running */
}

void tg_fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stop(FAULTED, "fault", format, arguments);
}

void tg_give_up(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    stop(GAVE_UP, "error", format, arguments);
}

void *tg_allocate(tg_size bytes) {
    void *memory = bytes >= 0 && (uint64_t)bytes <= SIZE_MAX / 2 ? calloc(bytes ? (size_t)bytes : 1, 1) : NULL;
    if (!memory) tg_give_up("there is no memory for %" PRId64 " bytes", bytes);
    return memory;
}

/* As in the simulator, so that a read of what nothing wrote gives NaN and not a plausible zero. */
static uint8_t *poisoned(tg_size bytes) { return memset(tg_allocate(bytes), POISON, (size_t)bytes); }

static FILE *opened(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) tg_give_up("cannot open %s", path);
    return file;
}

static bool at_end(FILE *file) { return ungetc(getc(file), file) == EOF; }

static void take(FILE *file, void *data, tg_size bytes) {
    if (fread(data, 1, (size_t)bytes, file) != (size_t)bytes) tg_give_up("a file ends too soon");
}

static void put(const void *data, tg_size bytes) {
    if (fwrite(data, 1, (size_t)bytes, stdout) != (size_t)bytes) tg_give_up("cannot write the outputs");
}

static tg_size bytes_of(const tg_tile *tensor) { return tg_dense_bytes(tensor->dtype, tg_shape_of(tensor)); }

static tg_tile read_tensor(FILE *file) {
    char start[sizeof magic];
    uint64_t dtype, rank;
    tg_size sizes[TG_MAX_RANK];
    take(file, start, sizeof start), take(file, &dtype, sizeof dtype), take(file, &rank, sizeof rank);
    if (memcmp(start, magic, sizeof magic) || dtype >= TG_DTYPES || rank > TG_MAX_RANK) {
        tg_give_up("a file holds something other than tensors, or this machine is not little-endian");
    }
    take(file, sizes, (tg_size)(rank * sizeof *sizes));
    double elements = 1;
    for (uint64_t k = 0; k < rank; k++) elements *= sizes[k] < 0 ? INFINITY : (double)tg_max(sizes[k], 1);
    if (elements > 0x1p56) tg_give_up("a tensor has an impossible shape");
    tg_tile tensor = tg_dense(NULL, (tg_dtype)dtype, (tg_shape){(int)rank, sizes});
    tensor.data = tg_allocate(bytes_of(&tensor));
    take(file, tensor.data, bytes_of(&tensor));
    return tensor;
}

static void write_tensor(const tg_tile *tensor) {
    put(magic, sizeof magic);
    put(SIZES(tensor->dtype, tensor->rank), 2 * sizeof(tg_size));
    put(tensor->shape, tensor->rank * (tg_size)sizeof(tg_size));
    put(tensor->data, bytes_of(tensor));
}

static bool is_of(const tg_tile *tensor, tg_dtype dtype, tg_shape shape) {
    bool same = tensor->dtype == dtype && tensor->rank == shape.rank;
    for (int axis = 0; same && axis < shape.rank; axis++) same = tensor->shape[axis] == shape.sizes[axis];
    return same;
}

void tg_require_input(const tg_tile *inputs, int index, tg_dtype dtype, tg_shape shape) {
    if (!is_of(&inputs[index], dtype, shape)) tg_give_up("input %d has not the type and shape in manifest.json", index);
}

static void swap_for_the_models(const tg_tile *results, int count) {
    for (int k = 0; k < count; k++) {
        const tg_tile theirs = read_tensor(model);
        if (!is_of(&theirs, results[k].dtype, tg_shape_of(&results[k]))) tg_fault("the model made another call here");
        write_tensor(&results[k]);
        memcpy(results[k].data, theirs.data, (size_t)bytes_of(&theirs));
        free(theirs.data);
    }
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void run_one_set(tg_memory *memory, FILE *file) {
    tg_tile *inputs = tg_allocate(program.input_count * (tg_size)sizeof *inputs);
    tg_tile *outputs = tg_allocate(program.output_count * (tg_size)sizeof *outputs);
    const int tiers = program.cores * program.tier_count;
    for (int k = 0; k < program.input_count; k++) inputs[k] = read_tensor(file);
    memory->arena_bytes = program.plan(inputs);
    memory->arena = poisoned(memory->arena_bytes);
    memory->tiers = tg_allocate(tiers * (tg_size)sizeof *memory->tiers);
    for (int k = 0; k < tiers; k++) memory->tiers[k] = poisoned(program.tiers[k % program.tier_count].bytes);

    const double started = now();
    tg_execute(memory, inputs, outputs);
    double seconds = now() - started;

    for (int k = 0; k < program.output_count; k++) write_tensor(&outputs[k]);
    write_tensor(TENSORS(tg_dense(&seconds, TG_FLOAT64, SCALAR)));
    for (int k = 0; k < program.input_count; k++) free(inputs[k].data);
    for (int k = 0; k < tiers; k++) free(memory->tiers[k]);
    free(memory->tiers), free(memory->arena), free(inputs), free(outputs);
}

static uint8_t *read_weights(const char *path) {
    FILE *file = opened(path);
    uint8_t *weights = tg_allocate(program.weight_bytes);
    take(file, weights, program.weight_bytes);
    if (!at_end(file)) tg_give_up("%s belongs to another program", path);
    fclose(file);
    return weights;
}

int main(int count, char **arguments) {
    if (count != 3 && count != 4) tg_give_up("usage: program WEIGHTS INPUTS [MODEL] > OUTPUTS");
    model = count == 4 ? opened(arguments[3]) : NULL;
    tg_memory memory = {.weights = read_weights(arguments[1]), .after_call = model ? swap_for_the_models : NULL};
    FILE *inputs = opened(arguments[2]);
    do run_one_set(&memory, inputs);
    while (program.input_count && !at_end(inputs));
    if (fflush(stdout)) tg_give_up("cannot write the outputs");
    fclose(inputs);
    if (model) fclose(model);
    free(memory.weights);
    return 0;
}
