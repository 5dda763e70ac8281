/* The shapes of large public models: Qwen2.5's of 1.5B parameters, and Llama 3's of 8B and 70B,
 * which no single card can train. */
#include "apps/lm/models/llama.h"
#include "apps/reel/workloads/workloads.h"

enum { TOKENS = 8192 }; /* on each rank */

static void record(recording *into, const void *settings)
{
    const model_config *model = settings;
    reel_shape tokens = REEL_SHAPE(TOKENS / model->block_size, model->block_size);
    reel_tensor *ids = index_input(into, "ids", tokens, model->vocab_size);
    reel_tensor *targets = index_input(into, "targets", tokens, model->vocab_size);
    into->split_weights = LLAMA_SPLIT_WEIGHTS LLAMA_SPLIT_VOCABULARY;
    train_with_adamw(
        into, reel_cross_entropy(llama_logits(model, &(model_input){.ids = ids}), targets, -100));
}

static const workload qwen1_5b = {
    "qwen1.5b", "a Qwen2.5 of 1.5B parameters, 8 x 1024 tokens", record,
    &(const model_config){
        1024, 151936, 28, 12, 1536,
        .llama = {8960, .key_heads = 2, .norm_eps = 1e-6, .rope.base = 1e6, .qkv_bias = true}}};

#define LLAMA_3(layers, heads, width, hidden)                                                      \
    (&(const model_config){8192, 128256, layers, heads, width, .own_head = true,                   \
                           .llama = {hidden, .key_heads = 8, .rope.base = 500000}})

static const workload llama8b = {"llama8b", "a Llama of 8B parameters, 8192 tokens a rank", record,
                                 LLAMA_3(32, 32, 4096, 14336)};
static const workload llama70b = {"llama70b", "a Llama of 70B parameters, 8192 tokens a rank",
                                  record, LLAMA_3(80, 64, 8192, 28672)};

const workload *const large_workloads[] = {&qwen1_5b, &llama8b, &llama70b, NULL};
