/* Linear layers by themselves, with no epilogues: each shape's three products. Under max-autotune
 * the log holds every template's time beside cuBLASLt's. */
#include "apps/reel/workloads/workloads.h"

static const struct {
    int64_t rows, outputs, inputs;
} shapes[] = {
    {12288, 2304, 768},  {12288, 768, 768},   {12288, 3072, 768}, {12288, 768, 3072},
    {12288, 50304, 768}, {12288, 50257, 768}, {4096, 4096, 4096}, {8192, 6400, 1600},
    {16384, 1536, 384},  {2048, 11008, 4096}, {1000, 512, 512},
};

static void record_matmuls(recording *into, const void *settings)
{
    (void)settings;
    reel_tape *tape = into->tape;
    reel_tensor *total = reel_scalar(tape, 0);
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        reel_scope_begin(tape, "%zu", i);
        reel_init normal = reel_init_normal(0, 1);
        reel_tensor *x =
            reel_param(tape, "x", REEL_BF16, REEL_SHAPE(shapes[i].rows, shapes[i].inputs), normal);
        reel_tensor *weight = reel_param(tape, "weight", REEL_F32,
                                         REEL_SHAPE(shapes[i].outputs, shapes[i].inputs), normal);
        reel_tensor *y = reel_cast(reel_linear(x, weight), REEL_F32);
        total = reel_add(total, reel_mean_all(reel_norm(y, -1)));
        reel_scope_end(tape);
    }
    output_gradients(total, NULL, 0);
}

const workload matmuls_workload = {"matmuls", "linear layers of eleven shapes; it has no peer",
                                   record_matmuls, NULL};
