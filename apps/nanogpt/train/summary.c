/* Counts a compiled run's parameters, operations and bytes. */
#include "apps/nanogpt/train/summary.h"

#include "core/dtype.h"

#include <inttypes.h>

typedef struct {
    int64_t tensors[2], elements[2]; /* of the vectors and the matrices that are trained */
    int64_t frozen, without_positions;
    int64_t unused; /* by any one token, in the experts that it does not choose */
} parameter_counts;

static parameter_counts count_parameters(const trainer *run)
{
    const model_config *config = run->model;
    parameter_counts counts = {.without_positions =
                                   model_is_gpt(config) ? -config->block_size * config->n_embd : 0};
    for (int i = 0; i < reel_variable_count(run->ctx); i++) {
        reel_tensor_info info;
        if (reel_describe_variable(run->ctx, reel_variable_name(run->ctx, i), &info) != REEL_OK ||
            !info.parameter)
            continue;
        int64_t elements = (int64_t)(info.bytes / dtype_bytes(info.dtype));
        counts.without_positions += elements;
        if (info.shape.rank == 3)
            counts.unused +=
                elements - elements / info.shape.sizes[0] * config->llama.experts.chosen;
        if (config->lora.rank && !lora_is_parameter(info.name)) {
            counts.frozen += elements;
        } else {
            counts.tensors[info.shape.rank > 1]++;
            counts.elements[info.shape.rank > 1] += elements;
        }
    }
    return counts;
}

void summary_print_parameters(pool *memory, const trainer *run)
{
    parameter_counts counts = count_parameters(run);
    printf("number of parameters: %.2fM\n", (double)counts.without_positions / 1e6);
    if (counts.frozen)
        printf("frozen: %s parameters\n", pool_grouped(memory, counts.frozen));
    for (int decayed = 1; decayed >= 0; decayed--)
        printf("num %sdecayed parameter tensors: %" PRId64 ", with %s parameters\n",
               decayed ? "" : "non-", counts.tensors[decayed],
               pool_grouped(memory, counts.elements[decayed]));
}

void summary_print_memory(const trainer *run)
{
    const double mebibyte = 1 << 20;
    reel_step_info eval;
    reel_step_info train = {0};
    reel_describe_step(run->eval, &eval);
    if (run->train)
        reel_describe_step(run->train, &train);
    /* The two steps share their variables. */
    double variables = (double)(run->train ? train : eval).variable_bytes;
    double others =
        (double)(train.peak_bytes - train.variable_bytes + eval.peak_bytes - eval.variable_bytes);
    printf("memory needed: %.1f MiB, of which %.1f MiB for the weights and the optimizer\n",
           (variables + others) / mebibyte, variables / mebibyte);
}

/* This is nanoGPT's count of operations, less those for the gradients of frozen weights. */
double summary_ideal_seconds(const trainer *run, const reel_device_info *device,
                             reel_dtype precision, double tokens)
{
    const model_config *config = run->model;
    parameter_counts counts = count_parameters(run);
    int64_t width =
        model_is_gpt(config) ? config->n_embd : config->n_head * config->llama.head_size;
    double attention = 12 * (double)(config->n_layer * width * run->options.length);
    int64_t used = counts.without_positions - counts.unused;
    int64_t used_frozen = counts.frozen ? counts.frozen - counts.unused : 0;
    double flops = tokens * (6 * (double)used - 2 * (double)used_frozen + attention);
    double peak = device->peak_flops;
    if (precision == REEL_F32) /* TF32, where there is any, runs at half the 16-bit rate */
        peak = device->cuda && device->sm >= 80 ? peak / 2 : device->peak_flops_f32;
    return peak > 0 ? flops / (peak * reel_rank_count(run->ctx)) : 0;
}
