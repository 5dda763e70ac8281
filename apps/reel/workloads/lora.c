/* LoRA on the shapes of Qwen3. The base is frozen and stored in bf16. */
#include "apps/reel/workloads/workloads.h"

typedef struct {
    int64_t width, layers, hidden, heads, key_heads, head_size, rank, vocabulary, batch, length;
    reel_dtype stored;
    bool own_head;
} sizes;

static reel_tensor *norm(const sizes *model, reel_tensor *x, const char *name)
{
    return reel_nn_rms_norm(x, name, &(reel_norm_options){.eps = 1e-6, .dtype = model->stored});
}

static reel_tensor *adapted(const sizes *model, reel_tensor *x, const char *name, int64_t features)
{
    reel_tape *tape = reel_tape_of(x);
    reel_init init = reel_init_normal(0, 0.02);
    int64_t width = reel_size(x, -1);
    reel_scope_begin(tape, "%s", name);
    reel_tensor *weight =
        reel_param(tape, "weight", model->stored, REEL_SHAPE(features, width), init);
    reel_tensor *a = reel_param(tape, "lora_a", REEL_F32, REEL_SHAPE(model->rank, width), init);
    reel_tensor *b = reel_param(tape, "lora_b", REEL_F32, REEL_SHAPE(features, model->rank), init);
    reel_tensor *base = reel_linear(x, weight);
    reel_tensor *y = reel_add(base, reel_linear(reel_mul_scalar(reel_linear(x, a), 2), b));
    reel_scope_end(tape);
    return y;
}

static reel_tensor *heads_of(const sizes *model, reel_tensor *x, const char *name, int64_t heads)
{
    return reel_split_heads(adapted(model, x, name, heads * model->head_size), heads);
}

static reel_tensor *attention(const sizes *model, reel_tensor *x)
{
    reel_tensor *at = reel_arange(reel_tape_of(x), reel_size(x, 1));
    reel_rotary_options rope = {.base = 1e6};
    reel_tensor *q = heads_of(model, x, "q", model->heads);
    reel_tensor *k = heads_of(model, x, "k", model->key_heads);
    reel_tensor *v = heads_of(model, x, "v", model->key_heads);
    q = reel_rotary(norm(model, q, "q_norm"), at, &rope);
    k = reel_rotary(norm(model, k, "k_norm"), at, &rope);
    reel_tensor *y = reel_attention(q, k, v, &(reel_attention_options){.causal = true});
    return adapted(model, reel_merge_heads(y), "out", model->width);
}

static reel_tensor *swiglu(const sizes *model, reel_tensor *x)
{
    reel_tensor *gate = reel_silu(adapted(model, x, "gate", model->hidden));
    return adapted(model, reel_mul(gate, adapted(model, x, "up", model->hidden)), "down",
                   model->width);
}

static void record(recording *into, const void *settings)
{
    static const sizes small = {32, 1, 96, 4, 2, 16, 4, 101, 4, 12, REEL_F32, false};
    const sizes *model = into->small ? &small : settings;
    /* A quantised head would have to be expanded whole, which takes more than it saves. */
    reel_store_params(into->context, model->own_head ? "*.lora_*|head" : "*.lora_*|embed",
                      REEL_AS_DECLARED);
    reel_shape tokens = REEL_SHAPE(model->batch, model->length);
    reel_tensor *ids = index_input(into, "ids", tokens, model->vocabulary);
    reel_tensor *targets = index_input(into, "targets", tokens, model->vocabulary);
    reel_tensor *table =
        reel_param(into->tape, "embed", model->stored, REEL_SHAPE(model->vocabulary, model->width),
                   reel_init_normal(0, 0.02));
    reel_tensor *x = reel_embedding(ids, table);
    for (int i = 0; i < model->layers; i++) {
        reel_scope_begin(into->tape, "layers.%d", i);
        x = reel_add(x, attention(model, norm(model, x, "norm1")));
        x = reel_add(x, swiglu(model, norm(model, x, "norm2")));
        reel_scope_end(into->tape);
    }
    if (model->own_head)
        table = reel_param(into->tape, "head", model->stored, reel_shape_of(table),
                           reel_init_normal(0, 0.02));
    reel_tensor *logits = reel_linear(norm(model, x, "norm"), table);
    train_with(into, reel_cross_entropy(logits, targets, -100),
               usual_adamw(into->tape, "*.lora_*"));
}

const workload lora_workload = {
    "lora", "LoRA of rank 16 on eight layers of Qwen3-0.6B, 4 x 2048 tokens", record,
    &(const sizes){1024, 8, 3072, 16, 8, 128, 16, 151936, 4, 2048, REEL_BF16, false}};
const workload lora8b_workload = {
    "lora8b", "LoRA of rank 16 on Qwen3-8B, 2 x 2048 tokens", record,
    &(const sizes){4096, 36, 12288, 32, 8, 128, 16, 151936, 2, 2048, REEL_BF16, true}};
