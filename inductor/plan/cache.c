/* Plans what a kernel finds in L2 of the product before it.
 *
 * A generated kernel is bound by memory and the matmul is not, so the matmul's operands should
 * leave the cache first, and then the kernel's other inputs. A second product, whose operand is too
 * large to stay, starts with the rows that the first wrote last. */
#include "inductor/plan/plan.h"
#include "inductor/tune/costs.h"

static bool is_worth_keeping(const plan *self, const card_costs *costs, const group *fused)
{
    const node *op = fused->members.items[0];
    double share = node_bytes(op) / (double)self->options->target.cache_bytes;
    return takes_matrices(op) && fused->members.count == 1 && share > costs->least_cached_share &&
           share < costs->most_cached_share;
}

static void keep_for_kernels(plan *self, const node *product, const wave *next)
{
    FOR_EACH (each, next->groups) {
        FOR_EACH (edge, (*each)->inputs) {
            if ((*each)->generated && (*edge)->how.from == product) {
                (*each)->fresh = product;
                self->values[product->id].cached = true;
            }
        }
    }
}

/* NULL unless the group is one matmul, whose tiles then go through its rows in order. */
static const node *lone_product(const group *fused)
{
    const node *op = fused->members.items[0];
    return op->op == OP_MATMUL && !fused->parts.count ? op : NULL;
}

static void follow_backwards(plan *self, const card_costs *costs, group *before, const group *next)
{
    const node *first = lone_product(before), *second = lone_product(next);
    if (!first || !second || self->values[first->id].descends || second->in[0]->op == OP_PERMUTE)
        return;
    const node *operand = view_base(second->in[0]);
    if (self->values[operand->id].group == before && node_bytes(operand) > node_bytes(second) &&
        node_bytes(operand) >
            costs->most_cached_share * (double)self->options->target.cache_bytes) {
        before->fresh = operand;
        self->values[second->id].descends = true;
    }
}

void keep_products_cached(plan *self)
{
    const card_costs costs = costs_of_card(&self->options->target);
    for (int i = 1; costs.fitted && i < self->waves.count; i++) {
        group *before = self->waves.items[i - 1].groups.items[0];
        const wave *next = &self->waves.items[i];
        if (is_worth_keeping(self, &costs, before))
            keep_for_kernels(self, before->members.items[0], next);
        follow_backwards(self, &costs, before, next->groups.items[0]);
    }
}
