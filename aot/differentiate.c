/* Replays the tape, and at the first request for a gradient of a loss runs the one backward sweep
 * that serves all of that loss's requests. */
#include "aot/aot.h"
#include "aot/backward.h"
#include "core/attributes.h"

typedef LIST(const node *) request_list;

/* For the first OP_GRAD of each loss, by id: all of that loss's. */
static request_list **group_requests(const graph *tape, const bool *live)
{
    arena *memory = tape->memory;
    request_list **groups = NEW_ARRAY(memory, request_list *, tape->nodes.count);
    map by_loss = {.memory = memory};
    FOR_EACH (item, tape->nodes) {
        const node *request = *item;
        if (request->op != OP_GRAD || !live[request->id])
            continue;
        const node *upstream = request->in[1];
        bool constant = upstream->op == OP_CONSTANT;
        int64_t key[] = {request->in[0]->id, constant ? -1 : upstream->id, upstream->dtype,
                         constant ? upstream->is.constant.value.integer : 0};
        request_list *group = map_find(&by_loss, key, sizeof key);
        if (!group) {
            group = groups[request->id] = NEW(memory, request_list);
            map_set(&by_loss, key, sizeof key, group);
        }
        LIST_PUSH(memory, *group, request);
    }
    return groups;
}

static void serve(graph *into, const request_list *group, node **renamed)
{
    const node *first = group->items[0];
    node *y = renamed[first->in[0]->id];
    node **targets = NEW_ARRAY(into->memory, node *, group->count);
    int count = 0;
    /* What was recorded after the loss is not in it. */
    FOR_EACH (request, *group)
        if ((*request)->in[2]->id <= first->in[0]->id)
            targets[count++] = renamed[(*request)->in[2]->id];
    into->phase = PHASE_BACKWARD;
    node **gradients = backward_sweep(y, renamed[first->in[1]->id], targets, count);
    FOR_EACH (item, *group) {
        const node *request = *item;
        node *gradient = request->in[2]->id <= first->in[0]->id ? *gradients++ : NULL;
        into->scope = request->in[2]->scope;
        /* A node of its own, which a later loss can be differentiated by. */
        renamed[request->id] = gradient ? node_cast(gradient, request->dtype)
                                        : node_full(into, request->dtype, request->shape, 0);
    }
    into->phase = PHASE_FORWARD;
}

static node *behind_tape_ops(node *x)
{
    while (x->op == OP_DETACH || x->op == OP_CUSTOM_GRAD)
        x = x->in[0];
    return x;
}

static void bypass_tape_ops(graph *own);

static const graph *plain_body(const graph *body, void *unused)
{
    (void)unused;
    graph *own = graph_prune(body);
    FOR_EACH (item, own->nodes)
        if ((*item)->op == OP_GRAD)
            op_fail(*item, "an attention callback cannot ask for a gradient");
    bypass_tape_ops(own);
    return graph_prune(own);
}

/* Makes every use of a detach or custom_grad read its value instead, in bodies too.
 * This changes the graph, so it must be the pass's own. */
static void bypass_tape_ops(graph *own)
{
    FOR_EACH (item, own->nodes) {
        node *op = *item;
        for (int i = 0; i < op->in_count; i++)
            op->in[i] = behind_tape_ops(op->in[i]);
        attributes_replace_bodies(op, own->memory, plain_body, NULL);
    }
    FOR_EACH (output, own->outputs)
        output->value = behind_tape_ops(output->value);
}

typedef LIST(node *) loss_list;

static const graph *expand_in_body(const graph *body, void *unused);

/* The result keeps its tape ops, so that it can be differentiated in turn. */
static graph *expand_gradients(const graph *tape, loss_list *losses)
{
    graph *joint = graph_like(tape);
    const bool *live = graph_live_nodes(tape);
    request_list **groups = group_requests(tape, live);
    node **renamed = NEW_ARRAY(tape->memory, node *, tape->nodes.count);
    FOR_EACH (item, tape->nodes) {
        const node *old = *item;
        if (groups[old->id]) {
            serve(joint, groups[old->id], renamed);
            LIST_PUSH(tape->memory, *losses, behind_tape_ops(renamed[old->in[0]->id]));
        } else if (live[old->id] && old->op != OP_GRAD) {
            renamed[old->id] = graph_copy_renamed(joint, old, renamed);
            renamed[old->id]->phase = PHASE_FORWARD;
            if (old->op == OP_SCAN)
                attributes_replace_bodies(renamed[old->id], tape->memory, expand_in_body, NULL);
        }
    }
    graph_copy_outputs(joint, tape, renamed);
    return joint;
}

static const graph *expand_in_body(const graph *body, void *unused)
{
    (void)unused;
    graph *expanded = expand_gradients(body, &(loss_list){0});
    FOR_EACH (each, expanded->nodes)
        (*each)->phase = PHASE_FORWARD;
    return expanded;
}

graph *aot_differentiate(const graph *tape)
{
    loss_list losses = {0};
    graph *joint = expand_gradients(tape, &losses);
    bypass_tape_ops(joint);
    return sort_into_phases(joint, losses.items, losses.count);
}
