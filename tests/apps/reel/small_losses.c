/* Prints the first losses of a workload at its small size, on the CPU.
 *
 * usage: small_losses WORKLOAD WEIGHTS INPUTS COUNT   with two safetensors files */
#include "apps/reel/workloads/workloads.h"

#include <stdlib.h>

static void feed_from(reel_file *file, const recording *recorded, reel_step *step)
{
    for (int i = 0; i < recorded->input_count; i++) {
        reel_tensor_info info;
        if (reel_describe_input(step, recorded->inputs[i].name, &info) != REEL_OK)
            return;
        void *values = malloc(info.bytes);
        reel_file_read(file, info.name, values, info.bytes);
        reel_feed(step, info.name, values, info.bytes);
        free(values);
    }
}

int main(int argc, char **argv)
{
    const workload *chosen = argc == 5 ? workload_named(argv[1]) : NULL;
    if (!chosen)
        return EXIT_FAILURE;
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording recorded = {.context = ctx, .tape = reel_tape_new(ctx), .small = true};
    chosen->record(&recorded, chosen->settings);
    reel_step *step = reel_compile(recorded.tape, NULL);
    reel_load(ctx, argv[2], &(reel_file_options){.parameters_only = true});
    reel_file *inputs = reel_file_open(ctx, argv[3]);
    feed_from(inputs, &recorded, step);
    reel_file_close(inputs);
    float loss = 0;
    for (long left = strtol(argv[4], NULL, 10); left > 0; left--)
        if (reel_run(step) == REEL_OK && reel_fetch(step, "loss", &loss, sizeof loss) == REEL_OK)
            printf("%.9g\n", loss);
    bool failed = reel_error(ctx) != NULL;
    if (failed)
        fprintf(stderr, "%s\n", reel_error(ctx));
    reel_close(ctx);
    return failed;
}
