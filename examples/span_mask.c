/* Slice bounds that only the device knows, in one compiled step. In PyTorch:
 *
 *     mask = zeros(batch, 100, 100)
 *     for i in range(batch):
 *         mask[i, :spans[i, 0], :spans[i, 0]] = 1
 */
#include "example.h"

int main(void)
{
    reel_context *ctx = reel_open(NULL);
    reel_tape *tape = reel_tape_new(ctx);
    int64_t batch = reel_dim(tape, "batch", 8);
    reel_tensor *spans = reel_input(tape, "spans", REEL_I64, REEL_SHAPE(batch, 1));
    reel_tensor *mask = reel_zeros(tape, REEL_F32, REEL_SHAPE(batch, 100, 100));

    /* The bounds broadcast against the mask, so each row has its own, and no loop is needed. */
    reel_tensor *start = reel_int(tape, 0);
    reel_tensor *stop = reel_unsqueeze(spans, -1);
    reel_fill_(reel_window(reel_window(mask, 1, start, stop), 2, start, stop), 1);
    reel_output(reel_sum_over(mask, REEL_AXES(1, 2)), "sums");
    reel_step *step = reel_compile(tape, NULL);

    const int64_t given[] = {8, 0, 100, 150, -3};
    const float expected[] = {64, 0, 10000, 10000, 9409};
    float sums[5] = {0};
    reel_resize(step, "batch", 5);
    reel_feed(step, "spans", given, sizeof given);
    reel_run(step);
    reel_fetch(step, "sums", sums, sizeof sums);
    bool right = true;
    for (int i = 0; i < 5; i++) {
        printf("span %4d covers %5.0f\n", (int)given[i], sums[i]);
        right &= sums[i] == expected[i];
    }
    return finish(ctx, right);
}
