/* An executor's life: compiling, binding, running and reporting faults. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cudagraphs/state.h"
#include "device/parallel.h"
#include "device/shared.h"

static bool load_kernels(executor *self)
{
    self->functions = self->options.functions;
    if (self->functions)
        return true;
    int count = self->code->kernels.count;
    kernel_source *sources = NEW_ARRAY(&self->memory, kernel_source, count);
    self->functions = NEW_ARRAY(&self->memory, device_function *, count);
    if (!sources || !self->functions)
        return false;
    FOR_EACH (each, self->code->kernels)
        sources[(*each)->id] = kernel_source_of(*each);
    self->kernels = kernels_load(self->on, sources, count, self->functions);
    return self->kernels != NULL;
}

typedef struct {
    executor *self;
    const int64_t *dims;
    error_slot planning;
} start_up;

/* Compiling and planning each take up to seconds, and need nothing of each other. */
static void start_up_part(void *data, int part)
{
    start_up *work = data;
    if (part == 0)
        load_kernels(work->self);
    else
        instance_plan_ahead(work->self, work->dims, &work->planning);
}

static bool place_data(executor *self, const buffer *which)
{
    device *on = self->on;
    void *memory = device_allocate(on, MEMORY_DEVICE, which->bytes);
    self->addresses[which->id] = memory;
    return memory && on->does->copy(on, memory, which->data, which->bytes, on->stream);
}

static bool place_own_buffers(executor *self)
{
    self->fault_bytes = (size_t)self->code->checks.count * sizeof(fault_record);
    FOR_EACH (each, self->code->buffers) {
        if ((*each)->kind == BUFFER_DATA && !place_data(self, *each))
            return false;
        if ((*each)->kind != BUFFER_FAULTS)
            continue;
        if (!self->faults)
            self->faults = device_allocate(self->on, MEMORY_PINNED, self->fault_bytes);
        if (!self->faults)
            return false;
        self->addresses[(*each)->id] = memset(self->faults, 0, self->fault_bytes);
    }
    return true;
}

static bool set_up(executor *self, const int64_t *dims)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    if (self->on->target.cuda && blocking && strcmp(blocking, "1") == 0)
        self->options.synchronous = true;
    if (self->options.synchronous || !self->on->does->capture_begin)
        self->options.replay = false;

    self->dim_count = size_dim_count(self->code->sizes);
    FOR_EACH (each, self->code->launches)
        self->has_collectives |= launch_is_collective(*each);
    self->addresses = NEW_ARRAY(&self->memory, void *, self->code->buffers.count);
    self->lanes = lanes_assign(self->code, self->options.replay ? COMPUTE_LANES : 1, &self->memory);
    if (!self->addresses || !self->lanes || !device_share(self->on) || !place_own_buffers(self))
        return false;
    start_up work = {.self = self, .dims = dims};
    parallel_for(dims || self->dim_count == 0 ? 2 : 1, self->on->target.cuda ? 2 : 1, start_up_part,
                 &work);
    return (self->kernels || self->options.functions) &&
           error_adopt(self->on->error, &work.planning);
}

executor *executor_new(device *on, const program *code, const executor_options *options,
                       const int64_t *dims)
{
    executor *self = malloc(sizeof *self);
    if (!self) {
        error_out_of_memory(on->error);
        return NULL;
    }
    *self = (executor){.on = on, .code = code, .options = *options, .memory = {.error = on->error}};
    if (set_up(self, dims))
        return self;
    executor_free(self);
    return NULL;
}

void executor_free(executor *self)
{
    if (!self)
        return;
    device *on = self->on;
    if (self->instances) {
        error_slot *kept = on->error, ignored = {0};
        on->error = &ignored;
        on->does->finish(on, on->stream);
        on->error = kept;
    }
    instance_drop_all(self);
    kernels_free(self->kernels);
    FOR_EACH (each, self->code->buffers) {
        if ((*each)->kind == BUFFER_DATA && self->addresses)
            device_release(on, MEMORY_DEVICE, self->addresses[(*each)->id], (*each)->bytes);
    }
    device_release(on, MEMORY_PINNED, self->faults, self->fault_bytes);
    arena_release(&self->memory);
    free(self);
}

