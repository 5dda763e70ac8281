/* What is planned for ranks and GPUs that are not there. */
#include "runtime/step/step.h"
#include "tests/support/programs.h"

#include <stdlib.h>
#include <string.h>

enum { RANKS = 8, LAYERS = 12, WIDTH = 1024, HIDDEN = 6 * WIDTH, TOKENS = 256, VOCABULARY = 512 };
enum { MATRIX_BYTES = WIDTH * HIDDEN * 2 }; /* in bf16 */

static reel_tensor *dense(reel_tensor *x)
{
    return reel_nn_linear(reel_gelu(reel_nn_linear(x, "up", HIDDEN, NULL)), "down", WIDTH, NULL);
}

static reel_tensor *mixture(reel_tensor *x)
{
    return reel_nn_experts(x, "mixture", 8, 2, WIDTH, NULL).output;
}

static reel_step *plan_layers(reel_tensor *(*layer)(reel_tensor *x), int count, const char *frozen,
                              reel_options mesh, reel_compile_options options)
{
    mesh.device = "cpu";
    reel_context *ctx = reel_open(&mesh);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *ids = reel_input(tape, "ids", REEL_I64, REEL_SHAPE(TOKENS));
    reel_tensor *x = reel_nn_embedding(ids, "table", VOCABULARY, WIDTH, NULL);
    for (int i = 0; i < count; i++) {
        reel_scope_begin(tape, "%d", i);
        x = reel_add(x, layer(reel_nn_rms_norm(x, "norm", NULL)));
        reel_scope_end(tape);
    }
    reel_minimize(reel_cross_entropy(reel_nn_linear(x, "head", VOCABULARY, NULL), ids, -1),
                  reel_adamw(reel_scalar(tape, 1), NULL),
                  &(reel_minimize_options){.clip_norm = 1, .frozen = frozen});
    options.precision = options.precision ? options.precision : REEL_BF16;
    options.target = "sm_90";
    options.bucket_bytes = MATRIX_BYTES;
    reel_step *step = reel_compile(tape, &options);
    assert_ok(ctx);
    assert_compiled_without_races(step);
    return step;
}

static reel_step *plan(reel_options mesh, reel_compile_options options)
{
    return plan_layers(dense, LAYERS, NULL, mesh, options);
}

static int count_calls(const reel_step *step, phase when, op_kind op, reel_dtype dtype,
                       double least_bytes)
{
    int count = 0;
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        count += (*each)->phase == when && (*each)->call && (*each)->call->op == op &&
                 (*each)->call->dtype == dtype && node_bytes((*each)->call) >= least_bytes;
    return count;
}

/* The share of the bytes that the first line with these words gives as hidden. */
static long percent_hidden(reel_step *step, const char *words)
{
    const char *line = strstr(reel_explain(step, REEL_AS_RANKS), words);
    assert_non_null(line);
    return strtol(strchr(line, '%') - 3, NULL, 10);
}

static reel_step_info facts(reel_step *step)
{
    reel_step_info info;
    reel_describe_step(step, &info);
    return info;
}

static void weights_are_kept_or_gathered_again_as_memory_allows(void **state)
{
    (void)state;
    reel_compile_options options = {.shard_weights = REEL_SHARD_ALL};
    reel_step *roomy = plan((reel_options){.planned_ranks = RANKS}, options);
    assert_int_equal(count_calls(roomy, PHASE_FORWARD, OP_ALL_GATHER, REEL_BF16, MATRIX_BYTES),
                     2 * LAYERS);
    assert_int_equal(count_calls(roomy, PHASE_BACKWARD, OP_ALL_GATHER, REEL_BF16, 0), 0);
    assert_in_range(percent_hidden(roomy, "forward   weights"), 80, 100);
    assert_in_range(percent_hidden(roomy, "backward  gradients"), 80, 100);

    options.memory_budget = facts(roomy).temporary_bytes - (size_t)6 * MATRIX_BYTES;
    reel_step *tight = plan((reel_options){.planned_ranks = RANKS}, options);
    assert_true(facts(tight).temporary_bytes <= options.memory_budget);
    assert_in_range(count_calls(tight, PHASE_BACKWARD, OP_ALL_GATHER, REEL_BF16, MATRIX_BYTES), 1,
                    2 * LAYERS - 4);
    assert_in_range(percent_hidden(tight, "backward  weights"), 80, 100);

    reel_step *alone = plan((reel_options){0}, (reel_compile_options){0});
    assert_true(options.memory_budget < (size_t)LAYERS * 4 * MATRIX_BYTES);
    assert_true(facts(tight).variable_bytes < facts(alone).variable_bytes / (RANKS - 1));
    reel_close(roomy->context);
    reel_close(tight->context);
    reel_close(alone->context);
}

static void frozen_weights_are_kept_too(void **state)
{
    (void)state;
    reel_step *step = plan_layers(dense, 2, "*.up.*|*.down.*", (reel_options){.planned_ranks = 2},
                                  (reel_compile_options){.shard_weights = REEL_SHARD_ALL});
    assert_int_equal(count_calls(step, PHASE_FORWARD, OP_ALL_GATHER, REEL_BF16, MATRIX_BYTES), 4);
    assert_int_equal(count_calls(step, PHASE_BACKWARD, OP_ALL_GATHER, REEL_BF16, 0), 0);
    reel_close(step->context);
}

