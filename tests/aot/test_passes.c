/* What each pass makes of a tape: the shapes of graph that the code generator relies on. */
#include "tests/aot/pipeline.h"

#include "aot/aot.h"
#include "autograd/tape.h"
#include "core/evaluate.h"

#include <math.h>

static const gpt_sizes small = {2, 5, 2, 16, 24, 0};

static void gradients_of_one_loss_share_one_backward(void **state)
{
    pipeline *line = *state;
    output_all_gradients(record_gpt(line->tape, small));
    const graph *joint = pipeline_graph(line, REEL_F32, DIFFERENTIATED);
    assert_int_equal(count_ops(joint, OP_ATTENTION_BACKWARD), small.layers);
    FOR_EACH (item, joint->nodes)
        assert_int_not_equal(node_class(*item), CLASS_TAPE);
}

static void weight_gradients_leave_their_matmul_finished(void **state)
{
    pipeline *line = *state;
    output_all_gradients(record_gpt(line->tape, small));
    const graph *joint = pipeline_graph(line, REEL_BF16, SIMPLIFIED);
    const node *gradient = output_named(joint, "h.1.up.weight");
    assert_int_equal(gradient->op, OP_MATMUL);
    assert_int_equal(gradient->dtype, REEL_F32);
    assert_int_equal(gradient->in[0]->dtype, REEL_BF16);

    const node *tied = output_named(joint, "table");
    assert_int_equal(tied->op, OP_SCATTER_ADD);
    assert_int_equal(tied->in[0]->op, OP_MATMUL);
    assert_int_equal(count_ops(joint, OP_CAT), small.layers);
    assert_int_equal(count_ops(joint, OP_PAD), 0);
}

static void a_weight_used_twice_adds_two_f32_products(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(3, 8));
    for (int i = 0; i < 2; i++)
        x = reel_tanh(reel_nn_linear(x, "shared", 8, NULL));
    output_all_gradients(reel_sum_all(x));
    const node *sum = output_named(pipeline_graph(line, REEL_BF16, SIMPLIFIED), "shared.weight");
    assert_int_equal(sum->op, OP_ADD);
    for (int i = 0; i < 2; i++)
        assert_true(sum->in[i]->op == OP_MATMUL && sum->in[i]->dtype == REEL_F32);
}

static void autocast_narrows_products_and_nothing_that_lasts(void **state)
{
    pipeline *line = *state;
    output_all_gradients(record_gpt(line->tape, small));
    const graph *mixed = pipeline_graph(line, REEL_BF16, WEIGHTS_COPIED);
    FOR_EACH (item, mixed->nodes) {
        if ((*item)->op == OP_MATMUL || (*item)->op == OP_ATTENTION)
            assert_int_equal((*item)->in[0]->dtype, REEL_BF16);
        if ((*item)->op == OP_SUM)
            assert_false(dtype_is_half((*item)->dtype));
    }
    FOR_EACH (output, mixed->outputs)
        assert_int_equal(output->value->dtype, REEL_F32);
    map narrow = pipeline_run(line, mixed, false);
    map exact = pipeline_run(line, pipeline_graph(line, REEL_F32, DIFFERENTIATED), true);
    double loss = result_named(&narrow, "loss").values[0];
    assert_close(loss, result_named(&exact, "loss").values[0], 2e-2);
    assert_true(loss != result_named(&exact, "loss").values[0]);
}

static void autocast_keeps_asked_casts_and_the_optimizers_products(void **state)
{
    pipeline *line = *state;
    reel_tensor *w = reel_param(line->tape, "w", REEL_F32, REEL_SHAPE(8, 8), reel_init_constant(1));
    reel_tensor *y = reel_matmul(w, w);
    reel_output(reel_neg(reel_cast(y, REEL_F32)), "wide");
    reel_output(reel_neg(reel_cast_like(w, y)), "like");
    reel_tensor *gradient = reel_grad(reel_sum_all(y), w);
    reel_output(reel_matmul(gradient, gradient), "optimizer");
    const graph *joint = pipeline_graph(line, REEL_F16, SIMPLIFIED);
    assert_int_equal(output_named(joint, "wide")->op, OP_NEG);
    assert_int_equal(output_named(joint, "like")->in[0]->dtype, REEL_F16);
    assert_int_equal(output_named(joint, "optimizer")->in[0]->dtype, REEL_F32);
}