void executor_bind(executor *self, const buffer *which, void *address)
{
    self->addresses[which->id] = address;
}

static void bind_block(executor *self, buffer_kind kind, void *block)
{
    FOR_EACH (each, self->code->buffers) {
        if ((*each)->kind == kind)
            self->addresses[(*each)->id] = block ? (char *)block + (*each)->offset : NULL;
    }
}

void executor_bind_temporaries(executor *self, void *block)
{
    bind_block(self, BUFFER_TEMPORARY, block);
}

void executor_bind_host(executor *self, void *block)
{
    bind_block(self, BUFFER_HOST, block);
}

void *executor_address(const executor *self, const buffer *which)
{
    return self->addresses[which->id];
}

static bool blame(error_slot *error, const launch *culprit)
{
    /* The device could only say how to find the kernel, after a semicolon. */
    error_slot cause = *error;
    error->status = REEL_OK;
    return error_set(error, cause.status, "kernel %s (%s): %.*s", launch_name(culprit),
                     culprit->origin ? culprit->origin : "", (int)strcspn(cause.message, ";"),
                     cause.message);
}

static bool run_alone(executor *self, const instance *at, const launch *which)
{
    device *on = self->on;
    bool synchronous = self->options.synchronous, was_well = error_ok(on->error);
    if (on->does->mark)
        on->does->mark(on, which->origin ? which->origin : launch_name(which));
    bool ok = instance_queue(self, at, which, !synchronous, on->stream) &&
              (!synchronous || on->does->finish(on, on->stream));
    if (on->does->mark)
        on->does->mark(on, NULL);
    if (!ok && synchronous && was_well && on->error->status == REEL_DEVICE_ERROR)
        return blame(on->error, which);
    return ok;
}

static bool replay(executor *self, instance *at, unsigned phases)
{
    device *on = self->on;
    if (!at->graphs[phases] && !(at->graphs[phases] = capture_phases(self, at, phases)))
        return false;
    if (on->does->mark)
        on->does->mark(on, "reel step");
    bool ok = on->does->replay(on, at->graphs[phases], on->stream);
    if (on->does->mark)
        on->does->mark(on, NULL);
    return ok;
}

bool executor_run(executor *self, unsigned phases, const int64_t *dims)
{
    instance *at = instance_get(self, dims);
    if (!at)
        return false;
    if (self->options.replay)
        return may_capture(self) ? replay(self, at, phases & ALL_PHASES)
                                 : queue_on_lanes(self, at, phases);
    FOR_EACH (each, self->code->launches) {
        if (in_phases(*each, phases) && !run_alone(self, at, *each))
            return false;
    }
    return true;
}

bool executor_run_launch(executor *self, const launch *which, const int64_t *dims)
{
    const instance *at = instance_get(self, dims);
    return at && run_alone(self, at, which);
}

static bool report_index(const executor *self, const node *check, int64_t index)
{
    const char *scope = check->scope ? check->scope : "";
    return error_set(self->on->error, REEL_INVALID,
                     "%s%s%s: index %" PRId64 " is out of range for size %" PRId64, scope,
                     scope[0] ? ": " : "", check->is.check.what, index,
                     size_evaluate(check->is.check.limit, self->instances->dims));
}

bool executor_check_faults(executor *self)
{
    const volatile fault_record *records = self->faults;
    for (int i = 0; records && self->instances && i < self->code->checks.count; i++) {
        if (!records[i].failed)
            continue;
        report_index(self, self->code->checks.items[i], records[i].index);
        memset(self->faults, 0, self->fault_bytes);
        return false;
    }
    return true;
}

void executor_drop_graphs(executor *self)
{
    for (instance *each = self->instances; each; each = each->next)
        instance_drop_graphs(self, each);
}
