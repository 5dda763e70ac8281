/* The reference workloads. bench/peers/ has the same ones for PyTorch. */
#pragma once

#include <reel/reel.h>

enum { MAX_WORKLOAD_INPUTS = 8 };

typedef enum { FILL_NORMAL, FILL_UNIFORM, FILL_INDICES } fill_kind;

/* What a workload's update may give up for memory. */
typedef struct {
    reel_storage moments;
    bool no_clip, update_early; /* the second implies the first */
} lean_update;

/* A tape, and how to make up data for its inputs. */
typedef struct {
    reel_context *context;
    reel_tape *tape;
    reel_module *module; /* whose samples are the data, if it is a file's */
    bool small; /* take a size at which a CPU can compare the losses with the peer's, if there is
                   one */
    const char *split_weights; /* how tensor ranks divide the model, if that is known */
    lean_update lean;
    int input_count;
    struct {
        const char *name;
        fill_kind fill;
        int64_t limit; /* of indices */
    } inputs[MAX_WORKLOAD_INPUTS];
} recording;

typedef struct {
    const char *name, *summary;
    /* Records a whole step, with the output "loss". */
    void (*record)(recording *into, const void *settings);
    const void *settings;
} workload;

extern const workload *const workloads[]; /* ends with NULL */
extern const workload
    *const large_workloads[]; /* likewise; they need much memory, and have no peers */
const workload *workload_named(const char *name);

/* Feeds every input with seeded random data. False if memory ran out or reel failed. */
bool feed_random(const recording *recorded, reel_step *step);

/* A model from torch.export.save stands wherever a workload's name may. */
bool names_exported_file(const char *name);
workload workload_or_file(const char *name);
bool feed_samples(reel_module *module, reel_step *step);

/* For writing a workload. Real inputs may be f32 or bf16, and indices are i64. */
reel_tensor *normal_input(recording *into, const char *name, reel_dtype dtype, reel_shape shape);
reel_tensor *uniform_input(recording *into, const char *name, reel_shape shape); /* in [0, 1) */
reel_tensor *index_input(recording *into, const char *name, reel_shape shape, int64_t limit);
reel_optimizer *usual_adamw(reel_tape *tape, const char *params); /* a glob, or NULL for all */
/* These clip at 1, unless `into` says otherwise. */
void train_with(const recording *into, reel_tensor *loss, reel_optimizer *optimizer);
void train_with_adamw(const recording *into, reel_tensor *loss);
/* For a step with no update: outputs the gradient by each of `inputs` and by every parameter. */
void output_gradients(reel_tensor *loss, reel_tensor *const *inputs, int count);

extern const workload gpt2_workload, gpt2_xl_workload, char_workload, tiny_workload;
extern const workload mha_workload, mlp_workload, llama_workload, cnn_workload;
extern const workload flex_causal_workload, flex_window_workload, flex_documents_workload;
extern const workload flex_alibi_workload, flex_softcap_workload, matmuls_workload;
extern const workload moe_workload;
extern const workload speedrun_workload, lora_workload, lora8b_workload, llama1b_workload;
extern const workload lstm_workload, lstm_long_workload, lstm_norm_workload, mamba_workload;
