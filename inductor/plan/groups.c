/* Makes one group for each stored value, and the dependencies between them. */
#include "inductor/plan/plan.h"

enum { LARGE_BYTES = 4 << 20 };

static void depend(plan *self, const node *before, const node *after, reading how)
{
    group *earlier = self->values[before->id].group, *later = self->values[after->id].group;
    if (!earlier || earlier == later)
        return;
    dependency *edge = NEW(self->memory, dependency);
    *edge = (dependency){before, after, how};
    LIST_PUSH(self->memory, earlier->outputs, edge);
    LIST_PUSH(self->memory, later->inputs, edge);
}

static group *group_of(plan *self, const node *value)
{
    const value_plan *its = &self->values[value->id];
    group *made = NEW(self->memory, group);
    *made = (group){.generated = is_generated(self, value),
                    .transposes = is_stored_by_columns(self, value),
                    .space = domain_of(value),
                    .phase = value->phase,
                    .position = self->groups.count,
                    .ops = its->ops + its->reads.count,
                    .reductions = node_class(value) == CLASS_REDUCTION};
    FOR_EACH (read, its->reads)
        made->large_reads +=
            is_opaque(maker_of(read->from)) && node_bytes(read->from) > LARGE_BYTES;
    LIST_PUSH(self->memory, self->groups, made);
    return made;
}

/* All that read a value come before whatever takes over its storage. */
static void protect_readers(plan *self, const node *value, const node *overwriter)
{
    FOR_EACH (reader, self->values[value->id].readers) {
        reading how = {.from = value, .kind = READ_OTHER};
        if (is_generated(self, *reader) && view_is_dense(self->values[overwriter->id].storage))
            FOR_EACH (read, self->values[(*reader)->id].reads)
                how = read->from == value ? *read : how;
        depend(self, *reader, overwriter, how);
    }
}

void make_groups(plan *self)
{
    const node *collective = NULL;
    FOR_EACH (at, self->graph->nodes) {
        const node *value = *at;
        value_plan *its = &self->values[value->id];
        if (!its->stored || node_class(value) == CLASS_SOURCE)
            continue;
        its->group =
            value->op == OP_RESULT ? self->values[value->in[0]->id].group : group_of(self, value);
        LIST_PUSH(self->memory, its->group->members, value);
        FOR_EACH (read, its->reads)
            depend(self, read->from, value, *read);
        if (its->covered)
            depend(self, its->covered, value, (reading){.from = its->covered, .kind = READ_OTHER});
        /* Every rank must meet its collectives in the same order. */
        if (node_class(value) == CLASS_COLLECTIVE) {
            if (collective)
                depend(self, collective, value, (reading){.from = collective, .kind = READ_OTHER});
            collective = value;
        }
    }
    FOR_EACH (at, self->graph->nodes)
        if (self->values[(*at)->id].overwriter)
            protect_readers(self, *at, self->values[(*at)->id].overwriter);
}

void merge_groups(plan *self, group *kept, group *gone, const domain *space)
{
    arena *memory = self->memory;
    FOR_EACH (member, gone->members) {
        self->values[(*member)->id].group = kept;
        LIST_PUSH(memory, kept->members, *member);
    }
    FOR_EACH (each, gone->riders) {
        FOR_EACH (member, each->group->members)
            self->values[(*member)->id].group = kept;
        LIST_PUSH(memory, kept->riders, *each);
    }
    FOR_EACH (edge, gone->inputs)
        if (self->values[(*edge)->before->id].group != kept)
            LIST_PUSH(memory, kept->inputs, *edge);
    FOR_EACH (edge, gone->outputs)
        if (self->values[(*edge)->after->id].group != kept)
            LIST_PUSH(memory, kept->outputs, *edge);
    kept->space = *space;
    kept->phase = kept->phase > gone->phase ? kept->phase : gone->phase;
    kept->transposes |= gone->transposes;
    kept->ops += gone->ops;
    kept->reductions += gone->reductions;
    kept->large_reads += gone->large_reads;
    gone->members.count = 0;
}

bool is_needed_outside(const plan *self, const node *member)
{
    const value_plan *its = &self->values[member->id];
    FOR_EACH (reader, its->readers)
        if (self->values[(*reader)->id].group != its->group)
            return true;
    return its->shares_storage;
}

site site_of_group(const plan *self, const group *fused)
{
    const node *op = fused->members.items[0];
    view *inputs = NEW_ARRAY(self->memory, view, op->in_count);
    for (int i = 0; i < op->in_count; i++) {
        inputs[i] = *self->values[view_base(op->in[i])->id].storage;
        view_from_base(&inputs[i], op->in[i]);
    }
    view *results = NEW_ARRAY(self->memory, view, node_result_count(op));
    for (int number = 0; number < node_result_count(op); number++) {
        tensor_type type = node_result_type(op, number);
        results[number] = view_dense(NULL, type.dtype, &type.shape);
    }
    FOR_EACH (member, fused->members)
        if (!node_is_tuple(*member) && maker_of(*member) == op)
            results[*member == op ? 0 : (*member)->is.number] =
                *self->values[(*member)->id].storage;
    return (site){.memory = self->memory,
                  .options = self->options,
                  .phase = fused->phase,
                  .op = op,
                  .inputs = inputs,
                  .results = results};
}

void drop_empty_groups(plan *self)
{
    int kept = 0;
    FOR_EACH (each, self->groups)
        if ((*each)->members.count)
            self->groups.items[kept++] = *each;
    self->groups.count = kept;
}
