/* Folds an addition into the matmul before it, where the matmul can add in place. */
#include "core/build.h"
#include "inductor/rewrite/rewrite.h"

typedef struct {
    const variable *written_to;
    const node *sum; /* for a matmul: the addition that it takes over */
    const node *addend;
} node_facts;

/* Worth it only if the addend is in memory anyway and is not needed afterwards. In 16 bits the
 * product would no longer be rounded before the addition. */
static bool can_fold(const node_facts *facts, const int *uses, const node *sum, const node *product,
                     const node *addend)
{
    if (!is_lone_product(product) || uses[product->id] != 1 || !dtype_is_real(sum->dtype) ||
        dtype_is_narrow(sum->dtype) || addend->id >= product->id ||
        addend->phase > product->phase || !shape_equal(product->shape, sum->shape) ||
        !shape_equal(addend->shape, sum->shape))
        return false;
    if (addend->op == OP_VARIABLE)
        return facts[sum->id].written_to == addend->is.variable;
    bool folded_sum = addend->op == OP_ADD && facts[addend->id].sum;
    return uses[addend->id] == 1 && (node_class(addend) == CLASS_OPAQUE || folded_sum);
}

static node_facts *find_sums(const graph *old)
{
    node_facts *facts = NEW_ARRAY(old->memory, node_facts, old->nodes.count);
    const int *uses = graph_count_uses(old, NULL);
    FOR_EACH (output, old->outputs) {
        const node *first = output->value;
        while (first->op == OP_SCATTER_ADD) /* which works in place too */
            first = first->in[0];
        facts[first->id].written_to = output->variable;
    }
    FOR_EACH (at, old->nodes) {
        const node *sum = *at;
        for (int i = 0; sum->op == OP_ADD && i < 2 && !facts[sum->id].sum; i++) {
            if (!can_fold(facts, uses, sum, sum->in[i], sum->in[1 - i]))
                continue;
            facts[sum->id].sum = facts[sum->in[i]->id].sum = sum;
            facts[sum->in[i]->id].addend = sum->in[1 - i];
        }
    }
    return facts;
}

graph *fold_addends(const graph *old)
{
    const node_facts *facts = find_sums(old);
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        const node *each = *at;
        const node_facts *its = &facts[each->id];
        if (its->addend && now[its->addend->id]) {
            node with_addend = *each;
            with_addend.in_count++;
            node *inputs[5] = {now[each->in[0]->id], now[each->in[1]->id], now[its->addend->id]};
            for (int i = 2; i < each->in_count; i++)
                inputs[i + 1] = now[each->in[i]->id];
            now[each->id] = now[its->sum->id] = graph_copy(into, &with_addend, inputs);
        } else if (!now[each->id]) {
            now[each->id] = graph_copy_renamed(into, each, now);
        }
    }
    graph_copy_outputs(into, old, now);
    return into;
}
