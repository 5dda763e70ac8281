#include "tests/aot/pipeline.h"

#include "aot/aot.h"
#include "autograd/tape.h"
#include "core/random.h"
#include "interpreter/interpreter.h"
#include "partition/partition.h"
#include "runtime/context/context.h"

#include <stdlib.h>
#include <string.h>

int pipeline_open(void **state)
{
    pipeline *line = calloc(1, sizeof *line);
    if (!line)
        return -1;
    line->ctx = reel_open(&(reel_options){.device = "cpu"});
    line->tape = reel_tape_new(line->ctx);
    line->error = line->memory.error = &line->ctx->error;
    line->variables = &line->ctx->variables;
    line->sources.memory = &line->memory;
    *state = line;
    return line->tape ? 0 : -1;
}

int pipeline_close(void **state)
{
    pipeline *line = *state;
    arena_release(&line->memory);
    reel_close(line->ctx);
    free(line);
    return 0;
}

typedef struct {
    pipeline *line;
    reel_dtype precision;
    last_pass until;
    graph *made;
} passes;

static graph *verified(graph *made)
{
    graph_verify(made);
    return made;
}

static void run_passes(void *data)
{
    passes *job = data;
    graph *made = verified(job->made);
    made = verified(aot_fold_micro_steps(made, NULL));
    made = verified(aot_autocast(made, job->precision));
    made = verified(aot_differentiate(made));
    if (job->until >= SIMPLIFIED)
        made = verified(aot_simplify(made));
    if (job->until >= WEIGHTS_COPIED)
        made = verified(aot_copy_weights(made, &(weight_facts){.variables = job->line->variables}));
    job->made = job->until >= PARTITIONED ? verified(partition_graph(made)) : made;
}

graph *pipeline_passes(pipeline *line, graph *tape, reel_dtype precision, last_pass until)
{
    passes job = {line, precision, until, tape};
    return tape && error_guard(line->error, run_passes, &job) ? job.made : NULL;
}

graph *pipeline_try(pipeline *line, reel_dtype precision, last_pass until)
{
    return pipeline_passes(line, tape_finish(line->tape, &line->memory), precision, until);
}

graph *pipeline_graph(pipeline *line, reel_dtype precision, last_pass until)
{
    graph *made = pipeline_try(line, precision, until);
    assert_ok(line->ctx);
    return made;
}

void *pipeline_source(pipeline *line, const char *name, reel_dtype dtype, int64_t count)
{
    void *elements = map_find(&line->sources, name, strlen(name));
    if (elements)
        return elements;
    elements = arena_array(&line->memory, (size_t)count, dtype_bytes(dtype));
    uint64_t seed = hash_bytes(0, name, strlen(name));
    for (int64_t i = 0; i < count; i++) {
        scalar value = {.real = 0.5 + random_uniform(seed, (uint64_t)i)};
        scalar_store(elements, dtype, i, scalar_cast(value, REEL_F64, dtype));
    }
    map_set(&line->sources, name, strlen(name), elements);
    return elements;
}

static const void *read_source(void *user, const node *op)
{
    pipeline *line = user;
    int64_t count = size_most(shape_elements(op->shape));
    const variable *own = op->op == OP_VARIABLE ? op->is.variable : NULL;
    if (!own || !own->original)
        return pipeline_source(line, own ? own->name : op->is.name, op->dtype, count);
    const void *weight = pipeline_source(line, own->original->name, REEL_F32, count);
    void *copy = arena_array(&line->memory, (size_t)count, dtype_bytes(op->dtype));
    for (int64_t i = 0; i < count; i++)
        scalar_store(copy, op->dtype, i, scalar_load(weight, REEL_F32, i));
    return copy;
}

static const char *name_of(const graph_output *output)
{
    return output->variable ? output->variable->name : output->name;
}

/* Kept under the output's address, which no name can equal. */
static void *place_output(void *user, const graph_output *output)
{
    pipeline *line = user;
    void *elements =
        NEW_ARRAY(&line->memory, double, size_most(shape_elements(output->value->shape)));
    map_set(&line->sources, (const void *)&output, sizeof output, elements);
    return elements;
}

