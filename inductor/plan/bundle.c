/* Bundles independent products, each with its epilogue, into one group. They have the same sizes,
 * or come in pairs that their provider runs as one.
 *
 * Those that share an operand are brought together, as are the steps of an update that works on
 * each matrix in turn. Any others wait for the last of them, so none may have a reader before that:
 * a gradient that travels to other ranks during backward is not held up. */
#include "core/integers.h"
#include "inductor/plan/order.h"

#include <limits.h>
#include <string.h>

typedef struct {
    size m, n, k;
    int64_t op, operands, dtype, result_dtype, phase, turned;
} product_kind;

typedef struct {
    group *latest; /* which holds all so far */
    int deadline;  /* the position of their first reader */
} bundling;

static product_kind kind_of(const group *fused)
{
    const node *op = fused->members.items[0];
    const size *sizes = op->shape->sizes;
    return (product_kind){sizes[0],  sizes[1],     op->in[0]->shape->sizes[1],
                          op->op,    op->in_count, op->in[0]->dtype,
                          op->dtype, op->phase,    op->in[0]->op == OP_PERMUTE};
}

static int most_in_bundle(const plan *self, const group *fused)
{
    for (int term = 0; term < MOST_TERMS; term++)
        if (fused->operand_sums[term])
            return 1;
    const provider *by = fused->generated ? NULL : provider_of(fused->members.items[0]);
    return by && by->most_in_launch ? by->most_in_launch(self->options, fused->members.items[0])
                                    : 1;
}

static int part_count(const group *fused)
{
    return fused->parts.count ? fused->parts.count : 1;
}

static bool fit_together(const plan *self, const group *a, const group *b)
{
    return part_count(a) + part_count(b) <= most_in_bundle(self, a);
}

static void merge_parts(plan *self, group *kept, group *gone)
{
    if (!kept->parts.count) {
        const group *own = arena_copy(self->memory, kept, sizeof *kept);
        LIST_PUSH(self->memory, kept->parts, own);
    }
    if (!gone->parts.count)
        LIST_PUSH(self->memory, kept->parts, arena_copy(self->memory, gone, sizeof *gone));
    FOR_EACH (part, gone->parts)
        LIST_PUSH(self->memory, kept->parts, *part);
    merge_groups(self, kept, gone, &kept->space);
}

static bool feeds(const plan *self, const group *earlier, const group *later)
{
    FOR_EACH (edge, later->inputs)
        if (self->values[(*edge)->before->id].group == earlier)
            return true;
    return false;
}

static bool join_groups(plan *self, ordering *order, group *a, group *b)
{
    group *earlier = a->position < b->position ? a : b, *later = earlier == a ? b : a;
    if (a == b || !fit_together(self, a, b) || feeds(self, earlier, later) ||
        make_adjacent(order, earlier, later) != MADE_ADJACENT)
        return false;
    merge_parts(self, a, b);
    return true;
}

static bool belong_together(const plan *self, const group *a, const group *b)
{
    const product_kind kinds[] = {kind_of(a), kind_of(b)};
    const node *first = a->members.items[0], *second = b->members.items[0];
    const provider *by = provider_of(first);
    return memcmp(&kinds[0], &kinds[1], sizeof kinds[0]) == 0 ||
           (a->phase == b->phase && by->may_pair &&
            by->may_pair(&self->options->target, first, second));
}

static void bundle_readers_of(plan *self, ordering *order, const node *value)
{
    enum { SIBLINGS_TRIED = 4 };
    const node *recent[SIBLINGS_TRIED];
    int seen = 0;
    FOR_EACH (reader, self->values[value->id].readers) {
        group *next = self->values[(*reader)->id].group;
        if (!is_opaque(*reader) || most_in_bundle(self, next) < 2)
            continue;
        bool joined = false;
        for (int i = 0; i < seen && i < SIBLINGS_TRIED && !joined; i++) {
            group *sibling = self->values[recent[i]->id].group;
            joined =
                belong_together(self, sibling, next) && join_groups(self, order, sibling, next);
        }
        if (!joined)
            recent[seen++ % SIBLINGS_TRIED] = *reader;
    }
}

