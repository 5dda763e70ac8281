/* Evaluates a program's sizes and addresses once, so that a run has nothing left to work out. */
#include <stdlib.h>
#include <string.h>

#include "core/integers.h"
#include "cudagraphs/state.h"
#include "device/shared.h"

enum { MOST_INSTANCES = 64, WORD = 8, WORKSPACE_ALIGNMENT = 256 };

/* Without `addresses` it is good only for planning. */
static operand evaluate_view(const view *viewed, const int64_t *dims, void *const *addresses)
{
    int64_t offset = size_evaluate(viewed->offset, dims) * (int64_t)dtype_bytes(viewed->dtype);
    uint64_t low_bits = (uint64_t)offset | BUFFER_ALIGNMENT;
    operand out = {.alignment = (int)(low_bits & -low_bits),
                   .dtype = viewed->dtype,
                   .rank = viewed->shape.rank};
    if (addresses && viewed->buffer)
        out.data = (char *)addresses[viewed->buffer->id] + offset;
    for (int axis = 0; axis < out.rank; axis++) {
        out.sizes[axis] = size_evaluate(viewed->shape.sizes[axis], dims);
        out.strides[axis] = size_evaluate(viewed->strides[axis], dims);
    }
    return out;
}

static int count_calls(const launch *task)
{
    int count = task->call != NULL;
    for (int i = 0; task->loop && i < task->loop->launches.count; i++)
        count += count_calls(task->loop->launches.items[i]);
    return count;
}

/* All steps of a loop share one plan, which can count only on the alignment that they all have. */
static void align_for_all_steps(const view *viewed, operand *planned)
{
    const int element = (int)dtype_bytes(viewed->dtype);
    while (!size_divides(size_of(planned->alignment / element), viewed->offset, NULL))
        planned->alignment /= 2;
}

typedef struct {
    const executor *owner;
    const int64_t *dims;
    void *const *addresses;
    vendor_call *next;
} call_list;

static void list_calls(call_list *list, const launch *task, bool in_loop)
{
    for (int i = 0; task->loop && i < task->loop->launches.count; i++)
        list_calls(list, task->loop->launches.items[i], true);
    if (!task->call)
        return;
    vendor_call *call = list->next++;
    *call = (vendor_call){.op = task->call,
                          .algorithm = task->algorithm,
                          .tf32 = list->owner->options.tf32,
                          .deterministic = list->owner->options.deterministic};
    FOR_EACH (given, task->operands) {
        operand *planned = &call->operands[call->count++];
        *planned = evaluate_view(given, list->dims, list->addresses);
        if (in_loop)
            align_for_all_steps(given, planned);
    }
}

/* In the order of their launches. */
static vendor_call *evaluate_calls(const executor *owner, const int64_t *dims,
                                   void *const *addresses, arena *memory, int *count)
{
    *count = 0;
    FOR_EACH (each, owner->code->launches)
        *count += count_calls(*each);
    vendor_call *calls = NEW_ARRAY(memory, vendor_call, *count);
    call_list list = {owner, dims, addresses, calls};
    for (int i = 0; calls && i < owner->code->launches.count; i++)
        list_calls(&list, owner->code->launches.items[i], false);
    return calls;
}

bool instance_plan_ahead(const executor *owner, const int64_t *dims, error_slot *error)
{
    arena memory = {.error = error};
    int count;
    vendor_call *calls = evaluate_calls(owner, dims, NULL, &memory, &count);
    vendor_plan **plans = calls ? NEW_ARRAY(&memory, vendor_plan *, count) : NULL;
    bool planned = plans && vendor_plan_calls(owner->on, calls, count, plans, error);
    for (int i = 0; plans && i < count; i++)
        vendor_release(plans[i]);
    arena_release(&memory);
    return planned;
}

