/* OP_SCAN: another interpreter runs the body once for each step. */
#include "interpreter/machine.h"

#include <string.h>

typedef struct {
    const operation *at;
    int64_t step;
} walk;

static char *at_step(const tensor *all, int64_t step)
{
    const size_t bytes = (size_t)(all->count / all->sizes[0]) * dtype_bytes(all->dtype);
    return (char *)all->elements + ((size_t)step * bytes);
}

/* The carries live in the op's results. A run reads all its sources before it writes anything. */
static const void *argument_of(void *user, const node *argument)
{
    const walk *self = user;
    const scan_attributes *is = self->at->op->is.scan;
    const int number = argument->is.number;
    if (number < is->carries)
        return self->at->out[number].elements;
    const tensor *given = self->at->in[number];
    return number < is->carries + is->slices ? at_step(given, self->step) : given->elements;
}

static void *result_of(void *user, const graph_output *output)
{
    const walk *self = user;
    const scan_attributes *is = self->at->op->is.scan;
    const ptrdiff_t number = output - is->body->outputs.items;
    const tensor *result = &self->at->out[number];
    return number < is->carries ? result->elements : at_step(result, self->step);
}

void run_scan(const operation *at, const interpreter *outer)
{
    const scan_attributes *is = at->op->is.scan;
    for (int i = 0; i < is->carries; i++)
        memcpy(at->out[i].elements, at->in[i]->elements,
               (size_t)at->out[i].count * dtype_bytes(at->out[i].dtype));
    walk self = {.at = at};
    interpreter *body = interpreter_of_body(
        outer, is->body,
        (interpreter_options){.user = &self, .source = argument_of, .destination = result_of});
    const int64_t length = size_evaluate(is->length, at->dims);
    bool ok = body != NULL;
    for (int64_t done = 0; ok && done < length; done++) {
        self.step = is->reverse ? length - 1 - done : done;
        ok = interpreter_run(body, at->dims, PHASE_FORWARD, PHASE_UPDATE);
    }
    interpreter_free(body);
    if (!ok)
        error_unwind(at->scratch->error);
}
