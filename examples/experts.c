/* Two kinds of routing learn |x| + x M, where each token's kind picks one of eight matrices M. One
 * is reel_nn_experts, whose router is learned. The other is written by hand, with a sort and a
 * gather, and needs no gradient of its own. */
#include "example.h"

enum { TOKENS = 256, KINDS = 8, WIDTH = 16, EXPERTS = 4, HIDDEN = 32, UPDATES = 300 };

/* Each row of x through the matrix that its kind names. */
static reel_tensor *linear_by_kind(reel_tensor *x, reel_tensor *kinds, reel_tensor *matrices)
{
    reel_tensor *sizes = reel_squeeze(reel_sum(reel_one_hot(kinds, KINDS), 0), 0);
    reel_tensor *order = reel_sort(kinds, 0, false).indices;
    reel_tensor *sorted = reel_grouped_matmul(reel_index_select(x, 0, order), matrices, sizes);
    return reel_index_select(sorted, 0, reel_sort(order, 0, false).indices);
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_shape stack = REEL_SHAPE(KINDS, WIDTH, WIDTH);
    reel_tensor *kinds = reel_randint(tape, REEL_SHAPE(TOKENS), KINDS);
    reel_tensor *x = reel_randn(tape, REEL_F32, REEL_SHAPE(TOKENS, WIDTH));
    reel_tensor *secret = reel_state(tape, "secret", REEL_F32, stack, reel_init_normal(0, 0.25));
    reel_tensor *target = reel_add(linear_by_kind(x, kinds, secret), reel_abs(x));

    reel_tensor *matrices = reel_param(tape, "matrices", REEL_F32, stack, reel_init_constant(0));
    reel_mixture mixed = reel_nn_experts(x, "mlp", EXPERTS, 2, HIDDEN, NULL);
    reel_tensor *loss =
        reel_mse(reel_add(linear_by_kind(x, kinds, matrices), mixed.output), target);
    reel_output(loss, "loss");
    reel_output(mixed.routing.balance, "balance");
    reel_minimize(reel_add(loss, reel_mul_scalar(mixed.routing.balance, 0.01)),
                  reel_adamw(reel_scalar(tape, 0.01), NULL), NULL);

    reel_step *step = reel_compile(tape, NULL);
    float last = train(step, UPDATES), balance = fetch_number(step, "balance");
    printf("balance %.3f, where 1 is even\n", balance);
    return finish(ctx, last < 0.15 && balance < 1.1);
}
