/* The minimum cut: the flow algorithm against brute force, and what it saves of a GPT. */
#include "core/random.h"
#include "partition/flow.h"
#include "partition/partition.h"
#include "tests/aot/pipeline.h"

#include <math.h>

enum { VERTICES = 9 };

static double cut_capacity(double capacity[VERTICES][VERTICES], unsigned source_side)
{
    double sum = 0;
    for (int from = 0; from < VERTICES; from++)
        for (int to = 0; to < VERTICES; to++)
            sum += (source_side >> from & 1) && !(source_side >> to & 1) ? capacity[from][to] : 0;
    return sum;
}

static void flow_finds_the_cheapest_of_all_cuts(void **state)
{
    pipeline *line = *state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        double capacity[VERTICES][VERTICES] = {0};
        flow_network network = flow_start(&line->memory, VERTICES);
        for (int edge = 0; edge < VERTICES * VERTICES; edge++) {
            double draw = random_uniform(random_seed(seed, 0), (uint64_t)edge);
            int from = edge / VERTICES;
            int to = edge % VERTICES;
            if (draw < 0.4)
                flow_connect(&network, from, to,
                             capacity[from][to] = draw < 0.05 && from > 0 ? INFINITY : draw);
        }
        const bool *side = flow_cut(&network, 0, 1);
        unsigned found = 0;
        for (int vertex = 0; vertex < VERTICES; vertex++)
            found |= (unsigned)side[vertex] << vertex;
        double least = INFINITY;
        for (unsigned others = 0; others < 1U << (VERTICES - 2); others++)
            least = fmin(least, cut_capacity(capacity, others << 2 | 1));
        assert_int_equal(found & 3, 1);
        assert_close(cut_capacity(capacity, found), least, 1e-12);
    }
}

static double saved_bytes(pipeline *line, const graph *subject, reel_dtype dtype)
{
    bool *counted = NEW_ARRAY(&line->memory, bool, subject->nodes.count);
    double bytes = 0;
    FOR_EACH (item, subject->nodes)
        for (int i = 0; (*item)->phase == PHASE_BACKWARD && i < (*item)->in_count; i++) {
            const node *x = (*item)->in[i];
            if (x->phase == PHASE_FORWARD && node_class(x) != CLASS_SOURCE && x->dtype == dtype &&
                !counted[x->id])
                bytes += (double)size_most(shape_elements(x->shape)) * (double)dtype_bytes(dtype);
            counted[x->id] = true;
        }
    return bytes;
}

static void gpt_saves_its_products_and_recomputes_the_rest(void **state)
{
    pipeline *line = *state;
    const gpt_sizes sizes = {8, 512, 4, 768, 5000, 0.1};
    output_all_gradients(record_gpt(line->tape, sizes));
    const graph *cut = pipeline_graph(line, REEL_BF16, PARTITIONED);
    FOR_EACH (item, cut->nodes)
        if ((*item)->recomputed)
            assert_true(node_class(*item) != CLASS_OPAQUE && node_class(*item) != CLASS_REDUCTION);

    /* A layer keeps, in widths: two normed inputs, three of qkv, attention's output and its
     * projection, and four each before and after the GELU; and one residual in f32, which the first
     * layer gathers again. */
    double tokens = (double)(sizes.batch * sizes.length);
    double layer_width = (double)(sizes.layers * sizes.width);
    double narrow = (15 * layer_width) + (2 * (double)sizes.width) + (double)sizes.vocabulary;
    assert_close(saved_bytes(line, cut, REEL_BF16), 2 * tokens * narrow, 0);
    assert_close(saved_bytes(line, cut, REEL_F32), 4 * tokens * (layer_width - (double)sizes.width),
                 0.04);
    assert_true(saved_bytes(line, cut, REEL_BOOL) <= tokens);
}

/* Each gate is read only after a later product, but unlike a residual it is never stored. */
static void a_value_that_is_only_read_late_is_recomputed(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(64, 32));
    for (int i = 0; i < 4; i++) {
        reel_scope_begin(line->tape, "%d", i);
        x = reel_nn_linear(x, "first", 32, NULL);
        reel_tensor *gate = reel_exp(x);
        x = reel_mul(gate, reel_nn_linear(x, "second", 32, NULL));
        reel_scope_end(line->tape);
    }
    output_all_gradients(reel_sum_all(x));
    assert_close(saved_bytes(line, pipeline_graph(line, REEL_BF16, PARTITIONED), REEL_F32), 0, 0);
}

static void a_clone_stands_just_before_its_first_user(void **state)
{
    pipeline *line = *state;
    output_all_gradients(record_gpt(line->tape, (gpt_sizes){2, 5, 3, 16, 24, 0.1}));
    const graph *cut = pipeline_graph(line, REEL_BF16, PARTITIONED);
    bool *awaited = NEW_ARRAY(&line->memory, bool, cut->nodes.count);
    int waiting = 0;
    FOR_EACH (item, cut->nodes) {
        for (int i = 0; i < (*item)->in_count; i++) {
            waiting -= awaited[(*item)->in[i]->id];
            awaited[(*item)->in[i]->id] = false;
        }
        awaited[(*item)->id] = (*item)->recomputed;
        waiting += (*item)->recomputed;
        assert_true((*item)->recomputed || waiting == 0);
    }
    assert_same_results(line, cut, pipeline_graph(line, REEL_BF16, DIFFERENTIATED), 0);
    text dump = {.memory = &line->memory};
    partition_dump(cut, &dump);
    assert_contains(text_string(&dump), "f32[2,5,16] random  ; h.2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pipeline_test(flow_finds_the_cheapest_of_all_cuts),
        pipeline_test(gpt_saves_its_products_and_recomputes_the_rest),
        pipeline_test(a_value_that_is_only_read_late_is_recomputed),
        pipeline_test(a_clone_stands_just_before_its_first_user),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
