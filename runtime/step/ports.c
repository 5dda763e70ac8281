/* A step's inputs and outputs, and the public calls on them. */
#include "runtime/step/ports.h"

#include "runtime/context/ranks.h"
#include "runtime/step/staging.h"
#include "runtime/variables/print.h"

#include <string.h>

enum { NAMES_LISTED = 8 };

port *port_named(const port_table *ports, const char *name)
{
    return map_find(&ports->by_name, name, strlen(name));
}

size_t port_capacity(const port *which)
{
    size bytes = size_of((int64_t)dtype_bytes(which->dtype));
    for (int axis = 0; axis < which->shape.rank; axis++)
        bytes = size_mul(bytes, size_of(size_most(which->shape.sizes[axis])));
    return (size_t)bytes.constant;
}

reel_tensor_info port_info(const port *which, const int64_t *dims)
{
    reel_tensor_info info = {.name = which->name,
                             .dtype = which->dtype,
                             .shape.rank = which->shape.rank,
                             .bytes = dtype_bytes(which->dtype)};
    for (int axis = 0; axis < which->shape.rank; axis++) {
        info.shape.sizes[axis] = size_evaluate(which->shape.sizes[axis], dims);
        info.bytes *= (size_t)info.shape.sizes[axis];
    }
    return info;
}

static void declare(port_table *ports, const port_type_list *types)
{
    arena *memory = ports->by_name.memory;
    FOR_EACH (type, *types) {
        port *added = NEW(memory, port);
        *added = (port){type->name, type->dtype, type->shape, .number = ports->all.count};
        LIST_PUSH(memory, ports->all, added);
        map_set(&ports->by_name, type->name, strlen(type->name), added);
    }
}

void ports_declare(reel_step *step)
{
    declare(&step->inputs, &step->compiled.inputs);
    declare(&step->outputs, &step->compiled.outputs);
}

static bool allocate_table(device *on, const port_table *ports)
{
    FOR_EACH (each, ports->all) {
        if (!(*each)->memory)
            (*each)->memory = device_allocate(on, MEMORY_DEVICE, port_capacity(*each));
        if (!(*each)->memory)
            return false;
    }
    return true;
}

bool ports_allocate(reel_step *step)
{
    return allocate_table(step->context->device, &step->inputs) &&
           allocate_table(step->context->device, &step->outputs);
}

static void release_memory(device *on, const port *which)
{
    if (!which->borrowed)
        device_release(on, MEMORY_DEVICE, which->memory, port_capacity(which));
}

static void release_table(device *on, const port_table *ports)
{
    FOR_EACH (each, ports->all) {
        staging_free(on, (*each)->staging);
        release_memory(on, *each);
    }
}

void ports_release(reel_step *step)
{
    device *on = step->context->device;
    release_table(on, &step->inputs);
    release_table(on, &step->outputs);
    if (step->feed_stream)
        on->does->stream_free(on, step->feed_stream);
}

static port *find(reel_step *step, const port_table *ports, const char *name, const char *call)
{
    port *found = name ? port_named(ports, name) : NULL;
    if (found)
        return found;
    char others[512] = "";
    for (int i = 0; i < ports->all.count && i <= NAMES_LISTED; i++) {
        size_t length = strlen(others);
        snprintf(others + length, sizeof others - length, "%s%s", i ? ", " : ", only ",
                 i < NAMES_LISTED ? ports->all.items[i]->name : "...");
    }
    error_set(step->memory.error, REEL_INVALID, "%s: the step has no %s \"%s\"%s", call,
              ports == &step->inputs ? "input" : "output", name ? name : "(NULL)", others);
    return NULL;
}

static port *find_input(reel_step *step, const char *name, const char *call)
{
    return step_can_run(step, call) ? find(step, &step->inputs, name, call) : NULL;
}

static port *find_output(reel_step *step, const char *name, const char *call)
{
    return step_can_run(step, call) ? find(step, &step->outputs, name, call) : NULL;
}

static port *find_computed(reel_step *step, const char *name, const char *call)
{
    port *found = find_output(step, name, call);
    if (!found || found->holds_value)
        return found;
    error_set(step->memory.error, REEL_INVALID, "%s: no run has computed \"%s\" yet", call, name);
    return NULL;
}

static bool feed(reel_step *step, port *input, const void *data, size_t bytes)
{
    device *on = step->context->device;
    if (bytes == 0)
        return true;
    if (on->target.cuda && !on->does->owns(on, data))
        return staging_feed(step, input, data, bytes);
    /* On the caller's own stream, whatever it does to the buffer next comes after this copy. */
    return on->does->copy(on, input->memory, data, bytes, on->stream) &&
           (on->stream != step->context->own_stream || on->does->finish(on, on->stream));
}

reel_status reel_feed(reel_step *step, const char *input, const void *data, size_t bytes)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    port *found = find_input(step, input, "reel_feed");
    if (!found)
        return step_status(step);
    reel_tensor_info info = port_info(found, step->dims.items);
    if (found->borrowed)
        error_set(step->memory.error, REEL_INVALID,
                  "reel_feed: \"%s\" is bound to your memory; write there instead", input);
    else if (check_buffer(step->memory.error, "reel_feed", &info, data, bytes))
        found->holds_value = feed(step, found, data, bytes);
    if (step_ok(step))
        step_note_feed(step, found);
    return step_status(step);
}

