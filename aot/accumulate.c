/* Moves `variable += gradient` from the update to where the gradient is made. The gradient then
 * dies at once, and a matmul or a scatter can add straight into the variable. */
#include "aot/aot.h"
#include "core/build.h"
#include "core/evaluate.h"

typedef struct {
    const node *addend;   /* the variable that is added here */
    const node *gradient; /* for an addition that has moved: what now includes it */
} node_facts;

static bool is_lone_gradient(const int *uses, const node *x)
{
    return x->phase == PHASE_BACKWARD && uses[x->id] == 1 && x->op != OP_CONSTANT;
}

static void note_sum(node_facts *facts, const int *uses, const graph_output *write)
{
    const node *sum = write->value;
    for (int i = 0; sum->op == OP_ADD && sum->phase == PHASE_UPDATE && i < 2; i++) {
        const node *old = sum->in[i];
        const node *gradient = sum->in[1 - i];
        if (old->op != OP_VARIABLE || old->is.variable != write->variable || uses[old->id] != 1 ||
            !is_lone_gradient(uses, gradient) || !shape_equal(gradient->shape, old->shape))
            continue;
        facts[sum->id].gradient = gradient;
        while (gradient->op == OP_SCATTER_ADD && is_lone_gradient(uses, gradient->in[0]))
            gradient = gradient->in[0];
        facts[gradient->id].addend = old;
    }
}

static node *copy_with_addend(graph *into, const node *gradient, const node *addend, node **renamed)
{
    graph_stamp_like(into, gradient);
    node *old = node_variable(into, addend->is.variable);
    node *copy = graph_copy_renamed(into, gradient, renamed);
    if (copy->op != OP_SCATTER_ADD || !node_is_constant(copy->in[0], 0))
        return node_binary(OP_ADD, old, copy);
    copy->in[0] = old;
    return copy;
}

graph *aot_accumulate_early(const graph *joint)
{
    node_facts *facts = NEW_ARRAY(joint->memory, node_facts, joint->nodes.count);
    const int *uses = graph_count_uses(joint, NULL);
    FOR_EACH (output, joint->outputs)
        note_sum(facts, uses, output);

    graph *into = graph_like(joint);
    node **renamed = NEW_ARRAY(joint->memory, node *, joint->nodes.count);
    FOR_EACH (item, joint->nodes) {
        const node *op = *item;
        const node_facts *its = &facts[op->id];
        if (its->gradient)
            renamed[op->id] = renamed[its->gradient->id];
        else if (its->addend)
            renamed[op->id] = copy_with_addend(into, op, its->addend, renamed);
        else
            renamed[op->id] = graph_copy_renamed(into, op, renamed);
    }
    graph_copy_outputs(into, joint, renamed);
    return graph_trim(into);
}
