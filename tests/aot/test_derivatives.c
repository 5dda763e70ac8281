/* Every primitive's derivative against central differences in f64, to the second order too. */
#include "tests/aot/pipeline.h"

#include "core/random.h"

#include <math.h>

typedef struct {
    node *(*build)(node *a, node *b, op_kind op);
    op_kind op;
    reel_shape a, b;
} primitive;

static node *unary(node *a, node *b, op_kind op)
{
    /* Both signs, for the ops that take them. */
    bool positive = op == OP_LOG || op == OP_SQRT || op == OP_RSQRT;
    return node_unary(op, positive ? a : node_binary(OP_SUB, a, b));
}

static node *binary(node *a, node *b, op_kind op)
{
    return node_binary(op, a, b);
}

static node *choose(node *a, node *b, op_kind op)
{
    return node_where(node_binary(op, a, b), a, node_binary(OP_MUL, a, b));
}

static node *reduce(node *a, node *b, op_kind op)
{
    return node_reduce(op, node_binary(OP_MUL, a, b), 5);
}

static node *rearrange(node *a, node *b, op_kind op)
{
    switch (op) {
    case OP_RESHAPE:
        return node_reshape(a, &(shape){2, {size_of(4), size_of(6)}});
    case OP_PERMUTE:
        return node_permute(a, (int8_t[]){2, 0, 1});
    case OP_EXPAND:
        return node_expand(b, a->shape);
    case OP_SLICE:
        return node_binary(OP_MUL, node_slice(a, 2, size_of(3), size_of(2), -2),
                           node_slice(a, 2, size_of(0), size_of(2), 3));
    case OP_PAD:
        return node_pad(a, 1, size_of(1), size_of(7), 2, (scalar){.real = 3});
    case OP_CAT:
        return node_cat((node *[]){node_slice(a, 2, size_of(2), size_of(1), 1), a,
                                   node_slice(a, 2, size_of(0), size_of(1), 1)},
                        3, 2);
    case OP_CAST:
        return node_cast(a, REEL_F64);
    default:
        return node_cumsum(a, 1);
    }
}

static node *indexed(node *a, node *b, op_kind op)
{
    node *step = node_binary(OP_MUL, node_iota(a->graph, b->shape, 1), node_integer(a->graph, 2));
    node *place = node_binary(OP_ADD, step, node_iota(a->graph, b->shape, 0));
    node *index = node_binary(OP_REMAINDER, place, node_size(a->graph, a->shape->sizes[1]));
    return op == OP_GATHER ? node_gather(a, 1, index) : node_scatter(op, a, 1, index, b);
}

static node *product(node *a, node *b, op_kind op)
{
    const convolution_attributes is = {{2, 1}, {1, 2}, {1, 2}, .groups = 2};
    if (op == OP_GROUPED_MATMUL || op == OP_GROUPED_OUTER) {
        const int64_t ends[] = {2, 2, 5};
        return node_grouped(op, a, op == OP_GROUPED_OUTER ? b : node_transpose(b, 1, 2),
                            node_data(a->graph, REEL_I64, &(shape){1, {size_of(3)}}, ends));
    }
    if (op == OP_CONVOLUTION)
        return node_convolution(a, b, &is);
    if (op == OP_CONVOLUTION_TO_INPUT)
        return node_convolution_to_input(
            a, b, &(shape){4, {size_of(2), size_of(4), size_of(6), size_of(2)}}, &is);
    return node_matmul(a, op == OP_PERMUTE ? node_transpose(b, 1, 2) : b);
}

static node *collective(node *a, node *b, op_kind op)
{
    node *x = node_binary(OP_MUL, a, b);
    return op == OP_ALL_REDUCE ? node_all_reduce(x, OP_SUM)
                               : node_all_gather(node_reduce_scatter(x, OP_SUM, 1), 1);
}

/* sum(w * sin(y)) with fixed weights, so that no symmetry hides a mistake. */
static node *loss_of(node *y)
{
    shape flat = {1, {shape_elements(y->shape)}};
    double weights[512];
    assert_true(flat.sizes[0].constant <= COUNT_OF(weights));
    for (int i = 0; i < COUNT_OF(weights); i++)
        weights[i] = random_uniform(7, (uint64_t)i) - 0.3;
    node *weighted = node_binary(OP_MUL, node_unary(OP_SIN, node_reshape(y, &flat)),
                                 node_data(y->graph, REEL_F64, &flat, weights));
    return node_reduce(OP_SUM, weighted, 1);
}

