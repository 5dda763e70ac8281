/* The CPU's table of functions. Everything runs at once, so streams and events are trivial. */
#include "device/cpu/cpu.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/clock.h"
#include "device/cpu/compiler.h"
#include "device/cpu/pages.h"
#include "device/cpu/pool.h"
#include "device/cpu/processor.h"
#include "device/files.h"
#include "device/libraries.h"

typedef struct {
    device base;
    c_compiler compiler;
    thread_pool *pool;
} cpu_device;

struct device_event {
    double seconds;
};

static cpu_device *cpu_of(device *self)
{
    return (cpu_device *)self;
}

static void cpu_close(device *self)
{
    pool_free(cpu_of(self)->pool);
    free(self);
}

static size_t cpu_free_bytes(device *self)
{
    (void)self;
    return host_free_bytes();
}

/* The system would promise more than it has, and kill the process when the pages are touched. */
static void *cpu_allocate(device *self, memory_kind kind, size_t bytes)
{
    (void)kind;
    bool fits = self->allocated_bytes + bytes <= self->total_bytes;
    void *memory = fits ? pages_allocate(bytes) : NULL;
    if (fits && !memory)
        error_set(self->error, REEL_OUT_OF_MEMORY,
                  "out of host memory: the system refused %s more, with %s in tensors",
                  bytes_text(bytes).text, bytes_text(self->allocated_bytes).text);
    else if (!memory)
        error_set(self->error, REEL_OUT_OF_MEMORY,
                  "out of memory on cpu: %zu MiB more are needed, with %zu MiB of %zu MiB in "
                  "use; use a smaller batch or a memory budget",
                  (bytes >> 20) + 1, self->allocated_bytes >> 20, self->total_bytes >> 20);
    return memory;
}

static void cpu_release(device *self, memory_kind kind, void *memory)
{
    (void)self, (void)kind;
    free(memory);
}

static bool cpu_owns(device *self, const void *address)
{
    (void)self, (void)address;
    return true;
}

static bool cpu_copy(device *self, void *to, const void *from, size_t bytes, device_stream *on)
{
    (void)self, (void)on;
    if (bytes)
        memmove(to, from, bytes);
    return true;
}

static bool cpu_fill(device *self, void *to, int byte, size_t bytes, device_stream *on)
{
    (void)self, (void)on;
    if (bytes)
        memset(to, byte, bytes);
    return true;
}

/* Any pointer but NULL will do for a stream that holds nothing. */
static device_stream *cpu_stream_new(device *self)
{
    return (device_stream *)self;
}

static void cpu_stream_free(device *self, device_stream *stream)
{
    (void)self, (void)stream;
}

static bool cpu_finish(device *self, device_stream *stream)
{
    (void)self, (void)stream;
    return true;
}

static device_event *cpu_event_new(device *self, bool timed)
{
    (void)timed;
    device_event *event = calloc(1, sizeof *event);
    if (!event)
        error_out_of_memory(self->error);
    return event;
}

static void cpu_event_free(device *self, device_event *event)
{
    (void)self;
    free(event);
}

static bool cpu_record(device *self, device_event *event, device_stream *on)
{
    (void)self, (void)on;
    event->seconds = clock_seconds();
    return true;
}

static bool cpu_follow(device *self, device_event *event, device_stream *on)
{
    (void)self, (void)event, (void)on;
    return true;
}

static bool cpu_reached(device *self, device_event *event, bool wait)
{
    (void)self, (void)event, (void)wait;
    return true;
}

static double cpu_elapsed_ms(device *self, device_event *start, device_event *end)
{
    (void)self;
    return (end->seconds - start->seconds) * 1e3;
}

static bool cpu_build(device *self, const char *source, text *binary)
{
    return c_compiler_build(&cpu_of(self)->compiler, source, binary);
}

static device_module *cpu_load(device *self, const void *binary, size_t bytes, error_slot *error)
{
    (void)self;
    return shared_object_load(binary, bytes, error);
}

