/* Bundles independent products of the same sizes, such as the weight gradients of a model's layers,
 * into one group. They all wait for the last of them, so none may have a reader before that: a
 * gradient that travels to other ranks during backward is not held up. */
#include "core/integers.h"
#include "inductor/plan/order.h"

#include <limits.h>

typedef struct {
    size m, n, k;
    int64_t op, operands, dtype, phase;
} product_kind;

typedef struct {
    group *latest; /* which holds all so far */
    int deadline;  /* the position of their first reader */
} bundling;

static bundling *bundling_for(map *open, const node *op)
{
    const size *sizes = op->shape->sizes;
    product_kind kind = {sizes[0], sizes[1],     op->in[0]->shape->sizes[1],
                         op->op,   op->in_count, op->in[0]->dtype,
                         op->phase};
    bundling *found = map_find(open, &kind, sizeof kind);
    if (!found)
        map_set(open, &kind, sizeof kind, found = NEW(open->memory, bundling));
    return found;
}

static int first_reader(const plan *self, const group *fused)
{
    int first = INT_MAX;
    FOR_EACH (edge, fused->outputs)
        first = smaller(first, self->values[(*edge)->after->id].group->position);
    return first;
}

bool bundle_alike_ops(plan *self)
{
    if (!self->groups.count)
        return false;
    map open = {.memory = self->memory};
    int before = self->groups.count;
    sort_by_position(self->groups.items, self->groups.count);
    FOR_EACH (each, self->groups) {
        group *next = *each;
        const node *op = next->members.items[0];
        const provider *by = next->members.count == 1 ? provider_of(op) : NULL;
        int most = by && by->most_in_launch ? by->most_in_launch(self->options, op) : 1;
        if (most < 2)
            continue;
        bundling *its = bundling_for(&open, op);
        if (its->latest && next->position < its->deadline && its->latest->members.count < most) {
            merge_groups(self, next, its->latest, &next->space);
            next->alike = true;
        }
        *its = (bundling){next, first_reader(self, next)};
    }
    drop_empty_groups(self);
    return self->groups.count < before;
}
