/* Attention and its backward, one query at a time in f64, with the callbacks interpreted. */
#include "core/attention.h"
#include "core/random.h"
#include "interpreter/machine.h"

#include <math.h>

typedef struct {
    const operation *at;
    const attention_attributes *is;
    const tensor **captures;
    int64_t heads, queries, keys, head_size, value_size;
    uint64_t seed;
    const double *in[ATTENTION_BACKWARD_CAPTURES];
    double **out;
    scalar arguments[ARGUMENT_FIRST_CAPTURE];
    scalar *values; /* of the nodes of the callback that ran last */
    double *scores;
    int64_t row, first_key; /* the query's row in q, and its head's first row in k and v */
} attention;

static scalar callback_node(const attention *job, const node *op)
{
    scalar operands[3] = {0};
    for (int i = 0; i < op->in_count && i < COUNT_OF(operands); i++)
        operands[i] = job->values[op->in[i]->id];
    if (op->op == OP_ARGUMENT)
        return op->is.number < ARGUMENT_FIRST_CAPTURE ? job->arguments[op->is.number] : operands[0];
    if (op->op == OP_GATHER) {
        const tensor *table = job->captures[op->in[0]->is.number - ARGUMENT_FIRST_CAPTURE];
        if (operands[1].integer < 0 || operands[1].integer >= table->count)
            op_fail(op, "an index is out of range");
        return tensor_get(table, operands[1].integer);
    }
    if (op->op == OP_CONSTANT || op->op == OP_SIZE || node_class(op) == CLASS_POINTWISE)
        return compute_element(job->at, op, operands);
    return operands[0]; /* a view or reduction of one element */
}

static scalar callback_output(const attention *job, const graph *body, int number)
{
    return job->values[body->outputs.items[number].value->id];
}

static scalar call(const attention *job, const graph *body)
{
    FOR_EACH (item, body->nodes)
        job->values[(*item)->id] = callback_node(job, *item);
    return callback_output(job, body, 0);
}

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Also leaves the callbacks' arguments set for this key. */
static double score_of(attention *job, int64_t key)
{
    const attention_attributes *is = job->is;
    job->arguments[ARGUMENT_KEY].integer = key;
    if ((is->causal && key > job->arguments[ARGUMENT_QUERY].integer) ||
        (is->visible && !call(job, is->visible).integer))
        return -INFINITY;
    double score =
        is->scale * dot(job->in[Q] + (job->row * job->head_size),
                        job->in[K] + ((job->first_key + key) * job->head_size), job->head_size);
    job->arguments[ARGUMENT_SCORE].real = score;
    return is->score ? call(job, is->score).real : score;
}

static double dropout_factor(const attention *job, int64_t key)
{
    double dropout = job->is->dropout;
    if (dropout <= 0)
        return 1;
    if (job->is->draws_each) {
        float draw = random_uniform(job->seed, (uint64_t)(job->row * job->keys + key));
        return draw < (float)dropout ? 0 : 1 / (1 - dropout);
    }
    uint64_t head = (uint64_t)(job->row / job->queries);
    bool kept = random_attention_keeps(
        random_attention_word(job->seed, head, (unsigned)(job->row % job->queries), 0),
        random_attention_word(job->seed, head, (unsigned)key, 1),
        random_attention_threshold(dropout));
    return kept ? 1 / (1 - dropout) : 0;
}

static void forward_row(attention *job)
{
    double largest = -INFINITY;
    for (int64_t key = 0; key < job->keys; key++) {
        double score = job->scores[key] = score_of(job, key);
        largest = score > largest || isnan(score) ? score : largest;
    }
    job->out[1][job->row] = largest;
    job->out[2][job->row] = 1;
    if (largest == -INFINITY)
        return;
    double sum = 0;
    for (int64_t key = 0; key < job->keys; key++)
        sum += exp(job->scores[key] - largest);
    double rounded =
        job->at->out[1].dtype == REEL_F32 ? (float)(largest + log(sum)) : largest + log(sum);
    job->out[1][job->row] = rounded;
    job->out[2][job->row] = exp(rounded - largest) / sum;
    for (int64_t key = 0; key < job->keys; key++)
        if (job->scores[key] != -INFINITY)
            add_scaled(job->out[0] + (job->row * job->value_size),
                       job->in[V] + ((job->first_key + key) * job->value_size),
                       exp(job->scores[key] - largest) / sum * dropout_factor(job, key),
                       job->value_size);
}