static void weight_copies_are_read_and_kept_fresh(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(4, 7));
    x = reel_nn_linear(reel_nn_linear(x, "odd", 16, NULL), "even", 3, NULL);
    reel_minimize(reel_sum_all(x), reel_sgd(reel_scalar(line->tape, 0.1), NULL), NULL);
    const graph *joint = pipeline_graph(line, REEL_BF16, WEIGHTS_COPIED);
    assert_null(variable_find(line->variables, "odd.weight (bf16 copy)"));
    const node *copy = output_named(joint, "even.weight (bf16 copy)");
    assert_ptr_equal(copy->in[0], output_named(joint, "even.weight"));
    assert_same_results(line, joint, pipeline_graph(line, REEL_BF16, DIFFERENTIATED), 0);
}

typedef struct {
    const graph *graph;
    cycle_place place;
} folding;

static void fold(void *data)
{
    folding *job = data;
    job->graph = aot_simplify(
        aot_differentiate(aot_autocast(aot_fold_micro_steps(job->graph, &job->place), REEL_F32)));
}

static const graph *micro_step(pipeline *line, bool first, bool last)
{
    folding job = {tape_finish(line->tape, &line->memory), {first, last}};
    assert_true(error_guard(line->error, fold, &job));
    return job.graph;
}

static void micro_steps_write_add_and_update(void **state)
{
    pipeline *line = *state;
    reel_tensor *w = reel_param(line->tape, "w", REEL_F32, REEL_SHAPE(4), reel_init_constant(1));
    reel_minimize(reel_sum_all(reel_sin(w)), reel_adamw(reel_scalar(line->tape, 0.1), NULL),
                  &(reel_minimize_options){.accumulate = 3});
    const graph *first = micro_step(line, true, false);
    const graph *middle = micro_step(line, false, false);
    const graph *last = micro_step(line, false, true);
    assert_int_equal(first->outputs.count, 1);
    assert_int_equal(output_named(first, "optimizer.w.grad_sum")->op, OP_COS);
    assert_int_equal(middle->outputs.count, 1);
    assert_int_equal(output_named(middle, "optimizer.w.grad_sum")->op, OP_ADD);
    assert_null(output_named(last, "optimizer.w.grad_sum"));
    assert_non_null(output_named(last, "w"));
}

static void accumulate_early(void *data)
{
    folding *job = data;
    job->graph = aot_accumulate_early(job->graph);
    graph_verify(job->graph);
}

static void gradients_are_accumulated_where_they_are_made(void **state)
{
    pipeline *line = *state;
    reel_minimize(record_gpt(line->tape, small), reel_sgd(reel_scalar(line->tape, 0.1), NULL),
                  &(reel_minimize_options){.accumulate = 3});
    const graph *late = micro_step(line, false, false);
    folding job = {.graph = late};
    assert_true(error_guard(line->error, accumulate_early, &job));
    const node *sum = output_named(job.graph, "optimizer.h.1.up.weight.grad_sum");
    assert_true(sum->phase == PHASE_BACKWARD && sum->in[1]->id == sum->id - 1);
    assert_int_equal(output_named(job.graph, "optimizer.table.grad_sum")->op, OP_SCATTER_ADD);
    assert_same_results(line, job.graph, late, 1e-6);
}

static void phases_follow_what_the_work_is_for(void **state)
{
    pipeline *line = *state;
    reel_tensor *rate = reel_schedule_cosine(reel_update_count(line->tape, NULL), 0.1, 9, NULL);
    reel_tensor *upstream = reel_input(line->tape, "upstream", REEL_F32, REEL_SHAPE(4, 3));
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(4, 3));
    reel_tensor *y = reel_nn_batch_norm(x, "norm", NULL);
    reel_output(y, "y");
    reel_output(reel_grad_with(y, upstream, x), "dx");
    reel_minimize_with(y, upstream, reel_adamw(rate, NULL), NULL);
    const graph *joint = pipeline_graph(line, REEL_F32, PARTITIONED);
    assert_int_equal(output_named(joint, "y")->phase, PHASE_FORWARD);
    assert_int_equal(output_named(joint, "norm.running_mean")->phase, PHASE_FORWARD);
    assert_int_equal(output_named(joint, "dx")->phase, PHASE_BACKWARD);
    assert_int_equal(output_named(joint, "norm.weight")->phase, PHASE_UPDATE);
    assert_int_equal(output_named(joint, "optimizer.count")->phase, PHASE_UPDATE);
    FOR_EACH (item, joint->nodes)
        if ((*item)->op == OP_INPUT)
            assert_int_equal((*item)->phase, (*item)->is.name[0] == 'x' ? 0 : PHASE_BACKWARD);
}

