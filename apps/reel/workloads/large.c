/* Llama 3's shapes of 8B and 70B parameters, which no single card can train. */
#include "apps/lm/models/llama.h"
#include "apps/reel/workloads/workloads.h"

static void record(recording *into, const void *settings)
{
    const model_config *model = settings;
    reel_shape tokens = REEL_SHAPE(1, model->block_size);
    reel_tensor *ids = index_input(into, "ids", tokens, model->vocab_size);
    reel_tensor *targets = index_input(into, "targets", tokens, model->vocab_size);
    into->split_weights = LLAMA_SPLIT_WEIGHTS LLAMA_SPLIT_VOCABULARY;
    train_with_adamw(
        into, reel_cross_entropy(llama_logits(model, &(model_input){.ids = ids}), targets, -100));
}

#define LLAMA_3(layers, heads, width, hidden)                                                      \
    (&(const model_config){8192, 128256, layers, heads, width, .own_head = true,                   \
                           .llama = {hidden, .key_heads = 8, .rope.base = 500000}})

static const workload llama8b = {"llama8b", "a Llama of 8B parameters, 8192 tokens a rank", record,
                                 LLAMA_3(32, 32, 4096, 14336)};
static const workload llama70b = {"llama70b", "a Llama of 70B parameters, 8192 tokens a rank",
                                  record, LLAMA_3(80, 64, 8192, 28672)};

const workload *const large_workloads[] = {&llama8b, &llama70b, NULL};
