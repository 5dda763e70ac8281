/* A gated recurrent unit, written as a scan, learns the parity of a string of bits. reel_nn_gru is
 * the same, ready made. */
#include "example.h"

enum { BATCH = 64, LENGTH = 5, WIDTH = 16 };

/* torch.nn.GRUCell. It is recorded once, however many steps there are. */
static void cell(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index, (void)user;
    reel_tensor *x = step->inputs[0], *state = step->carries[0];
    reel_tensor *from_input[3], *from_state[3];
    reel_chunk(reel_nn_linear(x, "input", 3 * WIDTH, NULL), -1, 3, from_input);
    reel_chunk(reel_nn_linear(state, "state", 3 * WIDTH, NULL), -1, 3, from_state);
    reel_tensor *reset = reel_sigmoid(reel_add(from_input[0], from_state[0]));
    reel_tensor *keep = reel_sigmoid(reel_add(from_input[1], from_state[1]));
    reel_tensor *fresh = reel_tanh(reel_add(from_input[2], reel_mul(reset, from_state[2])));
    step->carries[0] = step->outputs[0] = reel_lerp(fresh, state, keep);
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *bits = reel_randint(tape, REEL_SHAPE(BATCH, LENGTH), 2);
    reel_tensor *x = reel_nn_embedding(bits, "bits", 2, WIDTH, NULL);

    reel_tensor *start = reel_zeros(tape, REEL_F32, REEL_SHAPE(BATCH, WIDTH));
    reel_scan_values states = {.carries = {start}, .inputs = {x}};
    reel_scan(&states, cell, NULL, &(reel_scan_options){.axis = 1});

    reel_tensor *logits = reel_nn_linear(states.outputs[0], "head", 2, NULL);
    reel_tensor *parity = reel_remainder(reel_cumsum(bits, 1), reel_int(tape, 2));
    reel_tensor *loss = reel_cross_entropy(logits, parity, -1);
    reel_output(loss, "loss");
    reel_minimize(loss, reel_adam(reel_scalar(tape, 0.03), NULL), NULL);
    return finish(ctx, train(reel_compile(tape, NULL), 150) < 0.05);
}
