/* The transformer has packed projections, a callback that reads the head, dropout, a tied table,
 * and sizes that no count of ranks divides. */
#include "tests/dist/transformer.h"

#include "core/random.h"
#include "tests/dist/job.h"
#include "tests/support/programs.h"

#include <string.h>

enum { LENGTH = 5, VOCABULARY = 12, WIDTH = 16, HEADS = 4, HIDDEN = 20, MOST_ELEMENTS = 1024 };

static reel_tensor *slope_by_head(reel_tensor *score, const reel_position *at, void *user)
{
    (void)user;
    reel_tensor *distance = reel_cast(reel_mul(reel_sub(at->key, at->query), at->head), REEL_F32);
    return reel_add(score, reel_mul_scalar(distance, 0.3));
}

static reel_tensor *attend(reel_tensor *x)
{
    reel_tensor *qkv[3];
    reel_linear_options plain = {.no_bias = true};
    reel_chunk(reel_nn_linear(x, "qkv", 3 * (int64_t)WIDTH, &plain), -1, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = reel_split_heads(qkv[i], HEADS);
    reel_attention_options options = {.causal = true, .score = slope_by_head};
    return reel_nn_linear(reel_merge_heads(reel_attention(qkv[0], qkv[1], qkv[2], &options)), "out",
                          WIDTH, NULL);
}

static reel_tensor *record_loss(reel_tape *tape, const training *how)
{
    reel_tensor *tokens = reel_input(tape, "tokens", REEL_I64, REEL_SHAPE(2, 1, LENGTH));
    reel_tensor *table = reel_param(tape, "embed", REEL_F32, REEL_SHAPE(VOCABULARY, WIDTH),
                                    reel_init_normal(0, 0.5));
    /* It has as many elements as the batch that it is added to. */
    reel_tensor *places = reel_param(tape, "places", REEL_F32, REEL_SHAPE(1, LENGTH, WIDTH),
                                     reel_init_uniform(-0.5, 0.5));
    reel_tensor *x = reel_add(reel_embedding(reel_select(tokens, 0, 0), table), places);
    reel_scope_begin(tape, "block");
    if (!how->without_attention)
        x = reel_add(x, attend(reel_nn_rms_norm(x, "norm", NULL)));
    /* fp8 takes only multiples of 16. */
    const int64_t hidden = how->compile.precision == REEL_FP8 ? 2 * WIDTH : HIDDEN;
    reel_tensor *inner = reel_mul(reel_silu(reel_nn_linear(x, "gate", hidden, NULL)),
                                  reel_nn_linear(x, "up", hidden, NULL));
    x = reel_add(x, reel_nn_linear(reel_dropout(inner, 0.2), "down", WIDTH, NULL));
    if (how->experts)
        x = reel_add(x, reel_nn_experts(x, "mixture", 4, 2, 6, NULL).output);
    reel_scope_end(tape);
    x = reel_mul(x, reel_param(tape, "gain", REEL_F32, REEL_SCALAR, reel_init_constant(0.5)));
    reel_tensor *loss = reel_cross_entropy(reel_linear(x, table), reel_select(tokens, 0, 1), -1);
    reel_output(loss, "loss");
    return loss;
}

reel_tape *record_evaluation(reel_context *ctx)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tape_set_training(tape, false);
    record_loss(tape, &(training){0});
    return tape;
}

trainer trainer_open(const training *how, bool alone)
{
    reel_options options = alone ? (reel_options){.alone = true} : how->mesh;
    options.device = alone ? "cpu" : test_device();
    options.seed = alone ? 5 : 5 + (uint64_t)job_enter();
    trainer made = {reel_open(&options), NULL, how->micro_batches ? how->micro_batches : 4};
    assert_ok(made.ctx);
    return made;
}

static size_t planned_temporaries(reel_tape *tape, reel_compile_options options)
{
    options.target = test_on_gpu() ? "sm_90" : "cpu";
    reel_step *planned = reel_compile(tape, &options);
    reel_step_info info;
    reel_describe_step(planned, &info);
    reel_step_free(planned);
    return info.temporary_bytes;
}

