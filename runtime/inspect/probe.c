/* For each launch of a program, the piece of the graph that it computes: what lies between the
 * values that it completes and those that earlier launches completed. */
#include "runtime/inspect/probe.h"

#include "core/build.h"
#include "core/evaluate.h"
#include "core/scan.h"
#include "inductor/rewrite/rewrite.h"

#include <stdlib.h>

typedef struct {
    arena *memory;
    const program *code;
    probe_set made;
    bool *in_memory; /* by node id, as are the next two */
    int *visited_by; /* 1 + a launch's id */
    node **renamed;
    LIST(const node *) members;
} cutter;

static bool is_operand(const cutter *self, const node *each)
{
    return self->in_memory[each->id] || each->op == OP_INPUT || each->op == OP_VARIABLE;
}

static void visit(cutter *self, const launch *by, const node *each)
{
    if (self->visited_by[each->id] != by->id + 1)
        LIST_PUSH(self->memory, self->members, each);
    self->visited_by[each->id] = by->id + 1;
}

static void find_members(cutter *self, const launch *task)
{
    self->members.count = 0;
    FOR_EACH (each, task->completes)
        visit(self, task, each->value);
    for (int i = 0; i < self->members.count; i++) {
        const node *member = self->members.items[i];
        for (int input = 0; !is_operand(self, member) && input < member->in_count; input++)
            visit(self, task, member->in[input]);
    }
    if (self->members.count > 1)
        qsort(self->members.items, self->members.count, sizeof(node *), node_compare_ids);
}

/* How rows are dealt out to blocks is the kernel's own affair, so here the first block gets all.
 * Only the launch that combines the blocks can be judged. */
static node *reduce_in_first_block(const node *partial, node *rows)
{
    return node_pad(node_reduce(partial->op, rows, 2), 1, size_of(0), partial->shape->sizes[1], 1,
                    op_identity(partial->op, partial->dtype));
}

static bool has_vendor_dropout(const launch *by, const node *op)
{
    return by->call && node_attributes(op) == ATTRIBUTES_ATTENTION && op->is.attention->dropout > 0;
}

static node *copy_member(cutter *self, const launch *by, probe *into, const node *member)
{
    into->narrow |= dtype_is_narrow(member->dtype);
    if (is_operand(self, member)) {
        LIST_PUSH(self->memory, into->operands, member);
        self->made.last_reader[member->id] = by->id;
        return node_input(into->piece, arena_printf(self->memory, "%d", member->id), member->dtype,
                          member->shape);
    }
    op_class class = node_class(member);
    into->sums |= member->op == OP_SUM || class == CLASS_OPAQUE;
    into->interpretable &=
        class != CLASS_COLLECTIVE && member->op != OP_KERNEL &&
        !(member->op == OP_SCAN && graph_has_op(member->is.scan->body, OP_KERNEL)) &&
        !has_vendor_dropout(by, member);
    into->piece->scope = member->scope;
    into->piece->phase = member->phase;
    node *copy = is_partial_reduction(member)
                     ? reduce_in_first_block(member, self->renamed[member->in[0]->id])
                     : graph_copy_renamed(into->piece, member, self->renamed);
    into->piece->phase = PHASE_FORWARD;
    return copy;
}

static void make_probe(cutter *self, const launch *task, probe *into)
{
    *into = (probe){.piece = graph_new(self->memory, self->code->sizes), .interpretable = true};
    find_members(self, task);
    FOR_EACH (each, self->members)
        self->renamed[(*each)->id] = copy_member(self, task, into, *each);
    FOR_EACH (each, task->completes) {
        if (is_partial_reduction(each->value))
            continue;
        LIST_PUSH(self->memory, into->piece->outputs,
                  (graph_output){.value = self->renamed[each->value->id], .name = ""});
        LIST_PUSH(self->memory, into->results, *each);
        self->in_memory[each->value->id] = true;
    }
}

probe_set make_probes(const program *code, arena *memory)
{
    int count = 0;
    FOR_EACH (each, code->launches)
        if ((*each)->completes.count)
            count = (*each)->completes.items[0].value->graph->nodes.count;
    cutter self = {.memory = memory,
                   .code = code,
                   .made = {.by_launch = NEW_ARRAY(memory, probe, code->launches.count),
                            .last_reader = NEW_ARRAY(memory, int, count),
                            .node_count = count},
                   .in_memory = NEW_ARRAY(memory, bool, count),
                   .visited_by = NEW_ARRAY(memory, int, count),
                   .renamed = NEW_ARRAY(memory, node *, count)};
    FOR_EACH (each, code->launches)
        make_probe(&self, *each, &self.made.by_launch[(*each)->id]);
    return self.made;
}