static double through_score(attention *job, double gradient)
{
    const graph *body = job->is->score_backward;
    if (!body)
        return gradient;
    job->arguments[ARGUMENT_GRADIENT].real = gradient;
    gradient = call(job, body).real;
    for (int i = 0; i < job->is->learned_count; i++)
        job->out[3 + i][callback_output(job, body, 1 + (2 * i)).integer] +=
            callback_output(job, body, 2 + (2 * i)).real;
    return gradient;
}

static void backward_row(attention *job)
{
    int64_t query = job->row * job->head_size;
    const double *upstream = job->in[OUTPUT_GRADIENT] + (job->row * job->value_size);
    double correction = needs_correction(job->at->op) ? job->in[CORRECTION][job->row] : 1;
    double mean = dot(upstream, job->in[OUTPUT] + (job->row * job->value_size), job->value_size);
    for (int64_t key = 0; key < job->keys; key++) {
        double score = score_of(job, key);
        if (score == -INFINITY)
            continue;
        int64_t in_k = (job->first_key + key) * job->head_size;
        int64_t in_v = (job->first_key + key) * job->value_size;
        double weight = exp(score - job->in[LOG_SUM_EXP][job->row]) * correction;
        double factor = dropout_factor(job, key);
        add_scaled(job->out[V] + in_v, upstream, weight * factor, job->value_size);
        double by_weight = factor * dot(upstream, job->in[V] + in_v, job->value_size);
        double by_product = job->is->scale * through_score(job, weight * (by_weight - mean));
        add_scaled(job->out[Q] + query, job->in[K] + in_k, by_product, job->head_size);
        add_scaled(job->out[K] + in_k, job->in[Q] + query, by_product, job->head_size);
    }
}

static int node_count(const graph *body)
{
    return body ? body->nodes.count : 0;
}

void run_attention(const operation *at)
{
    bool backward = at->op->op == OP_ATTENTION_BACKWARD;
    int results = node_result_count(at->op);
    const attention_attributes *is = at->op->is.attention;
    const int64_t *q = at->in[Q]->sizes;
    const int64_t *v = at->in[V]->sizes;
    attention job = {
        .at = at,
        .is = is,
        .captures = at->in + first_capture(at->op),
        .heads = q[1],
        .queries = q[2],
        .keys = v[2],
        .head_size = q[3],
        .value_size = v[3],
        .seed = random_seed((uint64_t)tensor_get(at->in[RANDOM_KEY], 0).integer, is->stream),
        .out = NEW_ARRAY(at->scratch, double *, results),
        .values = NEW_ARRAY(at->scratch, scalar,
                            node_count(is->score) + node_count(is->visible) +
                                node_count(is->score_backward)),
        .scores = NEW_ARRAY(at->scratch, double, v[2]),
    };
    for (int i = 0; i < first_capture(at->op); i++)
        job.in[i] = i == RANDOM_KEY ? NULL : load_wide(at, at->in[i]);
    for (int i = 0; i < results; i++)
        job.out[i] = NEW_ARRAY(at->scratch, double, at->out[i].count);
    for (job.row = 0; job.row < q[0] * q[1] * q[2]; job.row++) {
        int64_t batch = job.row / job.queries / job.heads;
        int64_t head = job.row / job.queries % job.heads;
        job.arguments[ARGUMENT_BATCH].integer = batch;
        job.arguments[ARGUMENT_HEAD].integer = head;
        job.arguments[ARGUMENT_QUERY].integer = job.row % job.queries;
        job.first_key = ((batch * v[1]) + (head / (job.heads / v[1]))) * job.keys;
        (backward ? backward_row : forward_row)(&job);
    }
    for (int i = 0; i < results; i++)
        store_rounded(&at->out[i], job.out[i]);
}