static void assert_gradient(pipeline *line, const graph *subject, const char *input,
                            const char *gradient)
{
    const double step = 1e-6;
    map results = pipeline_run(line, subject, false);
    result derived = result_named(&results, gradient);
    double *x = pipeline_source(line, input, REEL_F64, derived.count);
    for (int64_t i = 0; i < derived.count; i++) {
        double losses[2];
        double kept = x[i];
        for (int side = 0; side < 2; side++) {
            x[i] = kept + (side ? step : -step);
            results = pipeline_run(line, subject, false);
            losses[side] = result_named(&results, "loss").values[0];
        }
        x[i] = kept;
        assert_close(derived.values[i], (losses[1] - losses[0]) / (2 * step), 1e-6);
    }
}

static void check_primitive(const primitive *row, int order)
{
    void *state;
    assert_int_equal(pipeline_open(&state), 0);
    pipeline *line = state;
    graph *tape = graph_new(&line->memory, NULL);
    shape shapes[] = {shape_of_constants(&row->a), shape_of_constants(&row->b)};
    node *a = node_input(tape, "a", REEL_F64, &shapes[0]);
    node *b = node_input(tape, "b", REEL_F64, &shapes[1]);
    node *y = row->build(a, b, row->op);
    assert_ok(line->ctx);
    node *loss = loss_of(y);
    if (order == 2)
        loss = node_binary(OP_ADD, loss_of(node_grad(loss, node_real(tape, 1), a)),
                           loss_of(node_grad(loss, node_real(tape, 1), b)));
    graph_output outputs[] = {{.value = loss, .name = "loss"},
                              {.value = node_grad(loss, node_real(tape, 1), a), .name = "da"},
                              {.value = node_grad(loss, node_real(tape, 1), b), .name = "db"}};
    for (int i = 0; i < COUNT_OF(outputs); i++)
        LIST_PUSH(&line->memory, tape->outputs, outputs[i]);
    const graph *joint = pipeline_passes(line, tape, REEL_F32, PARTITIONED);
    assert_ok(line->ctx);
    assert_gradient(line, joint, "a", "da");
    assert_gradient(line, joint, "b", "db");
    pipeline_close(&state);
}

static void check_both_orders(primitive row)
{
    check_primitive(&row, 1);
    check_primitive(&row, 2);
}

static void pointwise_ops_and_reductions(void **state)
{
    (void)state;
    for (op_kind op = 0; op < OP_COUNT; op++) {
        primitive row = {.op = op, .a = REEL_SHAPE(2, 3, 4), .b = REEL_SHAPE(3, 1)};
        if (!op_table[op].real_code || op == OP_WHERE)
            continue;
        if (op_table[op].class == CLASS_REDUCTION)
            row.build = reduce;
        else if (op == OP_EQUAL || op == OP_LESS || op == OP_LESS_EQUAL)
            row.build = choose;
        else
            row.build = op_table[op].inputs == 1 ? unary : binary;
        check_both_orders(row);
    }
}

static void views_and_moves(void **state)
{
    (void)state;
    const op_kind ops[] = {OP_RESHAPE, OP_PERMUTE, OP_EXPAND, OP_SLICE,
                           OP_PAD,     OP_CAT,     OP_CAST,   OP_CUMSUM};
    for (int i = 0; i < COUNT_OF(ops); i++)
        check_both_orders((primitive){rearrange, ops[i], REEL_SHAPE(2, 3, 4), REEL_SHAPE(3, 1)});
}

static void gather_and_scatter(void **state)
{
    (void)state;
    check_both_orders((primitive){indexed, OP_GATHER, REEL_SHAPE(3, 4), REEL_SHAPE(3, 5)});
    check_both_orders((primitive){indexed, OP_GATHER, REEL_SHAPE(3, 4), REEL_SHAPE(3, 1)});
    check_both_orders((primitive){indexed, OP_SCATTER, REEL_SHAPE(3, 5), REEL_SHAPE(3, 3)});
    check_both_orders((primitive){indexed, OP_SCATTER_ADD, REEL_SHAPE(3, 4), REEL_SHAPE(3, 5)});
}