static void a_split_layer_sums_once_each_way(void **state)
{
    (void)state;
    reel_step *step = plan(
        (reel_options){.planned_ranks = 4, .tensor_ranks = 4},
        (reel_compile_options){.split_weights = "*.down.weight:1, table.weight|head.weight:0"});
    const double activation = TOKENS * WIDTH * 2;
    assert_int_equal(count_calls(step, PHASE_FORWARD, OP_ALL_REDUCE, REEL_BF16, activation),
                     LAYERS);
    assert_int_equal(count_calls(step, PHASE_FORWARD, OP_ALL_REDUCE, REEL_F32, activation), 1);
    assert_int_equal(count_calls(step, PHASE_BACKWARD, OP_ALL_REDUCE, REEL_BF16, activation),
                     LAYERS + 1);
    /* Of the logits, only each row's maximum is gathered. */
    for (phase when = PHASE_FORWARD; when < PHASE_COUNT; when++) {
        assert_int_equal(count_calls(step, when, OP_ALL_GATHER, REEL_F32, (TOKENS * 4 * 4) + 1), 0);
        assert_int_equal(count_calls(step, when, OP_ALL_GATHER, REEL_BF16, (TOKENS * 4 * 2) + 1),
                         0);
    }
    reel_step *alone = plan((reel_options){0}, (reel_compile_options){0});
    assert_true((double)facts(step).variable_bytes < 0.26 * (double)facts(alone).variable_bytes);
    assert_true(facts(step).flops < 0.26 * facts(alone).flops);
    reel_close(step->context);
    reel_close(alone->context);
}

static void experts_stay_on_their_ranks(void **state)
{
    (void)state;
    reel_step *step =
        plan_layers(mixture, 2, NULL, (reel_options){.planned_ranks = 4, .tensor_ranks = 4},
                    (reel_compile_options){.split_weights = "*.experts.*:0"});
    assert_null(strstr(reel_explain(step, REEL_AS_RANKS), "all_gather"));
    const double activation = TOKENS * WIDTH * 2;
    for (phase when = PHASE_FORWARD; when <= PHASE_BACKWARD; when++) {
        assert_int_equal(count_calls(step, when, OP_ALL_REDUCE, REEL_BF16, activation), 2);
        assert_int_equal(count_calls(step, when, OP_ALL_REDUCE, REEL_BF16, activation + 1), 0);
        assert_int_equal(count_calls(step, when, OP_ALL_REDUCE, REEL_F32, activation), 0);
    }
    reel_close(step->context);
}

static const kernel *first_to_draw_tickets(const reel_step *step)
{
    FOR_EACH (each, step->compiled.variants.items[0]->program->kernels)
        if (strstr((*each)->source, "ticket_hopper"))
            return *each;
    return NULL;
}

static void only_products_beside_collectives_draw_tickets(void **state)
{
    (void)state;
    skip_without_nvrtc();
    reel_step *alone = plan((reel_options){0}, (reel_compile_options){0});
    reel_step *paired = plan((reel_options){.planned_ranks = 2}, (reel_compile_options){0});
    assert_null(first_to_draw_tickets(alone));
    const kernel *drawing = first_to_draw_tickets(paired);
    assert_non_null(drawing);
    assert_nvrtc_compiles(&paired->compiled.target, &(kernel_list){&drawing, .count = 1});
    reel_close(alone->context);
    reel_close(paired->context);
}

static void weights_travel_in_8_bits_under_fp8(void **state)
{
    (void)state;
    reel_step *step =
        plan((reel_options){.planned_ranks = RANKS},
             (reel_compile_options){
                 .precision = REEL_FP8, .fp8_least_size = 400, .shard_weights = REEL_SHARD_ALL});
    assert_int_equal(count_calls(step, PHASE_FORWARD, OP_ALL_GATHER, REEL_E4M3, MATRIX_BYTES),
                     LAYERS);
    assert_int_equal(count_calls(step, PHASE_FORWARD, OP_ALL_GATHER, REEL_BF16, MATRIX_BYTES), 0);
    assert_null(strstr(reel_explain(step, REEL_AS_RANKS), "backward  weights"));
    assert_in_range(percent_hidden(step, "backward  gradients"), 80, 100);
    reel_close(step->context);
}

static void a_mesh_must_fit_its_ranks(void **state)
{
    (void)state;
    reel_context *ctx = reel_open(&(reel_options){"cpu", .tensor_ranks = 3, .planned_ranks = 8});
    assert_contains(reel_error(ctx), "tensor_ranks is 3, which does not divide the 8 ranks");
    reel_close(ctx);
    ctx = reel_open(
        &(reel_options){"cpu", .tensor_ranks = 4, .machine_ranks = 2, .planned_ranks = 8});
    assert_int_equal(reel_data_rank_count(ctx), 2);
    reel_tape *tape = reel_tape_new(ctx);
    reel_output(reel_scalar(tape, 1), "one");
    assert_null(reel_compile(tape, NULL));
    assert_fails_with(ctx, "it can only plan for a target");
    assert_null(reel_compile(
        tape, &(reel_compile_options){.target = "sm_90", .shard_weights = REEL_SHARD_IN_MACHINE}));
    assert_fails_with(ctx, "a multiple of tensor_ranks");
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_kept_or_gathered_again_as_memory_allows),
        cmocka_unit_test(frozen_weights_are_kept_too),
        cmocka_unit_test(a_split_layer_sums_once_each_way),
        cmocka_unit_test(experts_stay_on_their_ranks),
        cmocka_unit_test(only_products_beside_collectives_draw_tickets),
        cmocka_unit_test(weights_travel_in_8_bits_under_fp8),
        cmocka_unit_test(a_mesh_must_fit_its_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
