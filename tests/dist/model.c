/* The model that ranks train in tests. */
#include "tests/dist/model.h"

#include "core/random.h"

enum { TOKENS = 6, VOCABULARY = 11 };

static void own_rule(const reel_update *update, void *user)
{
    (void)user;
    reel_tape *tape = reel_tape_of(update->param);
    reel_tensor *velocity = reel_state(tape, "velocity", REEL_F32, reel_shape_of(update->param),
                                       reel_init_normal(0, 0.1));
    reel_lerp_(velocity, update->grad, reel_scalar(tape, 0.5));
    reel_tensor *shifted = reel_add_scalar(velocity, 1); /* so that padding would show */
    reel_tensor *size = reel_add(reel_sum_all(reel_square(shifted)), reel_max_all(shifted));
    reel_sub_(update->param, reel_div(velocity, reel_sqrt(size)));
}

reel_tape *record_model(reel_context *ctx, update_kind kind)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *tokens = reel_input(tape, "tokens", REEL_I64, REEL_SHAPE(2, TOKENS));
    reel_tensor *x = reel_nn_embedding(reel_select(tokens, 0, 0), "embed", VOCABULARY, 16, NULL);
    x = reel_dropout(reel_tanh(reel_nn_linear(x, "hidden", 13, NULL)), 0.25);
    reel_tensor *logits = reel_nn_linear(x, "head", VOCABULARY, NULL);
    reel_tensor *loss = reel_cross_entropy(logits, reel_select(tokens, 0, 1), -1);
    reel_output(loss, "loss");

    reel_tensor *rate = reel_scalar(tape, 0.02);
    reel_optimizer *optimizer = kind == WITH_OWN
                                    ? reel_custom_optimizer(tape, own_rule, NULL)
                                    : reel_adamw(rate, &(reel_adamw_options){.weight_decay = 0.1});
    if (kind == WITH_MUON)
        optimizer =
            reel_optimizer_join(reel_muon(rate, &(reel_muon_options){.steps = 2}), optimizer);
    reel_minimize(loss, optimizer,
                  &(reel_minimize_options){.accumulate = MICRO_BATCHES / reel_rank_count(ctx),
                                           .clip_norm = kind == WITH_ADAMW ? 0.3 : 0});
    return tape;
}

double train_one_update(reel_context *ctx, reel_step *step, int update)
{
    double loss = 0;
    for (int batch = reel_rank(ctx); batch < MICRO_BATCHES; batch += reel_rank_count(ctx)) {
        int64_t tokens[2 * TOKENS];
        for (int i = 0; i < 2 * TOKENS; i++)
            tokens[i] = random_bits(random_seed(update, batch), i) % VOCABULARY;
        float own = 0;
        reel_feed(step, "tokens", tokens, sizeof tokens);
        reel_run(step);
        reel_fetch(step, "loss", &own, sizeof own);
        loss += own / MICRO_BATCHES;
    }
    reel_all_reduce_host(ctx, &loss, 1, REEL_SUM);
    return loss;
}
