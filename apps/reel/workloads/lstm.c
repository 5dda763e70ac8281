/* Language models of two LSTM layers: torch.nn.LSTM's, and one with layer norms in its cell. */
#include "apps/reel/workloads/workloads.h"

enum { LAYERS = 2 };

typedef struct {
    int64_t steps, batch;
    bool normed;
} lstm_settings;

static reel_tensor *normed_gates(reel_tensor *x, const char *name, const char *norm, int64_t width)
{
    x = reel_nn_linear(x, name, 4 * width, &(reel_linear_options){.no_bias = true});
    return reel_nn_layer_norm(x, norm, NULL);
}

/* That of Ba, Kiros and Hinton's "Layer Normalization". */
static void normed_cell(reel_scan_values *step, reel_tensor *index, void *user)
{
    (void)index, (void)user;
    const int64_t width = reel_size(step->carries[0], -1);
    reel_tensor *gates[4]; /* input, forget, cell, output */
    reel_tensor *from_input = normed_gates(step->inputs[0], "input", "input_norm", width);
    reel_tensor *from_state = normed_gates(step->carries[0], "state", "state_norm", width);
    reel_chunk(reel_add(from_input, from_state), -1, 4, gates);
    reel_tensor *cell = reel_mul(reel_sigmoid(gates[1]), step->carries[1]);
    reel_tensor *entering = reel_sigmoid(gates[0]);
    step->carries[1] = cell = reel_add(cell, reel_mul(entering, reel_tanh(gates[2])));
    reel_tensor *shown = reel_tanh(reel_nn_layer_norm(cell, "cell_norm", NULL));
    step->carries[0] = step->outputs[0] = reel_mul(reel_sigmoid(gates[3]), shown);
}

static reel_tensor *normed_layers(reel_tensor *x)
{
    reel_tape *tape = reel_tape_of(x);
    reel_tensor *zeros = reel_zeros(tape, REEL_F32, REEL_SHAPE(reel_size(x, 1), reel_size(x, 2)));
    for (int i = 0; i < LAYERS; i++) {
        reel_scope_begin(tape, "layers.%d", i);
        reel_scan_values values = {.carries = {zeros, zeros}, .inputs = {x}};
        reel_scan(&values, normed_cell, NULL, NULL);
        x = values.outputs[0];
        reel_scope_end(tape);
    }
    return x;
}

static void record(recording *into, const void *settings)
{
    const lstm_settings *model = settings;
    const int64_t width = into->small ? 16 : 1024, vocabulary = into->small ? 50 : 10000;
    reel_shape tokens = into->small ? REEL_SHAPE(6, 4) : REEL_SHAPE(model->steps, model->batch);
    reel_tensor *ids = index_input(into, "ids", tokens, vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, vocabulary);
    reel_tensor *x = reel_nn_embedding(ids, "embedding", vocabulary, width, NULL);
    x = model->normed
            ? normed_layers(x)
            : reel_nn_lstm(x, "lstm", width, &(reel_recurrent_options){.layers = LAYERS}).output;
    train_with_adamw(
        into, reel_cross_entropy(reel_nn_linear(x, "head", vocabulary, NULL), targets, -100));
}

const workload lstm_workload = {"lstm", "two LSTM layers of width 1024, 128 steps of 64 sequences",
                                record, &(const lstm_settings){128, 64, false}};
const workload lstm_long_workload = {"lstm-long", "lstm with 4096 steps", record,
                                     &(const lstm_settings){4096, 64, false}};
const workload lstm_norm_workload = {"lstm-norm", "lstm with layer norms in its cell", record,
                                     &(const lstm_settings){128, 64, true}};