reel_status reel_fetch(reel_step *step, const char *output, void *data, size_t bytes)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    const port *found = find_computed(step, output, "reel_fetch");
    if (!found)
        return step_status(step);
    device *on = step->context->device;
    reel_tensor_info info = port_info(found, step->output_dims);
    /* Waiting comes first: a copy to plain memory blocks, and would not notice a rank that died. */
    if (check_buffer(step->memory.error, "reel_fetch", &info, data, bytes) &&
        context_wait(step->context) && bytes > 0 &&
        on->does->copy(on, data, found->memory, bytes, on->stream))
        on->does->finish(on, on->stream);
    return step_status(step);
}

reel_status reel_fetch_start(reel_step *step, const char *output)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    port *found = find_computed(step, output, "reel_fetch_start");
    if (found)
        staging_start_fetch(step, found);
    return step_status(step);
}

bool reel_fetch_ready(reel_step *step, const char *output)
{
    ENTER_OR_RETURN(step_context(step), false);
    const port *found = find_output(step, output, "reel_fetch_ready");
    return found && staging_fetch_ready(step, found);
}

reel_status reel_fetch_finish(reel_step *step, const char *output, void *data, size_t bytes)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    port *found = find_output(step, output, "reel_fetch_finish");
    if (found && staging_finish_fetch(step, found, data, bytes))
        step_check_faults(step);
    return step_status(step);
}

void *reel_input_pointer(reel_step *step, const char *input)
{
    ENTER_OR_RETURN(step_context(step), NULL);
    port *found = find_input(step, input, "reel_input_pointer");
    if (!found)
        return NULL;
    found->holds_value = true;
    step_note_feed(step, found);
    return found->memory;
}

const void *reel_output_pointer(reel_step *step, const char *output)
{
    ENTER_OR_RETURN(step_context(step), NULL);
    const port *found = find_output(step, output, "reel_output_pointer");
    return found ? found->memory : NULL;
}

/* NCCL lets ranks replay only graphs that they have captured together. */
static bool capture_anew_together(reel_step *step)
{
    if (!step->with_ranks || !step->has_run)
        return true;
    if (!ranks_agree(step->context, "reel_bind_input or reel_bind_output"))
        return false;
    step_drop_graphs(step);
    return true;
}

static bool bind_port(reel_step *step, port *bound, void *memory, size_t bytes, const char *call)
{
    if (!bound)
        return false;
    device *on = step->context->device;
    size_t needed = (port_capacity(bound) + 15) / 16 * 16;
    if (!memory || (uintptr_t)memory % BUFFER_ALIGNMENT != 0 ||
        (on->target.cuda && !on->does->owns(on, memory)))
        return error_set(on->error, REEL_INVALID,
                         "%s: the memory for \"%s\" must be on %s, at a multiple of %d bytes", call,
                         bound->name, on->name, BUFFER_ALIGNMENT);
    if (bytes < needed)
        return error_set(on->error, REEL_INVALID, "%s: \"%s\" needs %zu bytes, not %zu", call,
                         bound->name, needed, bytes);
    if (!capture_anew_together(step))
        return false;
    if (memory != bound->memory) {
        release_memory(on, bound);
        bound->memory = memory;
        bound->borrowed = true;
        bound->holds_value = false;
        step_note_moved_memory(step);
    }
    return true;
}

reel_status reel_bind_input(reel_step *step, const char *input, const void *memory, size_t bytes)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    port *found = find_input(step, input, "reel_bind_input");
    if (bind_port(step, found, (void *)memory, bytes, "reel_bind_input")) {
        found->holds_value = true;
        step_note_feed(step, found);
    }
    return step_status(step);
}

reel_status reel_bind_output(reel_step *step, const char *output, void *memory, size_t bytes)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    port *found = find_output(step, output, "reel_bind_output");
    bind_port(step, found, memory, bytes, "reel_bind_output");
    return step_status(step);
}

static const char *name_at(const port_table *ports, int index)
{
    return index >= 0 && index < ports->all.count ? ports->all.items[index]->name : NULL;
}

const char *reel_input_name(const reel_step *step, int index)
{
    return step ? name_at(&step->inputs, index) : NULL;
}

const char *reel_output_name(const reel_step *step, int index)
{
    return step ? name_at(&step->outputs, index) : NULL;
}

reel_status reel_describe_input(reel_step *step, const char *input, reel_tensor_info *info)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    const port *found =
        step_ok(step) ? find(step, &step->inputs, input, "reel_describe_input") : NULL;
    if (info)
        *info = found ? port_info(found, step->dims.items) : (reel_tensor_info){0};
    return step_status(step);
}

reel_status reel_describe_output(reel_step *step, const char *output, reel_tensor_info *info)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    const port *found =
        step_ok(step) ? find(step, &step->outputs, output, "reel_describe_output") : NULL;
    if (info && found)
        *info = port_info(found, found->holds_value ? step->output_dims : step->dims.items);
    else if (info)
        *info = (reel_tensor_info){0};
    return step_status(step);
}

reel_status reel_print(reel_step *step, const char *output, FILE *to)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    const port *found = find_computed(step, output, "reel_print");
    if (found) {
        reel_tensor_info info = port_info(found, step->output_dims);
        print_tensor(step->context, &info, found->memory, to);
    }
    return step_status(step);
}