static void cpu_unload(device *self, device_module *module)
{
    (void)self;
    if (module)
        dlclose(module);
}

static device_function *cpu_find(device *self, device_module *module, const char *name,
                                 size_t shared_bytes)
{
    if (!pool_reserve(cpu_of(self)->pool, shared_bytes)) {
        error_out_of_memory(self->error);
        return NULL;
    }
    device_function *function = dlsym(module, name);
    if (!function)
        error_set(self->error, REEL_INVALID, "kernel %s: its source does not define it", name);
    return function;
}

static bool cpu_launch(device *self, const kernel_call *call, device_stream *on)
{
    (void)on;
    pool_run(cpu_of(self)->pool, (block_function *)call->function, call->arguments, call->blocks);
    return true;
}

/* Matmuls, convolutions and attention are all generated code here. */
static device_plan *cpu_plan(device *self, const vendor_call *call, size_t *workspace_bytes,
                             error_slot *error)
{
    *workspace_bytes = 0;
    error_set(error, REEL_UNSUPPORTED, "%s has no library for %s", self->name,
              op_table[call->op->op].name);
    return NULL;
}

static const device_functions cpu_functions = {
    .close = cpu_close,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .free_bytes = cpu_free_bytes,
    .owns = cpu_owns,
    .copy = cpu_copy,
    .fill = cpu_fill,
    .stream_new = cpu_stream_new,
    .stream_free = cpu_stream_free,
    .finish = cpu_finish,
    .event_new = cpu_event_new,
    .event_free = cpu_event_free,
    .record = cpu_record,
    .follow = cpu_follow,
    .reached = cpu_reached,
    .elapsed_ms = cpu_elapsed_ms,
    .build = cpu_build,
    .load = cpu_load,
    .unload = cpu_unload,
    .find = cpu_find,
    .launch = cpu_launch,
    .plan = cpu_plan,
};

static void describe_toolchain(cpu_device *cpu, const processor *facts)
{
    if (cpu->compiler.path[0])
        (void)snprintf(cpu->base.toolchain, sizeof cpu->base.toolchain,
                       "%.400s %" PRIx64 " %" PRIx64, cpu->compiler.path, cpu->compiler.identity,
                       facts->identity);
}

device *cpu_open(error_slot *error, warning_log log)
{
    processor facts;
    if (!processor_describe(&facts, error))
        return NULL;
    cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu || !(cpu->pool = pool_new(facts.threads))) {
        free(cpu);
        error_out_of_memory(error);
        return NULL;
    }
    device *self = &cpu->base;
    *self = (device){.does = &cpu_functions, .error = error, .log = log, .name = "cpu"};
    self->stream = cpu_stream_new(self);
    memcpy(self->model, facts.model, sizeof self->model);
    self->total_bytes = host_total_bytes();

    target_named("cpu", &self->target);
    self->target.processors = facts.threads;
    self->target.cache_bytes = facts.cache_bytes;
    self->target.vector_bytes = facts.vector_bytes;

    c_compiler_find(&cpu->compiler);
    describe_toolchain(cpu, &facts);
    if (can_load_code())
        (void)snprintf(self->any_toolchain, sizeof self->any_toolchain, "any %" PRIx64,
                       facts.identity);
    scratch_sweep();
    return self;
}

/* A step that was compiled for this processor keeps its tuning, which decides where a matmul
 * contracts, and so it keeps its bits. */
device *cpu_open_compiler(const target *wanted, error_slot *error)
{
    static const device_functions functions = {.close = cpu_close, .build = cpu_build};
    processor facts;
    if (!processor_describe(&facts, error))
        return NULL;
    cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu) {
        error_out_of_memory(error);
        return NULL;
    }
    cpu->base = (device){.does = &functions, .error = error, .target = *wanted, .name = "cpu"};
    cpu->base.target.level = wanted->level ? wanted->level : cpu_level_here();
    c_compiler_find_for(&cpu->compiler, cpu->base.target.level, !wanted->level);
    describe_toolchain(cpu, &facts);
    return &cpu->base;
}
