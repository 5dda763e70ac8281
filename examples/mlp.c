/* A perceptron with batch norm learns whether a point lies inside a circle. One function records
 * the model twice, for training and for evaluation, and the two steps share its variables. */
#include "example.h"

enum { BATCH = 256 };

static reel_tensor *model(reel_tensor *x)
{
    x = reel_relu(reel_nn_batch_norm(reel_nn_linear(x, "fc1", 32, NULL), "norm1", NULL));
    return reel_squeeze(reel_nn_linear(x, "fc2", 1, NULL), -1);
}

static reel_step *compile(reel_context *ctx, bool training)
{
    reel_tape *tape = reel_tape_new(ctx);
    reel_tape_set_training(tape, training);
    reel_tensor *logits = model(reel_input(tape, "points", REEL_F32, REEL_SHAPE(BATCH, 2)));
    reel_tensor *inside = reel_input(tape, "inside", REEL_BOOL, REEL_SHAPE(BATCH));
    if (training) {
        reel_tensor *loss = reel_binary_cross_entropy_with_logits(logits, inside);
        reel_minimize(loss, reel_adamw(reel_scalar(tape, 0.02), NULL), NULL);
    } else {
        reel_tensor *right = reel_eq(reel_gt_scalar(logits, 0), inside);
        reel_output(reel_mean_all(reel_cast(right, REEL_F32)), "accuracy");
    }
    return reel_compile(tape, NULL);
}

static void run_on_new_points(reel_step *step, uint64_t *random)
{
    float points[BATCH][2];
    bool inside[BATCH];
    for (int i = 0; i < BATCH; i++) {
        points[i][0] = 2 * uniform(random) - 1;
        points[i][1] = 2 * uniform(random) - 1;
        inside[i] = hypotf(points[i][0], points[i][1]) < 0.8F;
    }
    reel_feed(step, "points", points, sizeof points);
    reel_feed(step, "inside", inside, sizeof inside);
    reel_run(step);
}

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_step *training = compile(ctx, true);
    reel_step *evaluation = compile(ctx, false);
    uint64_t random = 1;
    float accuracy = 0;
    for (int epoch = 1; epoch <= 4 && !reel_error(ctx); epoch++) {
        for (int i = 0; i < 50; i++)
            run_on_new_points(training, &random);
        run_on_new_points(evaluation, &random);
        accuracy = fetch_number(evaluation, "accuracy");
        printf("epoch %d: accuracy %.3f\n", epoch, accuracy);
    }
    return finish(ctx, accuracy > 0.9);
}
