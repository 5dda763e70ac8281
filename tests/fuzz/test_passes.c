/* Random programs through the graph passes alone: none may change a single value. It needs no
 * kernel compiler, so it sees many more programs. */
#include "partition/cut.h"
#include "tests/aot/pipeline.h"
#include "tests/fuzz/generator.h"

#include <stdlib.h>

enum { USUAL_COUNT = 600 };

typedef struct {
    const graph *joint;
    cut_policy policy;
    const graph *cut;
} cutting;

static void cut(void *data)
{
    cutting *job = data;
    double extra = 0;
    job->cut = partition_by(job->joint, &job->policy, &extra);
    graph_verify(job->cut);
}

static void set_sources(pipeline *line, const batch *programs, const graph *tape)
{
    FOR_EACH (item, tape->nodes) {
        const node *op = *item;
        if (op->op != OP_INPUT && op->op != OP_VARIABLE)
            continue;
        port source = {.name = op->op == OP_INPUT ? op->is.name : op->is.variable->name};
        int64_t count = size_most(shape_elements(op->shape));
        void *elements = pipeline_source(line, source.name, op->dtype, count);
        for (int64_t i = 0; i < count; i++) {
            scalar value = {.real = port_value(&source, op->dtype, programs->mixed, i)};
            scalar_store(elements, op->dtype, i, scalar_cast(value, REEL_F64, op->dtype));
        }
    }
}

static void check_seed(uint64_t seed)
{
    void *state;
    assert_int_equal(pipeline_open(&state), 0);
    pipeline *line = state;
    reel_dtype narrow = seed % 3 ? REEL_F32 : REEL_BF16;
    batch programs = batch_start(&line->memory, line->tape, narrow != REEL_F32);
    programs.small = true;
    batch_add_program(&programs, seed);
    reel_output(reel_int(line->tape, 0), "in case the program has no other");
    for (int dim = 0; dim < DIM_COUNT; dim++)
        line->dims[dim] = (int64_t)(seed / 3 % (uint64_t)(dim_bounds[dim] + 1));
    const graph *plain = pipeline_graph(line, narrow, DIFFERENTIATED);
    set_sources(line, &programs, plain);
    cutting job = {pipeline_graph(line, narrow, WEIGHTS_COPIED),
                   {.price = seed % 2 ? LEAST_PRICE : 1000, .heavy = seed % 2 == 0, .skips = 1},
                   .cut = NULL};
    error_guard(line->error, cut, &job);
    assert_ok(line->ctx);
    /* A small constant power becomes products, which round differently from pow. */
    assert_same_results(line, job.cut, plain, count_ops(plain, OP_POW) ? 1e-2 : 0);
    pipeline_close(&state);
}

static void passes_keep_every_value(void **state)
{
    for (uint64_t seed = 0; seed < *(uint64_t *)*state; seed++)
        check_seed(seed);
}

int main(int argc, char **argv)
{
    uint64_t count = argc > 1 ? strtoull(argv[1], NULL, 10) : USUAL_COUNT;
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(passes_keep_every_value, &count)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
