/* Finds what each stored value reads, and how, by lowering it alone over its flat positions. */
#include "inductor/loops/lower.h"

typedef struct {
    plan *plan;
    const node *reader;
    size elements;
    const loop_index *flat;
} survey;

static void note(plan *self, const node *reader, reading how)
{
    value_plan *from = &self->values[how.from->id];
    if (!from->readers.count || from->readers.items[from->readers.count - 1] != reader) {
        LIST_PUSH(self->memory, from->readers, reader);
        LIST_PUSH(self->memory, self->values[reader->id].reads, how);
        return;
    }
    FOR_EACH (earlier, self->values[reader->id].reads)
        if (earlier->from == how.from &&
            (earlier->kind != how.kind || !size_equal(earlier->step, how.step)))
            earlier->kind = READ_OTHER;
}

/* The row of an element, if rows have `width` elements that lie `step` apart. */
static const loop_index *row_of(loop *in, const loop_index *flat, size width, size step)
{
    const loop_index *outer = index_divide(in, flat, size_mul(width, step));
    return index_add(in, index_modulo(in, flat, step), outer, step);
}

static reading classify(loop *in, const survey *work, const node *from, const loop_index *at)
{
    reading how = {.from = from, .kind = READ_OTHER, .step = size_of(1)};
    if (!size_divides(shape_elements(from->shape), work->elements, &how.width))
        return how;
    if (size_is(how.width, 1)) {
        how.kind = at == work->flat ? READ_SAME : READ_OTHER;
        return how;
    }
    for (int i = 0; i < at->count; i++)
        if (at->terms[i].atom->wraps && size_is(at->terms[i].atom->divisor, 1))
            how.step = at->terms[i].atom->extent;
    if (at == row_of(in, work->flat, how.width, how.step))
        how.kind = READ_ROW;
    return how;
}

static const loop_value *survey_read(lowering *self, const node *stored, const loop_index *at,
                                     const loop_value *mask)
{
    const survey *work = self->user;
    note(work->plan, work->reader, classify(self->body, work, stored, at));
    return loop_add(self->body, &(loop_value){.kind = VALUE_LOAD,
                                              .dtype = computed_dtype(stored->dtype),
                                              .fits = stored->dtype,
                                              .in = {mask},
                                              .at = at,
                                              .parameter = stored->id});
}

void find_reads(plan *self)
{
    arena *scratch = arena_child(self->memory);
    FOR_EACH (each, self->graph->nodes) {
        const node *reader = *each;
        if (!self->values[reader->id].stored || reader->op == OP_RESULT)
            continue;
        if (!is_generated(self, reader)) {
            for (int i = 0; i < reader->in_count; i++)
                note(self, reader, (reading){.from = view_base(reader->in[i]), .kind = READ_OTHER});
            continue;
        }
        survey work = {.plan = self, .reader = reader, .elements = domain_of(reader).elements};
        lowering lower = start_lowering(self, scratch, size_of(1), work.elements);
        lower.read = survey_read;
        lower.user = &work;
        work.flat = index_of(lower.body, lower.body->column);
        if (node_class(reader) == CLASS_REDUCTION)
            lower_element(&lower, reader->in[0], work.flat, NULL);
        else
            lower_definition(&lower, reader, work.flat);
        if (reader->op == OP_PEAK)
            note(self, reader, (reading){.from = reader->in[1], .kind = READ_OTHER});
        arena_release(scratch);
    }
}
