/* OP_SCAN as a loop over its body's own program, unless it is one kernel.
 *
 * The body reads its slices and writes its outputs where they lie among all the steps. Each carry
 * has two slots, which swap roles from step to step, so no kernel can overwrite what another still
 * reads. */
#include "core/build.h"
#include "inductor/launch/nested.h"
#include "inductor/plan/view.h"
#include "inductor/scan/pointwise.h"
#include "inductor/scan/resident.h"

typedef struct {
    view first;
    size apart; /* elements */
} slots;

static slots slots_for(site *at, const view *carry)
{
    const size unit = size_of(BUFFER_ALIGNMENT / (int64_t)dtype_bytes(carry->dtype));
    const size apart = size_mul(size_ceil_div(shape_elements(&carry->shape), unit), unit);
    const view both = site_scratch(at, carry->dtype, &(shape){2, {size_of(2), apart}});
    return (slots){view_dense(both.buffer, carry->dtype, &carry->shape), apart};
}

/* The slot that an index's parity picks. */
static binding slot_at(const slots *carry, size index)
{
    return (binding){carry->first, .shift = size_mul(size_modulo(index, 2), carry->apart)};
}

static binding at_step(const view *steps, size index)
{
    return (binding){view_of_first_step(steps), .shift = size_mul(index, steps->strides[0])};
}

/* Copies between the slots of one index and those of `tensors` that have memory. */
static void copy_carries(site *at, const slots *carries, size index, const view *tensors,
                         bool to_slots)
{
    const int count = at->op->is.scan->carries;
    graph *copies = graph_new(at->memory, at->op->graph->sizes);
    copies->scope = at->op->scope;
    binding *given = NEW_ARRAY(at->memory, binding, count);
    binding *held = NEW_ARRAY(at->memory, binding, count);
    for (int i = 0; i < count; i++) {
        const int number = copies->outputs.count;
        if (!tensors[i].buffer || size_most(shape_elements(&tensors[i].shape)) == 0)
            continue;
        given[number].at = tensors[i];
        held[number] = slot_at(&carries[i], index);
        node *carry = node_argument(copies, number, tensors[i].dtype, &tensors[i].shape);
        LIST_PUSH(at->memory, copies->outputs, (graph_output){.value = carry, .name = "carry"});
    }
    if (copies->outputs.count)
        site_nest(at, copies, to_slots ? given : held, copies->outputs.count,
                  to_slots ? held : given, NULL);
}

static void lower_scan(site *at)
{
    if (launch_pointwise_scan(at) || launch_resident_scan(at))
        return;
    const scan_attributes *is = at->op->is.scan;
    const size index = size_of_dim(at->op->graph->sizes, is->step_dim);
    slots *carries = NEW_ARRAY(at->memory, slots, is->carries);
    binding *arguments = NEW_ARRAY(at->memory, binding, at->op->in_count);
    binding *outputs = NEW_ARRAY(at->memory, binding, is->body->outputs.count);
    for (int i = 0; i < is->carries; i++) {
        carries[i] = slots_for(at, &at->inputs[i]);
        arguments[i] = slot_at(&carries[i], index);
        outputs[i] = slot_at(&carries[i], size_add(index, size_of(1)));
    }
    for (int i = is->carries; i < at->op->in_count; i++)
        arguments[i] = i < is->carries + is->slices
                           ? at_step(&at->inputs[i], index)
                           : (binding){.at = at->inputs[i], .settled = true};
    for (int i = is->carries; i < is->body->outputs.count; i++)
        outputs[i] = at_step((view[]){site_result(at, i)}, index);

    /* Going back, the first step has the parity of length + 1, and the last writes slot 1. */
    const size first = is->reverse ? size_add(is->length, size_of(1)) : size_of(0);
    copy_carries(at, carries, first, at->inputs, true);
    if (size_most(is->length) > 0)
        site_nest(at, is->body, arguments, at->op->in_count, outputs,
                  &(launch_loop){.steps = is->length, .dim = is->step_dim, .reverse = is->reverse});
    copy_carries(at, carries, is->reverse ? size_of(1) : is->length, at->results, false);
}

const provider provider_scan = {
    .reads = takes_any_layout, .writes = takes_any_layout, .lower = lower_scan};
