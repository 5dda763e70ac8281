/* The derivative of attention. Its score callback is differentiated by the ordinary rules. */
#include "core/attention.h"
#include "aot/backward.h"

static bool reads_wanted_capture(const node *op, const bool *wanted_captures)
{
    return op->op == OP_GATHER && op->in[0]->op == OP_ARGUMENT &&
           op->in[0]->is.number >= ARGUMENT_FIRST_CAPTURE &&
           wanted_captures[op->in[0]->is.number - ARGUMENT_FIRST_CAPTURE];
}

static void add_output(graph *into, node *value, const char *name)
{
    LIST_PUSH(into->memory, into->outputs, (graph_output){.value = value, .name = name});
}

/* Sets `score_backward` and `learned`, as core/graph.h describes them. */
static void differentiate_score(attention_attributes *is, reel_dtype dtype,
                                const bool *wanted_captures)
{
    graph *body = graph_prune(is->score);
    arena *memory = body->memory;
    node *score = body->outputs.items[0].value;
    body->outputs.count = 0;

    node **targets = NEW_ARRAY(memory, node *, body->nodes.count);
    int count = 0;
    FOR_EACH (item, body->nodes)
        if (((*item)->op == OP_ARGUMENT && (*item)->is.number == ARGUMENT_SCORE) ||
            reads_wanted_capture(*item, wanted_captures))
            targets[count++] = *item;
    shape one = {1, {size_of(1)}};
    node *upstream = node_argument(body, ARGUMENT_GRADIENT, dtype, &one);
    node **gradients = backward_sweep(score, upstream, targets, count);

    add_output(body, node_zeros_like(upstream), "gradient");
    int *learned = NEW_ARRAY(memory, int, count);
    for (int i = 0; i < count; i++) {
        if (gradients[i] && targets[i]->op == OP_ARGUMENT) {
            body->outputs.items[0].value = gradients[i];
        } else if (gradients[i]) {
            learned[is->learned_count++] = targets[i]->in[0]->is.number - ARGUMENT_FIRST_CAPTURE;
            add_output(body, targets[i]->in[1], "index");
            add_output(body, node_convert(gradients[i], dtype), "addend");
        }
    }
    is->learned = learned;
    is->score_backward = body;
}

void attention_derivative(node *op, node *gradient, const bool *wanted, node **contributions)
{
    arena *memory = op->graph->memory;
    attention_attributes *is = arena_copy(memory, op->is.attention, sizeof *is);
    if (is->score)
        differentiate_score(is, dtype_computed(op->dtype), wanted + ATTENTION_CAPTURES);

    int count = op->in_count - ATTENTION_CAPTURES + ATTENTION_BACKWARD_CAPTURES;
    node **in = NEW_ARRAY(memory, node *, count);
    for (int i = 0; i < op->in_count; i++)
        in[i < ATTENTION_CAPTURES ? i : i + count - op->in_count] = op->in[i];
    in[OUTPUT] = node_result_of(op, 0);
    in[LOG_SUM_EXP] = node_result_of(op, 1);
    in[OUTPUT_GRADIENT] = gradient;
    in[CORRECTION] = needs_correction(op) ? node_result_of(op, 2) : in[LOG_SUM_EXP];
    node *backward = node_make(
        op->graph,
        (node){.op = OP_ATTENTION_BACKWARD, .in = in, .in_count = count, .is.attention = is});

    for (int i = 0; i < 3; i++)
        contributions[i] = node_result_of(backward, i);
    for (int i = 0; i < is->learned_count; i++) {
        node **sum = &contributions[ATTENTION_CAPTURES + is->learned[i]];
        node *part = node_result_of(backward, 3 + i);
        *sum = *sum ? node_binary(OP_ADD, *sum, part) : part;
    }
}
