/* Runs each pipe of each core as a thread.
 *
 * Every thread goes through the whole program, and carries out only its own pipe's instructions. There are no queues
 * between them, so nothing orders two threads but the program's own flags, fences and barriers, and a race that
 * ThreadSanitizer sees is a race in the program.
 */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "portable.h"

enum { DEADLOCK_SECONDS = 5, STACK_BYTES = 8 << 20, TURNS = 32 };

/* A semaphore orders its waiter after its poster, and not the other way round as a mutex would. Sets take turns on
 * several, or a source that has run ahead would order the k-th wait after more than the k-th set, and hide a race. */
typedef struct {
    sem_t posted[TURNS];
    unsigned sets, waits; /* each belongs to one thread */
    atomic_bool raised;
} flag;

typedef struct {
    tg_host host;
    pthread_t id;
    const tg_tile *inputs;
    tg_tile *outputs;
} thread;

static flag *flags;
static pthread_barrier_t all_cores, *fences;

/* These only watch, so all access to them is relaxed and orders nothing. */
static atomic_long awake, wakings, flags_set_twice;
static long add(atomic_long *counter, long n) { return atomic_fetch_add_explicit(counter, n, memory_order_relaxed); }

static void wake(void) { add(&awake, 1), add(&wakings, 1); }

static void meet(pthread_barrier_t *barrier) {
    add(&awake, -1);
    pthread_barrier_wait(barrier);
    wake();
}

static flag *flag_of(const tg_core *core, tg_pipe source, tg_pipe destination, tg_size id) {
    if (id < 0 || id >= program.flag_ids) tg_fault("there is no flag %" PRId64, id);
    return &flags[((core->index * program.pipes + source) * program.pipes + destination) * program.flag_ids + id];
}

bool tg_plays(const tg_core *core, tg_pipe pipe) { return core->host->pipe == pipe; }

/* A second set is reported only at the end, so that the races that it leads to are seen too. */
void tg_set(tg_core *core, tg_pipe source, tg_pipe destination, tg_size id) {
    if (!tg_plays(core, source)) return;
    flag *flag = flag_of(core, source, destination, id);
    if (atomic_exchange_explicit(&flag->raised, true, memory_order_relaxed)) add(&flags_set_twice, 1);
    sem_post(&flag->posted[flag->sets++ % TURNS]);
}

static bool taken_within_a_second(sem_t *posted) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    while (sem_timedwait(posted, &deadline)) {
        if (errno != EINTR) return false;
    }
    return true;
}

void tg_wait(tg_core *core, tg_pipe source, tg_pipe destination, tg_size id) {
    if (!tg_plays(core, destination)) return;
    flag *flag = flag_of(core, source, destination, id);
    sem_t *posted = &flag->posted[flag->waits++ % TURNS];
    add(&awake, -1);
    for (long still = 0, seen = -1; !taken_within_a_second(posted);) {
        const long now = add(&wakings, 0);
        still = now == seen && add(&awake, 0) == 0 ? still + 1 : 0;
        seen = now;
        if (still == DEADLOCK_SECONDS) {
            tg_fault("deadlock: pipe %d waits for flag %" PRId64 " from pipe %d", destination, id, source);
        }
    }
    wake();
    atomic_store_explicit(&flag->raised, false, memory_order_relaxed);
}

void tg_fence(tg_core *core) { meet(&fences[core->index]); }
void tg_barrier(tg_host *host) { (void)host, meet(&all_cores); }

/* Each thread reads the condition for itself, so none may go on to overwrite it until all have. */
bool tg_test(tg_host *host, const tg_tile *condition) {
    const bool value = *condition->data;
    tg_barrier(host);
    return value;
}

void tg_launch(tg_host *host, tg_kernel *kernel, tg_size cores, int operands, int results, const tg_tile *tensors,
               const tg_size *sizes) {
    if (host->core < cores) {
        tg_core core = {host->core, cores, host};
        kernel(&core, tensors, sizes);
        tg_fence(&core);
    }
    if (host->memory->after_call) {
        tg_barrier(host);
        if (host->core == 0 && host->pipe == 0) host->memory->after_call(tensors + operands, results);
        tg_barrier(host);
    }
}

static void *play(void *argument) {
    thread *self = argument;
    program.run(&self->host, self->inputs, self->outputs);
    add(&awake, -1);
    return NULL;
}

static void run_threads(const tg_memory *memory, const tg_tile *inputs, tg_tile *outputs) {
    const int count = program.cores * program.pipes;
    thread *threads = tg_allocate(count * (tg_size)sizeof *threads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    add(&awake, count);
    for (int k = 0; k < count; k++) {
        threads[k] = (thread){.host = {memory, k / program.pipes, k % program.pipes}, .inputs = inputs};
        threads[k].outputs = k ? tg_allocate(program.output_count * (tg_size)sizeof *outputs) : outputs;
        if (pthread_create(&threads[k].id, &attributes, play, &threads[k])) tg_give_up("cannot start a thread");
    }
    for (int k = 0; k < count; k++) {
        pthread_join(threads[k].id, NULL);
        if (k) free(threads[k].outputs);
    }
    pthread_attr_destroy(&attributes);
    free(threads);
}

void tg_execute(const tg_memory *memory, const tg_tile *inputs, tg_tile *outputs) {
    const tg_size flag_count = (tg_size)program.cores * program.pipes * program.pipes * program.flag_ids;
    flags = tg_allocate(flag_count * (tg_size)sizeof *flags);
    fences = tg_allocate(program.cores * (tg_size)sizeof *fences);
    for (tg_size k = 0; k < flag_count * TURNS; k++) sem_init(&flags[k / TURNS].posted[k % TURNS], 0, 0);
    for (int core = 0; core < program.cores; core++) pthread_barrier_init(&fences[core], NULL, program.pipes);
    pthread_barrier_init(&all_cores, NULL, program.cores * program.pipes);

    run_threads(memory, inputs, outputs);

    if (flags_set_twice) tg_fault("a flag was set again before its wait");
    for (tg_size k = 0; k < flag_count; k++) {
        if (flags[k].raised) tg_fault("a flag was set and never waited for");
        for (int turn = 0; turn < TURNS; turn++) sem_destroy(&flags[k].posted[turn]);
    }
    for (int core = 0; core < program.cores; core++) pthread_barrier_destroy(&fences[core]);
    pthread_barrier_destroy(&all_cores);
    free(flags);
    free(fences);
}