/* As a compiler lays the kernel's struct out, padding at the end included. */
static size_t argument_bytes(const launch *task)
{
    size_t bytes = 0, alignment = WORD;
    FOR_EACH (each, task->arguments) {
        if (each->kind == PASS_TENSOR_MAP) {
            alignment = TENSOR_MAP_ALIGNMENT;
            bytes = round_up(bytes, alignment) + TENSOR_MAP_BYTES;
        } else {
            bytes += WORD;
        }
    }
    return bytes ? round_up(bytes, alignment) : WORD;
}

static bool write_tensor_map(device *on, const instance *self, const tensor_map *given, void *to)
{
    if (!on->does->encode_tensor_map)
        return error_set(on->error, REEL_UNSUPPORTED, "%s has no tensor maps", on->name);
    operand mapped = evaluate_view(&given->tensor, self->dims, self->addresses);
    /* An empty tensor cannot be described, and no kernel has a reason to touch it. */
    return operand_elements(&mapped) == 0 ||
           on->does->encode_tensor_map(on, &mapped, &given->form, to);
}

static bool write_arguments(device *on, const instance *self, const launch *task, char *to)
{
    size_t at = 0;
    FOR_EACH (each, task->arguments) {
        if (each->kind == PASS_TENSOR_MAP) {
            at = round_up(at, TENSOR_MAP_ALIGNMENT);
            if (!write_tensor_map(on, self, each->map, to + at))
                return false;
            at += TENSOR_MAP_BYTES;
            continue;
        }
        uint64_t word = (uint64_t)size_evaluate(each->value, self->dims);
        if (each->kind == PASS_POINTER)
            word = each->buffer ? word + (uintptr_t)self->addresses[each->buffer->id] : 0;
        memcpy(to + at, &word, WORD);
        at += WORD;
    }
    return true;
}

static bool prepare_kernel(executor *owner, instance *self, const launch *task, kernel_call *call)
{
    *call = (kernel_call){.function = owner->functions[task->kernel->id],
                          .blocks = size_evaluate(task->blocks, self->dims),
                          .threads = task->kernel->threads,
                          .cluster = task->kernel->cluster,
                          .shared_bytes = task->kernel->shared_bytes,
                          .argument_bytes = argument_bytes(task)};
    if (call->blocks <= 0)
        return true;
    char *arguments = NEW_ARRAY(&self->memory, char, call->argument_bytes + TENSOR_MAP_ALIGNMENT);
    if (!arguments)
        return false;
    arguments += -(uintptr_t)arguments % TENSOR_MAP_ALIGNMENT;
    call->arguments = arguments;
    return write_arguments(owner->on, self, task, arguments);
}

static bool prepare_kernels(executor *owner, instance *self, const launch *task,
                            ready_launch *ready)
{
    if (!task->loop)
        return !task->kernel || prepare_kernel(owner, self, task, &ready->kernel);
    ready->inner = NEW_ARRAY(&self->memory, ready_launch, task->loop->launches.count);
    bool ok = ready->inner != NULL;
    for (int i = 0; ok && i < task->loop->launches.count; i++)
        ok = prepare_kernels(owner, self, task->loop->launches.items[i], &ready->inner[i]);
    return ok;
}

/* Takes the launch's calls and plans from `*next` on, and returns the workspace that it needs. */
static size_t take_plans(const instance *self, const launch *task, ready_launch *ready,
                         const vendor_call *calls, int *next)
{
    size_t most = 0;
    for (int i = 0; task->loop && i < task->loop->launches.count; i++) {
        size_t needed =
            take_plans(self, task->loop->launches.items[i], &ready->inner[i], calls, next);
        most = needed > most ? needed : most;
    }
    if (!task->call)
        return most;
    ready->call = &calls[*next];
    ready->plan = self->plans[(*next)++];
    return vendor_workspace_bytes(ready->plan);
}