map pipeline_run(pipeline *line, const graph *subject, bool wide)
{
    interpreter *machine = interpreter_new(
        subject,
        &(interpreter_options){
            .wide = wide, .user = line, .source = read_source, .destination = place_output});
    assert_non_null(machine);
    interpreter_run(machine, line->dims, PHASE_FORWARD, PHASE_UPDATE);
    interpreter_free(machine);
    assert_ok(line->ctx);

    map results = {.memory = &line->memory};
    FOR_EACH (output, subject->outputs) {
        const node *value = output->value;
        const void *elements = map_find(&line->sources, (const void *)&output, sizeof output);
        result *wider = NEW(&line->memory, result);
        wider->count = size_evaluate(shape_elements(value->shape), line->dims);
        wider->values = NEW_ARRAY(&line->memory, double, wider->count);
        for (int64_t i = 0; i < wider->count; i++)
            wider->values[i] =
                scalar_cast(scalar_load(elements, value->dtype, i), value->dtype, REEL_F64).real;
        map_set(&results, name_of(output), strlen(name_of(output)), wider);
    }
    return results;
}

result result_named(const map *results, const char *name)
{
    const result *found = map_find(results, name, strlen(name));
    if (!found)
        fail_msg("there is no result \"%s\"", name);
    return found ? *found : (result){0};
}

void assert_same_results(pipeline *line, const graph *actual, const graph *expected,
                         double tolerance)
{
    map got = pipeline_run(line, actual, false);
    map wanted = pipeline_run(line, expected, false);
    FOR_EACH (output, expected->outputs) {
        if (output->variable && !output_named(actual, output->variable->name))
            continue; /* a write that changed nothing */
        result a = result_named(&got, name_of(output));
        result b = result_named(&wanted, name_of(output));
        assert_int_equal(a.count, b.count);
        for (int64_t i = 0; i < a.count && i < b.count; i++)
            if (!is_close(a.values[i], b.values[i], tolerance))
                fail_msg("%s[%lld] is %.9g, not %.9g", name_of(output), (long long)i, a.values[i],
                         b.values[i]);
    }
}

int count_ops(const graph *subject, op_kind op)
{
    int count = 0;
    FOR_EACH (item, subject->nodes)
        count += (*item)->op == op;
    return count;
}

const node *output_named(const graph *subject, const char *name)
{
    FOR_EACH (output, subject->outputs)
        if (strcmp(name_of(output), name) == 0)
            return output->value;
    return NULL;
}

static reel_tensor *attend(reel_tensor *x, gpt_sizes sizes, const reel_linear_options *plain)
{
    reel_tensor *packed = reel_nn_linear(x, "qkv", 3 * sizes.width, plain);
    reel_tensor *heads[3];
    for (int i = 0; i < 3; i++) {
        reel_tensor *part = reel_slice(packed, -1, i * sizes.width, (i + 1) * sizes.width, 1);
        int64_t head_size = sizes.width < 128 ? sizes.width / 2 : 64;
        heads[i] = reel_transpose(reel_unflatten(part, -1, REEL_SHAPE(-1, head_size)), 1, 2);
    }
    reel_attention_options options = {.causal = true, .dropout = sizes.dropout};
    x = reel_transpose(reel_attention(heads[0], heads[1], heads[2], &options), 1, 2);
    return reel_nn_linear(reel_flatten(x, 2, 3), "out", sizes.width, plain);
}

reel_tensor *record_gpt(reel_tape *tape, gpt_sizes sizes)
{
    const reel_linear_options plain = {.no_bias = true, .weight_init = reel_init_normal(0, 0.1)};
    reel_shape tokens = REEL_SHAPE(sizes.batch, sizes.length);
    reel_tensor *table = reel_param(tape, "table", REEL_F32,
                                    REEL_SHAPE(sizes.vocabulary, sizes.width), plain.weight_init);
    reel_tensor *x = reel_embedding(reel_input(tape, "ids", REEL_I64, tokens), table);
    for (int layer = 0; layer < sizes.layers; layer++) {
        reel_scope_begin(tape, "h.%d", layer);
        reel_tensor *change = attend(reel_nn_layer_norm(x, "norm1", NULL), sizes, &plain);
        x = reel_add(x, reel_dropout(change, sizes.dropout));
        change =
            reel_nn_linear(reel_nn_layer_norm(x, "norm2", NULL), "up", 4 * sizes.width, &plain);
        change = reel_nn_linear(reel_gelu(change), "down", sizes.width, &plain);
        x = reel_add(x, reel_dropout(change, sizes.dropout));
        reel_scope_end(tape);
    }
    reel_tensor *logits = reel_linear(reel_nn_layer_norm(x, "norm", NULL), table);
    return reel_cross_entropy(logits, reel_input(tape, "targets", REEL_I64, tokens), -1);
}

void output_all_gradients(reel_tensor *loss)
{
    reel_tape *tape = reel_tape_of(loss);
    reel_output(loss, "loss");
    for (int i = 0; i < reel_param_count(tape); i++) {
        reel_tensor *param = reel_param_at(tape, i);
        reel_output(reel_grad(loss, param), reel_name_of(param));
    }
}