static void simplify_merges_folds_and_keeps_what_is_not_exact(void **state)
{
    pipeline *line = *state;
    reel_tape *tape = line->tape;
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(2, 3));
    reel_output(reel_sub(reel_exp(x), reel_exp(reel_mul_scalar(x, 1))), "merged");
    reel_output(reel_exp(reel_full(tape, REEL_F32, REEL_SHAPE(2), 0)), "folded");
    reel_output(reel_flip(reel_flip(reel_transpose(reel_transpose(x, 0, 1), 0, 1), 1), 1), "views");
    reel_output(reel_mul_scalar(x, 0), "nan times zero");
    reel_output(reel_add_scalar(x, 0), "minus zero plus zero");
    reel_output(reel_cast(reel_cast(x, REEL_BF16), REEL_F32), "rounded");
    reel_output(reel_cast(reel_cast(x, REEL_F64), REEL_F32), "unrounded");
    const float tables[][3] = {{1, 2, 3}, {1, 2, 3}, {1, 2, 4}};
    for (int i = 0; i < 3; i++)
        x = reel_add(
            x, reel_sin(reel_constant(tape, REEL_F32, REEL_SHAPE(3), tables[i], sizeof tables[i])));
    reel_output(x, "tables");
    const graph *joint = pipeline_graph(line, REEL_F32, SIMPLIFIED);
    assert_int_equal(count_ops(joint, OP_EXP), 1);
    assert_int_equal(count_ops(joint, OP_DATA), 2);
    assert_true(node_is_constant(output_named(joint, "folded"), 1));
    assert_int_equal(output_named(joint, "views")->op, OP_INPUT);
    assert_int_equal(output_named(joint, "nan times zero")->op, OP_MUL);
    assert_int_equal(output_named(joint, "minus zero plus zero")->op, OP_ADD);
    assert_int_equal(output_named(joint, "rounded")->op, OP_CAST);
    assert_int_equal(output_named(joint, "unrounded")->op, OP_INPUT);
}

static int64_t summed_elements(const graph *subject)
{
    int64_t elements = 0;
    FOR_EACH (item, subject->nodes)
        elements += (*item)->op == OP_SUM ? node_elements((*item)->in[0]) : 0;
    return elements;
}

/* Each layer normalises all the earlier results, joined at once or one by one. */
static void statistics_of_cats_are_taken_once_for_each_part(void **state)
{
    enum { LAYERS = 5, ELEMENTS = 4 * 3 * 50 };
    pipeline *line = *state;
    reel_tensor *parts[LAYERS + 1], *joined = NULL;
    for (int i = 0; i <= LAYERS; i++) {
        const char name[] = {(char)('a' + i), 0};
        parts[i] = reel_input(line->tape, name, REEL_F32, REEL_SHAPE(4, 3, 50));
        joined =
            i % 2 ? reel_cat((reel_tensor *[]){joined, parts[i]}, 2, 1) : reel_cat(parts, i + 1, 1);
        if (i > 0)
            reel_output(reel_batch_norm(joined, NULL), (char[]){'y', name[0], 0});
    }
    const graph *plain = pipeline_graph(line, REEL_F32, SIMPLIFIED);
    const graph *shared = aot_share_statistics(plain);
    assert_same_results(line, shared, plain, 1e-6);
    assert_true(summed_elements(shared) < 2.1 * (LAYERS + 1) * ELEMENTS);
    assert_true(summed_elements(plain) > 3 * summed_elements(shared));
}

static void a_kernel_without_a_derivative_is_named(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, REEL_SHAPE(2));
    reel_tensor *y = x;
    reel_kernel(&x, 1, &y, 1, &(reel_kernel_options){.name = "mine", .c_source = "x"});
    reel_output(reel_grad(reel_sum_all(y), x), "dx");
    assert_null(pipeline_try(line, REEL_F32, DIFFERENTIATED));
    assert_fails_with(line->ctx, "\"mine\" has no derivative");
}