static bool prepare_calls(executor *owner, instance *self)
{
    int count;
    vendor_call *calls = evaluate_calls(owner, self->dims, self->addresses, &self->memory, &count);
    self->plans = calls ? NEW_ARRAY(&self->memory, vendor_plan *, count) : NULL;
    if (!self->plans)
        return false;
    self->plan_count = count;
    if (!vendor_plan_calls(owner->on, calls, count, self->plans, owner->on->error))
        return false;

    size_t needed[MOST_LANES] = {0};
    int next = 0;
    FOR_EACH (each, owner->code->launches) {
        size_t bytes = take_plans(self, *each, &self->launches[(*each)->id], calls, &next);
        size_t *most = &needed[owner->lanes[(*each)->id]];
        *most = bytes > *most ? bytes : *most;
    }
    for (int lane = 0; lane < MOST_LANES; lane++)
        self->workspace_offsets[lane + 1] =
            self->workspace_offsets[lane] + round_up(needed[lane], WORKSPACE_ALIGNMENT);
    return true;
}

static bool check_addresses(const executor *owner)
{
    FOR_EACH (each, owner->code->buffers) {
        const buffer *which = *each;
        uintptr_t address = (uintptr_t)owner->addresses[which->id];
        if ((!address && which->bytes > 0) || address % BUFFER_ALIGNMENT != 0)
            return error_set(owner->on->error, REEL_INVALID,
                             "the memory of \"%s\" is missing, or not aligned to %d bytes",
                             which->variable ? which->variable->name
                             : which->name   ? which->name
                                             : "",
                             BUFFER_ALIGNMENT);
    }
    return true;
}

static size_t address_bytes(const executor *owner)
{
    return (size_t)owner->code->buffers.count * sizeof(void *);
}

static bool prepare(executor *owner, instance *self, const int64_t *dims)
{
    self->dims = NEW_ARRAY(&self->memory, int64_t, owner->dim_count);
    self->addresses = arena_copy(&self->memory, owner->addresses, address_bytes(owner));
    self->launches = NEW_ARRAY(&self->memory, ready_launch, owner->code->launches.count);
    if (!self->dims || !self->addresses || !self->launches || !check_addresses(owner))
        return false;
    for (int i = 0; i < owner->dim_count; i++)
        self->dims[i] = dims[i];
    FOR_EACH (each, owner->code->launches) {
        if (!prepare_kernels(owner, self, *each, &self->launches[(*each)->id]))
            return false;
    }
    return prepare_calls(owner, self);
}

void instance_drop_graphs(executor *owner, instance *self)
{
    for (int i = 0; i < COUNT_OF(self->graphs); i++) {
        if (self->graphs[i])
            owner->on->does->graph_free(owner->on, self->graphs[i]);
        self->graphs[i] = NULL;
    }
}

static void drop_from(executor *owner, instance **link)
{
    while (*link) {
        instance *self = *link;
        *link = self->next;
        instance_drop_graphs(owner, self);
        if (self->owns_workspace)
            device_release(owner->on, MEMORY_DEVICE, self->workspace,
                           self->workspace_offsets[MOST_LANES]);
        for (int i = 0; i < self->plan_count; i++)
            vendor_release(self->plans[i]);
        arena_release(&self->memory);
        free(self);
    }
}

void instance_drop_all(executor *owner)
{
    drop_from(owner, &owner->instances);
}

static instance *instance_new(executor *owner, const int64_t *dims)
{
    instance *self = calloc(1, sizeof *self);
    if (!self) {
        error_out_of_memory(owner->on->error);
        return NULL;
    }
    self->memory.error = owner->on->error;
    if (!prepare(owner, self, dims))
        drop_from(owner, &self);
    return self;
}

static bool matches(const executor *owner, const instance *self, const int64_t *dims)
{
    for (int i = 0; i < owner->dim_count; i++) {
        if (self->dims[i] != dims[i])
            return false;
    }
    return memcmp((void *)self->addresses, (void *)owner->addresses, address_bytes(owner)) == 0;
}

