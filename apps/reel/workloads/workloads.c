/* The table of workloads, and what they share. */
#include "apps/reel/workloads/workloads.h"

#include <string.h>

const workload *const workloads[] = {
    &gpt2_workload,       &gpt2_xl_workload,      &char_workload,        &tiny_workload,
    &llama_workload,      &llama1b_workload,      &lora_workload,        &lora8b_workload,
    &speedrun_workload,   &moe_workload,          &lstm_workload,        &lstm_long_workload,
    &lstm_norm_workload,  &mamba_workload,        &cnn_workload,         &mlp_workload,
    &mha_workload,        &flex_causal_workload,  &flex_window_workload, &flex_documents_workload,
    &flex_alibi_workload, &flex_softcap_workload, &matmuls_workload,     NULL, /* the end */
};

static const workload *find_in(const workload *const *each, const char *name)
{
    while (*each && strcmp((*each)->name, name) != 0)
        each++;
    return *each;
}

const workload *workload_named(const char *name)
{
    const workload *found = find_in(workloads, name);
    return found ? found : find_in(large_workloads, name);
}

static void add_input(recording *into, const char *name, fill_kind fill, int64_t limit)
{
    /* One too many goes unfed, and the first run says so. */
    if (into->input_count == MAX_WORKLOAD_INPUTS)
        return;
    into->inputs[into->input_count].name = name;
    into->inputs[into->input_count].fill = fill;
    into->inputs[into->input_count++].limit = limit;
}

reel_tensor *normal_input(recording *into, const char *name, reel_dtype dtype, reel_shape shape)
{
    add_input(into, name, FILL_NORMAL, 0);
    return reel_input(into->tape, name, dtype, shape);
}

reel_tensor *uniform_input(recording *into, const char *name, reel_shape shape)
{
    add_input(into, name, FILL_UNIFORM, 0);
    return reel_input(into->tape, name, REEL_F32, shape);
}

reel_tensor *index_input(recording *into, const char *name, reel_shape shape, int64_t limit)
{
    add_input(into, name, FILL_INDICES, limit);
    return reel_input(into->tape, name, REEL_I64, shape);
}

reel_optimizer *usual_adamw(reel_tape *tape, const char *params)
{
    return reel_adamw(reel_scalar(tape, 6e-4),
                      &(reel_adamw_options){.params = params, .beta2 = 0.95, .weight_decay = 0.1});
}

void train_with(const recording *into, reel_tensor *loss, reel_optimizer *optimizer)
{
    reel_output(loss, "loss");
    const lean_update *lean = &into->lean;
    reel_minimize(loss, optimizer,
                  &(reel_minimize_options){.clip_norm = lean->no_clip || lean->update_early ? 0 : 1,
                                           .moments = lean->moments,
                                           .update_early = lean->update_early});
}

void train_with_adamw(const recording *into, reel_tensor *loss)
{
    train_with(into, loss, usual_adamw(reel_tape_of(loss), NULL));
}

static void output_gradient(reel_tensor *loss, reel_tensor *x)
{
    char name[REEL_MAX_NAME + sizeof ".grad"];
    snprintf(name, sizeof name, "%s.grad", x ? reel_name_of(x) : "");
    reel_output(reel_grad(loss, x), name);
}

void output_gradients(reel_tensor *loss, reel_tensor *const *inputs, int count)
{
    reel_tape *tape = reel_tape_of(loss);
    reel_output(loss, "loss");
    for (int i = 0; i < count; i++)
        output_gradient(loss, inputs[i]);
    for (int i = 0; i < reel_param_count(tape); i++)
        output_gradient(loss, reel_param_at(tape, i));
}