static void a_very_deep_tape_needs_no_deep_stack(void **state)
{
    enum { DEPTH = 20000 };
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F64, REEL_SHAPE(1));
    reel_tensor *y = x;
    for (int i = 0; i < DEPTH; i++)
        y = reel_sin(y);
    reel_output(reel_grad(reel_sum_all(y), x), "dx");
    map results = pipeline_run(line, pipeline_graph(line, REEL_F32, PARTITIONED), false);
    double value = *(double *)pipeline_source(line, "x", REEL_F64, 1);
    double slope = 1;
    for (int i = 0; i < DEPTH; i++) {
        slope *= cos(value);
        value = sin(value);
    }
    assert_close(result_named(&results, "dx").values[0] / slope, 1, 1e-9);
}

/* Scores of relative positions, whose gradient would otherwise be stored once more, divided. */
static void a_divisor_of_gathered_scores_moves_into_their_table(void **state)
{
    pipeline *line = *state;
    reel_tensor *queries = reel_input(line->tape, "queries", REEL_BF16, REEL_SHAPE(3, 8, 2));
    reel_tensor *table = reel_input(line->tape, "table", REEL_BF16, REEL_SHAPE(1, 8, 2));
    reel_tensor *places = reel_input(line->tape, "places", REEL_I64, REEL_SHAPE(3, 8, 8));
    reel_tensor *products =
        reel_matmul(queries, reel_transpose(reel_expand(table, REEL_SHAPE(3, 8, 2)), 1, 2));
    reel_tensor *scores = reel_transpose(reel_gather(products, 2, places), 1, 2);
    reel_output(reel_div_scalar(scores, 4), "scores");
    const graph *written = pipeline_graph(line, REEL_BF16, DIFFERENTIATED);
    const graph *moved = aot_scale_thin_operands(written);
    assert_int_equal(count_ops(moved, OP_DIV), 1);
    FOR_EACH (item, moved->nodes)
        assert_true((*item)->op != OP_DIV || node_elements(*item) == 16);
    assert_same_results(line, moved, written, 0);
}

static void a_view_of_a_gathered_table_keeps_its_gradient(void **state)
{
    pipeline *line = *state;
    reel_tensor *queries = reel_input(line->tape, "queries", REEL_BF16, REEL_SHAPE(8, 2));
    reel_tensor *table = reel_input(line->tape, "table", REEL_BF16, REEL_SHAPE(8, 2));
    reel_tensor *places = reel_input(line->tape, "places", REEL_I64, REEL_SHAPE(8, 8));
    reel_tensor *turned = reel_transpose(table, 0, 1);
    reel_tensor *scores = reel_div_scalar(reel_gather(reel_matmul(queries, turned), 1, places), 4);
    reel_output(reel_grad(reel_sum_all(scores), turned), "gradient");
    const graph *written = tape_finish(line->tape, &line->memory);
    assert_same_results(line, aot_differentiate(aot_scale_thin_operands(written)),
                        aot_differentiate(written), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pipeline_test(gradients_of_one_loss_share_one_backward),
        pipeline_test(weight_gradients_leave_their_matmul_finished),
        pipeline_test(a_weight_used_twice_adds_two_f32_products),
        pipeline_test(autocast_narrows_products_and_nothing_that_lasts),
        pipeline_test(autocast_keeps_asked_casts_and_the_optimizers_products),
        pipeline_test(weight_copies_are_read_and_kept_fresh),
        pipeline_test(micro_steps_write_add_and_update),
        pipeline_test(gradients_are_accumulated_where_they_are_made),
        pipeline_test(phases_follow_what_the_work_is_for),
        pipeline_test(simplify_merges_folds_and_keeps_what_is_not_exact),
        pipeline_test(statistics_of_cats_are_taken_once_for_each_part),
        pipeline_test(a_kernel_without_a_derivative_is_named),
        pipeline_test(a_divisor_of_gathered_scores_moves_into_their_table),
        pipeline_test(a_view_of_a_gathered_table_keeps_its_gradient),
        pipeline_test(a_very_deep_tape_needs_no_deep_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