/* Takes the match out of the list, or without one makes room for it. */
static instance *take_known(executor *owner, const int64_t *dims)
{
    instance **link = &owner->instances;
    for (int count = 1; *link; link = &(*link)->next, count++) {
        instance *self = *link;
        if (matches(owner, self, dims)) {
            *link = self->next;
            return self;
        }
        if (count == MOST_INSTANCES) {
            drop_from(owner, link);
            break;
        }
    }
    return NULL;
}

/* The shared workspace moves when any program needs more, which may happen on one rank alone. */
static bool provide_workspace(executor *owner, instance *self)
{
    size_t bytes = self->workspace_offsets[MOST_LANES];
    if (bytes > 0 && owner->has_collectives && owner->options.replay && may_capture(owner)) {
        if (!self->workspace)
            self->workspace = device_allocate(owner->on, MEMORY_DEVICE, bytes);
        return self->owns_workspace = self->workspace != NULL;
    }
    if (!device_reserve_workspace(owner->on, bytes))
        return false;
    if (self->workspace != owner->on->shared->workspace && bytes > 0)
        instance_drop_graphs(owner, self);
    self->workspace = owner->on->shared->workspace;
    return true;
}

instance *instance_get(executor *owner, const int64_t *dims)
{
    instance *self = take_known(owner, dims);
    if (!self && !(self = instance_new(owner, dims)))
        return NULL;
    self->next = owner->instances;
    owner->instances = self;
    return provide_workspace(owner, self) ? self : NULL;
}

typedef struct {
    device *on;
    const instance *bound;
    device_stream *stream;
    void *workspace;
    bool dependent;
} queueing;

static bool queue(const queueing *to, const launch *task, const ready_launch *ready);

/* The device has taken its copy of a kernel's arguments by the time that the launch returns. */
static bool queue_at_step(const queueing *to, const launch *task, ready_launch ready)
{
    vendor_call moved;
    if (ready.call) {
        moved = *ready.call;
        for (int i = 0; i < moved.count; i++)
            moved.operands[i].data =
                evaluate_view(&task->operands.items[i], to->bound->dims, to->bound->addresses).data;
        ready.call = &moved;
    }
    return (ready.kernel.blocks <= 0 ||
            write_arguments(to->on, to->bound, task, (char *)ready.kernel.arguments)) &&
           queue(to, task, &ready);
}

/* No kernel of the first step starts early. So all that came before the loop is over before any of
 * its kernels begins, and they may read what is settled without waiting. */
static bool queue_loop(const queueing *to, const launch_loop *loop, const ready_launch *inner)
{
    int64_t *index = &to->bound->dims[loop->dim];
    const int64_t resting = *index, steps = size_evaluate(loop->steps, to->bound->dims);
    queueing first = *to;
    first.dependent = false;
    bool ok = true;
    for (int64_t done = 0; ok && done < steps; done++) {
        *index = loop->reverse ? steps - 1 - done : done;
        for (int i = 0; ok && i < loop->launches.count; i++)
            ok = queue_at_step(done ? to : &first, loop->launches.items[i], inner[i]);
    }
    *index = resting;
    return ok;
}

static bool queue(const queueing *to, const launch *task, const ready_launch *ready)
{
    if (task->loop)
        return queue_loop(to, task->loop, ready->inner);
    if (ready->call)
        return vendor_run(to->on, ready->plan, ready->call, to->workspace, to->stream);
    kernel_call call = ready->kernel;
    call.dependent = to->dependent;
    return call.blocks <= 0 || to->on->does->launch(to->on, &call, to->stream);
}

bool instance_queue(executor *owner, const instance *self, const launch *which, bool dependent,
                    device_stream *on)
{
    char *workspace = self->workspace;
    if (workspace)
        workspace += self->workspace_offsets[owner->lanes[which->id]];
    const queueing to = {owner->on, self, on, workspace,
                         dependent && owner->code->target.dependent_launch};
    return queue(&to, which, &self->launches[which->id]);
}
