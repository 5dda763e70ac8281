/* A .pt2 file as a workload: its sample inputs, and the mean of its first output as the loss. */
#include "apps/reel/workloads/workloads.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

bool names_exported_file(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return suffix && (strcasecmp(suffix, ".pt2") == 0 || access(name, F_OK) == 0);
}

static void record_exported(recording *into, const void *path)
{
    into->module = reel_module_open(into->context, path);
    int count = reel_module_input_count(into->module);
    reel_tensor **inputs = calloc(count + 1, sizeof *inputs);
    for (int i = 0; inputs && i < count; i++) {
        reel_tensor_info info;
        reel_module_describe_input(into->module, i, &info);
        inputs[i] = reel_input(into->tape, info.name, info.dtype, info.shape);
    }
    reel_tensor *first;
    reel_nn_module(into->tape, into->module, "", inputs, count, &first, 1);
    free(inputs);
    bool wide = reel_dtype_of(first) == REEL_F64;
    train_with_adamw(into,
                     reel_cast(reel_mean_all(wide ? first : reel_cast(first, REEL_F32)), REEL_F32));
}

workload workload_or_file(const char *name)
{
    const workload *built_in = workload_named(name);
    return built_in ? *built_in
                    : (workload){.name = name, .record = record_exported, .settings = name};
}

bool feed_samples(reel_module *module, reel_step *step)
{
    bool fed = true;
    for (int i = 0; fed && i < reel_module_input_count(module); i++) {
        reel_tensor_info info;
        reel_module_describe_input(module, i, &info);
        void *data = malloc(info.bytes + 1);
        fed = data && reel_module_read_sample(module, i, data, info.bytes) == REEL_OK &&
              reel_feed(step, info.name, data, info.bytes) == REEL_OK;
        free(data);
    }
    return fed;
}