static void products(void **state)
{
    (void)state;
    check_both_orders((primitive){product, OP_MATMUL, REEL_SHAPE(2, 3, 4), REEL_SHAPE(2, 4, 5)});
    check_both_orders(
        (primitive){product, OP_GROUPED_MATMUL, REEL_SHAPE(5, 4), REEL_SHAPE(3, 2, 4)});
    check_both_orders((primitive){product, OP_GROUPED_OUTER, REEL_SHAPE(5, 4), REEL_SHAPE(5, 3)});
    check_both_orders((primitive){product, OP_PERMUTE, REEL_SHAPE(2, 3, 4), REEL_SHAPE(2, 5, 4)});
    check_both_orders(
        (primitive){product, OP_CONVOLUTION, REEL_SHAPE(2, 4, 5, 4), REEL_SHAPE(4, 2, 3, 2)});
    check_both_orders((primitive){product, OP_CONVOLUTION_TO_INPUT, REEL_SHAPE(2, 4, 3, 4),
                                  REEL_SHAPE(4, 2, 3, 2)});
}

static void collectives(void **state)
{
    (void)state;
    check_both_orders((primitive){collective, OP_ALL_REDUCE, REEL_SHAPE(2, 3), REEL_SHAPE(3)});
    check_both_orders((primitive){collective, OP_ALL_GATHER, REEL_SHAPE(2, 3), REEL_SHAPE(3)});
}

/* Reads the table twice, and goes through a composite with a derivative of its own. */
static reel_tensor *biased_score(reel_tensor *score, const reel_position *at, void *table)
{
    reel_tensor *by_key = reel_index(table, (reel_tensor *[]){at->head, at->key}, 2);
    reel_tensor *by_query = reel_index(table, (reel_tensor *[]){at->head, at->query}, 2);
    return reel_add(reel_mul(reel_sigmoid(score), by_query), reel_square(by_key));
}

static reel_tensor *not_second_query(const reel_position *at, void *table)
{
    return reel_ne(at->query, reel_int(reel_tape_of(table), 1));
}

static void check_attention(pipeline *line, int order)
{
    static const char *const names[][2] = {{"q", "dq"}, {"k", "dk"}, {"v", "dv"}, {"t", "dt"}};
    const reel_shape shapes[] = {REEL_SHAPE(2, 4, 4, 3), REEL_SHAPE(2, 2, 5, 3),
                                 REEL_SHAPE(2, 2, 5, 2), REEL_SHAPE(4, 5)};
    reel_tensor *in[4];
    for (int i = 0; i < 4; i++)
        in[i] = reel_input(line->tape, names[i][0], REEL_F64, shapes[i]);
    reel_attention_options options = {.causal = true,
                                      .dropout = 0.25,
                                      .score = biased_score,
                                      .visible = not_second_query,
                                      .user = in[3]};
    reel_tensor *loss = reel_sum_all(reel_sin(reel_attention(in[0], in[1], in[2], &options)));
    reel_tensor *first = loss;
    for (int i = 0; i < 4 && order == 2; i++)
        loss = reel_add(loss, reel_sum_all(reel_cos(reel_grad(first, in[i]))));
    reel_output(loss, "loss");
    for (int i = 0; i < 4; i++)
        reel_output(reel_grad(loss, in[i]), names[i][1]);
    const graph *joint = pipeline_graph(line, REEL_F32, PARTITIONED);
    assert_int_equal(count_ops(joint, OP_ATTENTION), 1);
    for (int i = 0; i < 4; i++)
        assert_gradient(line, joint, names[i][0], names[i][1]);
}

static void attention_with_callbacks_and_dropout(void **state)
{
    check_attention(*state, 1);
}

static void attention_to_the_second_order(void **state)
{
    check_attention(*state, 2);
}

static reel_tensor *times_cosine(reel_tensor *upstream, int input, void *x)
{
    (void)input;
    return reel_mul(upstream, reel_cos(x));
}

static void custom_derivative_replaces_the_ops_own_at_both_orders(void **state)
{
    pipeline *line = *state;
    reel_tensor *x = reel_input(line->tape, "x", REEL_F64, REEL_SHAPE(3));
    reel_tensor *y = reel_custom_grad(reel_floor(x), &x, 1, times_cosine, x);
    reel_tensor *first = reel_grad(reel_sum_all(reel_mul(y, reel_detach(x))), x);
    reel_output(first, "first");
    reel_output(reel_grad(reel_sum_all(first), x), "second");
    map results = pipeline_run(line, pipeline_graph(line, REEL_F32, PARTITIONED), false);
    const double *at = pipeline_source(line, "x", REEL_F64, 3);
    for (int i = 0; i < 3; i++) {
        assert_close(result_named(&results, "first").values[i], at[i] * cos(at[i]), 1e-14);
        assert_close(result_named(&results, "second").values[i], -at[i] * sin(at[i]), 1e-14);
    }
}

