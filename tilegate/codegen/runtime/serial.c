/* Runs the cores one after another, and each core's instructions in program order. Flags have nothing to do. */
#include "portable.h"

bool tg_plays(const tg_core *core, tg_pipe pipe) { return (void)core, (void)pipe, true; }

void tg_set(tg_core *core, tg_pipe source, tg_pipe destination, tg_size id) {
    (void)core, (void)source, (void)destination, (void)id;
}

void tg_wait(tg_core *core, tg_pipe source, tg_pipe destination, tg_size id) {
    (void)core, (void)source, (void)destination, (void)id;
}

void tg_fence(tg_core *core) { (void)core; }
void tg_barrier(tg_host *host) { (void)host; }

bool tg_test(tg_host *host, const tg_tile *condition) { return (void)host, *condition->data; }

void tg_launch(tg_host *host, tg_kernel *kernel, tg_size cores, int operands, int results, const tg_tile *tensors,
               const tg_size *sizes) {
    for (tg_size index = 0; index < cores; index++) kernel(&(tg_core){index, cores, host}, tensors, sizes);
    if (host->memory->after_call) host->memory->after_call(tensors + operands, results);
}

void tg_execute(const tg_memory *memory, const tg_tile *inputs, tg_tile *outputs) {
    program.run(&(tg_host){.memory = memory}, inputs, outputs);
}
