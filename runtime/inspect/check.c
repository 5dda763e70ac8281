/* The slow runs of REEL_CHECK. The program runs launch by launch, and a host copy is kept of every
 * value that a later launch reads, so that each launch can be judged on its own operands even if it
 * overwrites them. */
#include "runtime/inspect/check.h"

#include "inductor/launch/provider.h"
#include "runtime/inspect/judge.h"
#include "runtime/step/variant.h"

#include <stdlib.h>
#include <string.h>

typedef struct inspection {
    variant *inspected;
    probe_set probes;
    void **copies; /* by node id, from malloc */
} inspection;

static unsigned check_named(const char *name, size_t length)
{
    static const struct {
        const char *name;
        unsigned flag;
    } known[] = {
        {"bounds", REEL_CHECK_BOUNDS}, {"nan", REEL_CHECK_NAN}, {"compare", REEL_CHECK_COMPARE}};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (strlen(known[i].name) == length && strncmp(known[i].name, name, length) == 0)
            return known[i].flag;
    return 0;
}

bool add_checks_from_environment(unsigned *checks, error_slot *error)
{
    const char *list = getenv("REEL_CHECK");
    for (const char *name = list; name && *(name += strspn(name, ", "));) {
        size_t length = strcspn(name, ", ");
        if (!check_named(name, length))
            return error_set(error, REEL_INVALID,
                             "REEL_CHECK has \"%.*s\"; it takes bounds, nan and compare",
                             (int)length, name);
        *checks |= check_named(name, length);
        name += length;
    }
    return true;
}

static void make_inspection(void *data)
{
    variant *inspected = data;
    inspection *made = NEW(&inspected->step->memory, inspection);
    made->inspected = inspected;
    made->probes = make_probes(inspected->compiled->program, &inspected->step->memory);
    made->copies = NEW_ARRAY(&inspected->step->memory, void *, made->probes.node_count);
    inspected->inspection = made;
}

static void drop_copy(inspection *self, int id)
{
    free(self->copies[id]);
    self->copies[id] = NULL;
}

void inspection_clear(inspection *self)
{
    for (int id = 0; self && id < self->probes.node_count; id++)
        drop_copy(self, id);
}

/* A view at the dims' values, with its offset counted from the lowest element that it reaches. */
typedef struct {
    int rank;
    int64_t sizes[REEL_MAX_RANK], strides[REEL_MAX_RANK];
    int64_t count, lowest, span, offset;
} layout;

static layout layout_of(const view *viewed, const int64_t *dims)
{
    layout made = {.rank = viewed->shape.rank, .count = 1, .span = 1};
    for (int axis = 0; axis < made.rank; axis++) {
        made.sizes[axis] = size_evaluate(viewed->shape.sizes[axis], dims);
        made.strides[axis] = size_evaluate(viewed->strides[axis], dims);
        int64_t reach = (made.sizes[axis] - 1) * made.strides[axis];
        made.count *= made.sizes[axis];
        made.span += llabs(reach);
        made.offset += reach < 0 ? -reach : 0;
    }
    made.lowest = size_evaluate(viewed->offset, dims) - made.offset;
    return made;
}

static void make_dense(const layout *lies, const char *strided, size_t element_bytes, char *dense)
{
    for (int64_t i = 0; i < lies->count; i++) {
        int64_t at = lies->offset;
        int64_t rest = i;
        for (int axis = lies->rank - 1; axis >= 0 && lies->sizes[axis] > 0; axis--) {
            at += rest % lies->sizes[axis] * lies->strides[axis];
            rest /= lies->sizes[axis];
        }
        memcpy(dense + i * element_bytes, strided + at * element_bytes, element_bytes);
    }
}

static bool copy_value(inspection *self, const node *value, const view *at, const char *memory)
{
    device *on = self->inspected->step->context->device;
    layout lies = layout_of(at, self->inspected->step->dims.items);
    size_t element_bytes = dtype_bytes(at->dtype);
    size_t bytes = lies.count ? lies.span * element_bytes : 0;
    char *strided = malloc(bytes + 1);
    bool copied = strided &&
                  (bytes == 0 || on->does->copy(on, strided, memory + lies.lowest * element_bytes,
                                                bytes, on->stream)) &&
                  on->does->finish(on, on->stream);
    drop_copy(self, value->id);
    if (copied && view_is_dense(at)) {
        self->copies[value->id] = strided;
        return true;
    }
    self->copies[value->id] = copied ? malloc(lies.count * element_bytes + 1) : NULL;
    if (self->copies[value->id])
        make_dense(&lies, strided, element_bytes, self->copies[value->id]);
    free(strided);
    return self->copies[value->id] || error_out_of_memory(on->error);
}

/* All operands but inputs and variables were copied when they were made. */
static bool copy_sources(inspection *self, const probe *next)
{
    FOR_EACH (each, next->operands) {
        const node *source = *each;
        if (self->copies[source->id] || node_class(source) != CLASS_SOURCE)
            continue;
        view dense = view_dense(NULL, source->dtype, source->shape);
        if (!copy_value(self, source, &dense, step_source_memory(self->inspected->step, source)))
            return false;
    }
    return true;
}

static bool copy_results(inspection *self, const probe *done)
{
    FOR_EACH (each, done->results)
        if (!copy_value(self, each->value, &each->at,
                        executor_address(self->inspected->executor, each->at.buffer)))
            return false;
    return true;
}

static void drop_if_unread(inspection *self, const node *value, const launch *done)
{
    if (self->probes.last_reader[value->id] <= done->id)
        drop_copy(self, value->id);
}

static bool judge_launch(inspection *self, const launch *done)
{
    const probe *its = &self->probes.by_launch[done->id];
    if (!copy_results(self, its) || !judge(self->inspected->step, done, its, self->copies))
        return false;
    FOR_EACH (each, its->operands)
        drop_if_unread(self, *each, done);
    FOR_EACH (each, its->results)
        drop_if_unread(self, each->value, done);
    return true;
}

static bool check_launch(variant *self, const launch *next)
{
    reel_step *step = self->step;
    inspection *values = self->inspection;
    if ((values && !copy_sources(values, &values->probes.by_launch[next->id])) ||
        !executor_run_launch(self->executor, next, step->dims.items))
        return false;
    if (executor_check_faults(self->executor) && (!values || judge_launch(values, next)))
        return true;
    error_slot cause = *step->memory.error;
    step->memory.error->status = REEL_OK;
    return error_set(step->memory.error, cause.status, "launch %d, %s (%.200s): %s", next->id,
                     launch_name(next), next->origin, cause.message);
}

bool run_checked(variant *self, unsigned phases)
{
    if (!self->executor)
        return variant_run(self, phases);
    bool reads_values = self->step->compiled.options.checks & (REEL_CHECK_NAN | REEL_CHECK_COMPARE);
    if (!variant_prepare(self) || (reads_values && !self->inspection &&
                                   !error_guard(self->step->memory.error, make_inspection, self)))
        return false;
    if (phases & (1U << PHASE_FORWARD))
        inspection_clear(self->inspection);
    FOR_EACH (each, self->compiled->program->launches)
        if (phases & (1U << (*each)->phase) && !check_launch(self, *each))
            return false;
    return true;
}
