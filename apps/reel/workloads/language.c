/* The language models of apps/lm: GPT without biases at four sizes, one of its attention layers by
 * itself, and a Llama. */
#include "apps/lm/models/gpt.h"
#include "apps/lm/models/llama.h"
#include "apps/reel/workloads/workloads.h"

typedef struct {
    int64_t batch;
    model_config model;
} gpt_settings;

#define GPT(batch, length, vocabulary, layers, heads, width, drop)                                 \
    (&(const gpt_settings){batch, {length, vocabulary, layers, heads, width, .dropout = (drop)}})

static void record_gpt(recording *into, const void *settings)
{
    const gpt_settings *gpt = settings;
    reel_shape tokens = REEL_SHAPE(gpt->batch, gpt->model.block_size);
    reel_tensor *ids = index_input(into, "ids", tokens, gpt->model.vocab_size);
    reel_tensor *targets = index_input(into, "targets", tokens, gpt->model.vocab_size);
    into->split_weights =
        gpt->model.vocab_size % 2 ? GPT_SPLIT_WEIGHTS : GPT_SPLIT_WEIGHTS GPT_SPLIT_VOCABULARY;
    train_with_adamw(into, reel_cross_entropy(gpt_logits(&gpt->model, &(model_input){.ids = ids}),
                                              targets, -100));
}

static void record_mha(recording *into, const void *settings)
{
    const gpt_settings *gpt = settings;
    reel_tensor *x = normal_input(into, "x", REEL_F32,
                                  REEL_SHAPE(gpt->batch, gpt->model.block_size, gpt->model.n_embd));
    reel_tensor *y = gpt_attention(&gpt->model, x, &(model_input){0});
    output_gradients(reel_sum_all(reel_cast(y, REEL_F32)), &x, 1);
}

static void record_llama(recording *into, const void *settings)
{
    const model_config *model = settings;
    reel_shape tokens = REEL_SHAPE(12, 1024);
    reel_tensor *ids = index_input(into, "ids", tokens, model->vocab_size);
    reel_tensor *targets = index_input(into, "targets", tokens, model->vocab_size);
    into->split_weights = LLAMA_SPLIT_WEIGHTS LLAMA_SPLIT_VOCABULARY;
    train_with_adamw(
        into, reel_cross_entropy(llama_logits(model, &(model_input){.ids = ids}), targets, -100));
}

const workload gpt2_workload = {"gpt2", "GPT-2 124M, 12 x 1024 tokens", record_gpt,
                                GPT(12, 1024, 50304, 12, 12, 768, 0)};
const workload gpt2_xl_workload = {"gpt2-xl", "GPT-2 1.5B, 8 x 1024 tokens", record_gpt,
                                   GPT(8, 1024, 50304, 48, 25, 1600, 0)};
const workload char_workload = {"char", "nanoGPT's Shakespeare model, with dropout", record_gpt,
                                GPT(64, 256, 65, 6, 6, 384, 0.2)};
const workload tiny_workload = {"tiny", "nanoGPT's model for CPUs", record_gpt,
                                GPT(12, 64, 65, 4, 4, 128, 0)};
const workload mha_workload = {"mha", "one attention layer, 8 x 1024 x 768, with no update",
                               record_mha, GPT(8, 1024, 0, 1, 12, 768, 0)};
const workload llama_workload = {
    "llama", "a Llama of 125M parameters, 12 x 1024 tokens", record_llama,
    &(const model_config){.vocab_size = 32000,
                          .n_layer = 12,
                          .n_head = 12,
                          .n_embd = 768,
                          .own_head = true,
                          .llama = {.hidden_width = 2048, .key_heads = 4}}};