/* Puts the update's products in rounds, with the work between them: the first of every chain, then
 * the second. */
static void order_update_in_rounds(plan *self)
{
    const int count = self->groups.count;
    sort_by_position(self->groups.items, count);
    int *first_of = NEW_ARRAY(self->memory, int, 2 * count + 2);
    FOR_EACH (each, self->groups) {
        group *fused = *each;
        int round = 0; /* odd for products */
        FOR_EACH (edge, fused->inputs) {
            const group *input = self->values[(*edge)->before->id].group;
            if (input != fused)
                round = (int)larger(round, input->visit + input->visit % 2);
        }
        fused->visit = round + (fused->phase == PHASE_UPDATE && most_in_bundle(self, fused) > 1);
        first_of[fused->visit + 1]++;
    }
    for (int round = 1; round < 2 * count + 2; round++)
        first_of[round] += first_of[round - 1];
    FOR_EACH (each, self->groups)
        (*each)->position = first_of[(*each)->visit]++;
    sort_by_position(self->groups.items, count);
}

static bundling *bundling_for(map *open, const group *fused)
{
    const product_kind kind = kind_of(fused);
    bundling *found = map_find(open, &kind, sizeof kind);
    if (!found)
        map_set(open, &kind, sizeof kind, found = NEW(open->memory, bundling));
    return found;
}

static int first_reader(const plan *self, const group *fused)
{
    int first = INT_MAX;
    FOR_EACH (edge, fused->outputs)
        if (self->values[(*edge)->after->id].group != fused)
            first = smaller(first, self->values[(*edge)->after->id].group->position);
    return first;
}

/* How many of backward's first groups do not wait. */
static int count_prompt_groups(const plan *self, unsigned lateness)
{
    int backward = 0;
    FOR_EACH (each, self->groups)
        backward += (*each)->phase == PHASE_BACKWARD;
    return lateness ? backward >> (LATEST_DELAY + 1 - lateness) : 0;
}

static unsigned bundle_those_that_can_wait(plan *self, unsigned kinds)
{
    unsigned made = kinds & ~ALL_BUNDLES;
    int prompt = count_prompt_groups(self, kinds / LATER_DELAY);
    map open = {.memory = self->memory};
    FOR_EACH (each, self->groups) {
        group *next = *each;
        const unsigned kind = next->phase == PHASE_UPDATE ? BUNDLES_HASTENED : BUNDLES_DELAYED;
        const bool is_prompt = next->phase == PHASE_BACKWARD && prompt-- > 0;
        if (is_prompt || !(kinds & kind) || most_in_bundle(self, next) < 2)
            continue;
        bundling *its = bundling_for(&open, next);
        if (its->latest && next->position < its->deadline &&
            fit_together(self, next, its->latest)) {
            merge_parts(self, next, its->latest);
            made |= kind;
        }
        *its = (bundling){next, first_reader(self, next)};
    }
    drop_empty_groups(self);
    return made;
}

static unsigned bundle_siblings(plan *self)
{
    const int before = self->groups.count;
    ordering *order = NEW(self->memory, ordering);
    order->plan = self;
    FOR_EACH (each, self->groups)
        (*each)->visit = 0;
    FOR_EACH (value, self->graph->nodes)
        bundle_readers_of(self, order, *value);
    drop_empty_groups(self);
    return self->groups.count < before ? BUNDLES_HASTENED : 0;
}

unsigned bundle_alike_ops(plan *self, unsigned kinds)
{
    if (!self->groups.count || !kinds)
        return 0;
    unsigned made = kinds & BUNDLES_HASTENED ? bundle_siblings(self) : 0;
    order_update_in_rounds(self);
    return made | bundle_those_that_can_wait(self, kinds);
}
