/* The graph builder: promotion, refusals, the dump and the verifier. */
#include "core/build.h"
#include "core/evaluate.h"
#include "tests/support/compare.h"

#define SIZES(...) ((shape[]){shape_of_constants(&REEL_SHAPE(__VA_ARGS__))})

static int open_graph(void **state)
{
    arena *memory = test_calloc(1, sizeof *memory);
    memory->error = test_calloc(1, sizeof *memory->error);
    *state = graph_new(memory, NULL);
    return 0;
}

static int close_graph(void **state)
{
    arena *memory = ((graph *)*state)->memory;
    arena_release(memory);
    test_free(memory->error);
    test_free(memory);
    return 0;
}

static void assert_refused(const graph *subject, const void *made, const char *message)
{
    assert_null(made);
    assert_contains(subject->memory->error->message, message);
    *subject->memory->error = (error_slot){0};
}

/* Rank -1 stands for a weak number. */
static node *operand(graph *into, reel_dtype dtype, int rank)
{
    if (rank < 0)
        return dtype == REEL_F32 ? node_real(into, 0.1) : node_integer(into, 2);
    return node_input(into, "x", dtype, rank ? SIZES(3) : &(shape){0});
}

static void promotion_is_pytorchs(void **state)
{
    const struct {
        reel_dtype a;
        int a_rank;
        reel_dtype b;
        int b_rank;
        reel_dtype sum;
    } cases[] = {
        {REEL_BF16, 1, REEL_F16, 1, REEL_F32},   {REEL_BF16, 1, REEL_F64, 0, REEL_BF16},
        {REEL_BF16, 0, REEL_F32, -1, REEL_BF16}, {REEL_I32, 1, REEL_I64, 0, REEL_I32},
        {REEL_I64, 1, REEL_F16, 1, REEL_F16},    {REEL_I64, 1, REEL_F64, 0, REEL_F64},
        {REEL_I32, 1, REEL_F32, -1, REEL_F32},   {REEL_BOOL, 1, REEL_I64, -1, REEL_I64},
        {REEL_I32, 0, REEL_I64, -1, REEL_I32},   {REEL_F32, 0, REEL_F64, 0, REEL_F64},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        node *a = operand(*state, cases[i].a, cases[i].a_rank);
        node *b = operand(*state, cases[i].b, cases[i].b_rank);
        assert_int_equal(node_binary(OP_ADD, a, b)->dtype, cases[i].sum);
        assert_int_equal(node_binary(OP_ADD, b, a)->dtype, cases[i].sum);
    }
    assert_int_equal(node_unary(OP_EXP, operand(*state, REEL_I32, 1))->dtype, REEL_F32);
    assert_int_equal(node_reduce(OP_SUM, operand(*state, REEL_BOOL, 1), 1)->dtype, REEL_I64);
    assert_true(graph_verify(*state));
}

static void a_weak_number_keeps_its_digits(void **state)
{
    node *tenth = node_real(*state, 0.1);
    node *narrow = operand(*state, REEL_BF16, 1);
    node *wide = node_binary(OP_MUL, operand(*state, REEL_F64, 1), node_unary(OP_NEG, tenth));
    assert_true(constant_operand(wide->in[1]).real == -0.1);
    assert_true(constant_operand(node_binary(OP_MUL, narrow, tenth)->in[1]).real == 0.1F);
    assert_true(constant_operand(node_binary(OP_EQUAL, narrow, tenth)->in[1]).real ==
                0.10009765625);
}

static void refusals_name_the_scope_the_op_and_the_operands(void **state)
{
    graph *g = *state;
    g->scope = "block3/mlp";
    node *x = node_input(g, "x", REEL_BF16, SIZES(8, 4));
    node *row = node_input(g, "row", REEL_F32, SIZES(3));
    assert_refused(g, node_matmul(x, x),
                   "block3/mlp: matmul(bf16[8,4], bf16[8,4]): inner sizes differ");
    assert_refused(g, node_binary(OP_ADD, x, row), "add(bf16[8,4], f32[3]): the shapes do not");
    assert_refused(g, node_binary(OP_AND, x, x), "only integers");
    assert_refused(g, node_reshape(x, SIZES(5, 6)), "[5,6] has another number of elements");
    assert_refused(g, node_slice(x, 1, size_of(1), size_of(3), 2), "within axis 1");
    assert_refused(g, node_permute(x, (int8_t[]){1, 1}), "axis 1 is named twice");
    assert_refused(g, node_cat((node *[]){x, row}, 2, 0), "may differ only on axis 0");
    assert_refused(g, node_gather(x, 0, x), "must be i64");
    assert_refused(g, node_cumsum(x, 2), "axis 2 is out of range");
    assert_refused(g, node_input(g, "y", REEL_F32, SIZES(2, -1)), "negative size");
    assert_refused(g, node_expand(row, SIZES(1LL << 40, 1LL << 40, 3)), "more than 2^52");
    assert_refused(g, node_full(g, REEL_F32, SIZES(0, 1LL << 40, 1LL << 40), 0), "more than 2^52");
    assert_null(node_where(NULL, x, node_unary(OP_NEG, node_matmul(NULL, x))));
    assert_true(error_ok(g->memory->error));
}

static void a_pruned_graph_dumps_and_a_damaged_one_fails_to_verify(void **state)
{
    graph *g = *state;
    node *x = node_input(g, "x", REEL_F32, SIZES(2, 3));
    node_unary(OP_EXP, x);
    g->scope = "layer";
    LIST_PUSH(g->memory, g->outputs, (graph_output){node_transpose(x, 0, 1), "y", NULL});
    graph *pruned = graph_prune(g);
    text out = {.memory = g->memory};
    graph_dump(pruned, &out);
    assert_string_equal(text_string(&out), "%0 = f32[2,3] input \"x\"\n"
                                           "%1 = f32[3,2] permute %0 order=1,0  ; layer\n"
                                           "output \"y\" = %1\n");
    pruned->nodes.items[1]->dtype = REEL_F16;
    assert_false(graph_verify(pruned));
    assert_refused(g, NULL, "node 1 has the wrong dtype or shape");
    x->phase = PHASE_UPDATE;
    assert_false(graph_verify(g));
    assert_refused(g, NULL, "comes after it");
}

#define graph_test(name) cmocka_unit_test_setup_teardown(name, open_graph, close_graph)

int main(void)
{
    const struct CMUnitTest tests[] = {
        graph_test(promotion_is_pytorchs),
        graph_test(a_weak_number_keeps_its_digits),
        graph_test(refusals_name_the_scope_the_op_and_the_operands),
        graph_test(a_pruned_graph_dumps_and_a_damaged_one_fails_to_verify),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