void trainer_compile(trainer *run, const training *how)
{
    if (how->lean)
        reel_store_params(run->ctx, NULL, REEL_IN_BF16);
    reel_tape *tape = reel_tape_new(run->ctx);
    reel_tensor *loss = record_loss(tape, how), *rate = reel_scalar(tape, 0.02);
    reel_optimizer *optimizer =
        reel_adamw(rate, &(reel_adamw_options){.eps = 1e-2, .weight_decay = 0.1});
    if (how->muon)
        optimizer = reel_optimizer_join(
            reel_muon(rate, &(reel_muon_options){.params = "block.*", .steps = 2}), optimizer);
    reel_minimize(
        loss, optimizer,
        &(reel_minimize_options){.accumulate = run->micro_batches / reel_data_rank_count(run->ctx),
                                 .clip_norm = how->lean ? 0 : 0.5,
                                 .moments = how->lean ? REEL_IN_BF16 : REEL_AS_DECLARED,
                                 .update_early = how->lean && run->micro_batches ==
                                                                  reel_data_rank_count(run->ctx),
                                 .frozen = how->frozen ? "embed|*.up.*" : NULL});
    reel_compile_options plain = {REEL_EAGER, .precision = how->compile.precision,
                                  .fp8_least_size = how->compile.fp8_least_size};
    reel_compile_options options = reel_rank_count(run->ctx) > 1 ? how->compile : plain;
    if (how->memory_share && options.shard_weights)
        options.memory_budget =
            (size_t)(how->memory_share * (double)planned_temporaries(tape, options));
    run->step = reel_compile(tape, &options);
    assert_ok(run->ctx);
    if (options.memory_budget)
        assert_contains(reel_explain(run->step, REEL_AS_RANKS), "backward  weights");
    if (options.mode != REEL_EAGER)
        assert_compiled_without_races(run->step);
}

trainer trainer_start(const training *how, bool alone)
{
    trainer made = trainer_open(how, alone);
    trainer_compile(&made, how);
    return made;
}

static double run_batches(const trainer *run, reel_step *step, int update)
{
    reel_context *ctx = run->ctx;
    double loss = 0;
    for (int batch = reel_data_rank(ctx); batch < run->micro_batches;
         batch += reel_data_rank_count(ctx)) {
        int64_t tokens[2 * LENGTH];
        for (int i = 0; i < 2 * LENGTH; i++)
            tokens[i] = random_bits(random_seed(update, batch), i) % VOCABULARY;
        reel_feed(step, "tokens", tokens, sizeof tokens);
        reel_run(step);
        loss += fetch_float(step, "loss");
    }
    reel_all_reduce_host(ctx, &loss, 1, REEL_MEAN);
    assert_ok(ctx);
    return loss * reel_data_rank_count(ctx) / run->micro_batches;
}

double trainer_update(const trainer *run, int update)
{
    return run_batches(run, run->step, update);
}

double trainer_evaluate(const trainer *run, reel_step *evaluation)
{
    return run_batches(run, evaluation, 1000);
}

void assert_same_variables(reel_context *ranks, reel_context *alone, double tolerance)
{
    for (int i = 0; i < reel_variable_count(alone); i++) {
        reel_tensor_info info;
        reel_describe_variable(alone, reel_variable_name(alone, i), &info);
        if (info.dtype != REEL_F32 || strstr(info.name, "grad_sum") || strstr(info.name, "fp8."))
            continue;
        float own[MOST_ELEMENTS], expected[MOST_ELEMENTS];
        assert_true(info.bytes <= sizeof own);
        reel_read(alone, info.name, expected, info.bytes);
        reel_read(ranks, info.name, own, info.bytes);
        assert_ok(ranks);
        assert_floats_close(own, expected, info.bytes / sizeof(float), tolerance);
    }
}
