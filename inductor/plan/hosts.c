/* A total writes next to nothing and nothing large waits for it, so it costs only the operands that
 * its kernel would not read otherwise. The kernel that makes one operand is often not the best. */
#include "inductor/plan/hosts.h"

#include <stdlib.h>

enum { LEAST_HOSTED = 1 << 20 }; /* elements */

bool starts_total(const plan *self, const group *sums)
{
    if (!sums->generated || !sums->space.reduces_rows || sums->members.count != 1 ||
        sums->phase != PHASE_BACKWARD || size_most(sums->space.elements) < LEAST_HOSTED)
        return false;
    const value_plan *its = &self->values[sums->members.items[0]->id];
    FOR_EACH (reader, its->readers)
        if (node_class(*reader) != CLASS_REDUCTION ||
            !size_equal(domain_of(*reader).elements, sums->space.rows))
            return false;
    return its->readers.count > 0;
}

typedef struct {
    host found;
    const node *counted; /* the last operand whose bytes were added */
} tally;

typedef struct {
    const plan *plan;
    const group *own;
    map by_group;
    LIST(tally *) tallies;
} search;

static void count_operand(search *work, const node *member, const node *operand)
{
    const group *by = work->plan->values[member->id].group;
    if (!by || by == work->own || !by->generated)
        return;
    tally *its = map_find(&work->by_group, (const void *)&by, sizeof(group *));
    if (!its) {
        its = NEW(work->by_group.memory, tally);
        its->found = (host){.member = member, .position = by->position};
        map_set(&work->by_group, (const void *)&by, sizeof(group *), its);
        LIST_PUSH(work->by_group.memory, work->tallies, its);
    }
    its->found.bytes += its->counted == operand ? 0 : node_bytes(operand);
    its->counted = operand;
}

/* Among equals the last is best, since the totals of all layers can meet there and share what else
 * they read. */
static int best_first(const void *left, const void *right)
{
    const host *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->position != b->position ? b->position - a->position : b->member->id - a->member->id;
}

host_list find_hosts(const plan *self, const node *total, arena *memory)
{
    const value_plan *its = &self->values[total->id];
    search work = {.plan = self, .own = its->group, .by_group = {.memory = memory}};
    FOR_EACH (read, its->reads) {
        if (read->kind != READ_SAME)
            continue;
        count_operand(&work, read->from, read->from);
        FOR_EACH (reader, self->values[read->from->id].readers)
            count_operand(&work, *reader, read->from);
    }
    host_list hosts = {0};
    FOR_EACH (each, work.tallies)
        LIST_PUSH(memory, hosts, (*each)->found);
    if (hosts.count)
        qsort(hosts.items, (size_t)hosts.count, sizeof(host), best_first);
    return hosts;
}
