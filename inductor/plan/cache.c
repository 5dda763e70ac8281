/* Picks the products that L2 should keep for the kernel that runs next. That kernel is bound by
 * memory and the matmul is not, so the matmul's operands should leave the cache first, and then the
 * kernel's other inputs. */
#include "inductor/plan/plan.h"
#include "inductor/tune/costs.h"

static bool is_worth_keeping(const plan *self, const card_costs *costs, const group *fused)
{
    const node *op = fused->members.items[0];
    double share = node_bytes(op) / (double)self->options->target.cache_bytes;
    return takes_matrices(op) && fused->members.count == 1 && share > costs->least_cached_share &&
           share < costs->most_cached_share;
}

void keep_products_cached(plan *self)
{
    const card_costs costs = costs_of_card(&self->options->target);
    for (int i = 1; costs.fitted && i < self->waves.count; i++) {
        const group *before = self->waves.items[i - 1].groups.items[0];
        if (!is_worth_keeping(self, &costs, before))
            continue;
        const node *product = before->members.items[0];
        FOR_EACH (each, self->waves.items[i].groups) {
            FOR_EACH (edge, (*each)->inputs) {
                if ((*each)->generated && (*edge)->how.from == product) {
                    (*each)->fresh = product;
                    self->values[product->id].cached = true;
                }
            }
        }
    }
}