static void product_with_zeros_and_tied_maxima(void **state)
{
    pipeline *line = *state;
    const float values[] = {2, 0, 3, 0, 0, 5, 4, 4, 1};
    const double by_product[] = {0, 6, 0, 0, 0, 0, 4, 4, 16};
    const double by_maximum[] = {0, 0, 1, 0, 0, 1, 0.5, 0.5, 0};
    reel_tensor *x = reel_constant(line->tape, REEL_F32, REEL_SHAPE(3, 3), values, sizeof values);
    reel_output(reel_grad(reel_sum_all(reel_prod(x, 1)), x), "product");
    reel_output(reel_grad(reel_sum_all(reel_max(x, 1)), x), "maximum");
    map results = pipeline_run(line, pipeline_graph(line, REEL_F32, PARTITIONED), false);
    for (int i = 0; i < COUNT_OF(values); i++) {
        assert_close(result_named(&results, "product").values[i], by_product[i], 0);
        assert_close(result_named(&results, "maximum").values[i], by_maximum[i], 0);
    }
}

/* The mask comes from the pool's results, unless the unmasked gradient is asked for too. */
static void a_pool_after_a_relu_masks_only_the_gradient_before_it(void **state)
{
    pipeline *line = *state;
    const float values[] = {-1, -2, 0, 3, 3, -4, 5};
    const double before[] = {0, 0, 0, 3, 0, 0, 1}, after[] = {1, 0, 0, 3, 0, 0, 1};
    reel_tensor *x = reel_constant(line->tape, REEL_F32, REEL_SHAPE(1, 7), values, sizeof values);
    reel_tensor *y = reel_relu(x);
    reel_tensor *pooled = reel_max_pool(y, REEL_SHAPE(3), &(reel_pool_options){.stride = {1}});
    reel_output(reel_grad(reel_sum_all(pooled), x), "alone");
    reel_tensor *loss = reel_sum_all(pooled);
    reel_output(reel_grad(loss, x), "before");
    reel_output(reel_grad(loss, y), "after");
    map results = pipeline_run(line, pipeline_graph(line, REEL_F32, PARTITIONED), false);
    for (int i = 0; i < COUNT_OF(values); i++) {
        assert_close(result_named(&results, "alone").values[i], before[i], 0);
        assert_close(result_named(&results, "before").values[i], before[i], 0);
        assert_close(result_named(&results, "after").values[i], after[i], 0);
    }
}

static void resampling_and_padding_go_backward_without_atomics(void **state)
{
    pipeline *line = *state;
    const reel_shape images = REEL_SHAPE(reel_dim(line->tape, "batch", 4), 3, 50, 70);
    reel_tensor *x = reel_input(line->tape, "x", REEL_F32, images), *y = x;
    for (reel_pad_mode mode = REEL_PAD_REFLECT; mode <= REEL_PAD_CIRCULAR; mode++)
        y = reel_pad_with(y, -1, 2, 3, mode);
    for (reel_interpolation mode = REEL_NEAREST; mode <= REEL_CUBIC; mode++)
        y = reel_interpolate(y, REEL_SHAPE(99 - mode, 33 + mode),
                             &(reel_interpolate_options){.mode = mode});
    y = reel_adaptive_avg_pool(reel_adaptive_max_pool(y, REEL_SHAPE(17, 11)), REEL_SHAPE(5, 4));
    reel_output(reel_grad(reel_sum_all(reel_sin(y)), x), "dx");
    assert_int_equal(count_ops(pipeline_graph(line, REEL_F32, PARTITIONED), OP_SCATTER_ADD), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pointwise_ops_and_reductions),
        cmocka_unit_test(views_and_moves),
        cmocka_unit_test(gather_and_scatter),
        cmocka_unit_test(products),
        cmocka_unit_test(collectives),
        pipeline_test(attention_with_callbacks_and_dropout),
        pipeline_test(attention_to_the_second_order),
        pipeline_test(custom_derivative_replaces_the_ops_own_at_both_orders),
        pipeline_test(product_with_zeros_and_tied_maxima),
        pipeline_test(a_pool_after_a_relu_masks_only_the_gradient_before_it),
        pipeline_test(resampling_and_padding_go_backward_without_atomics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
