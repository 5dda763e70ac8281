/* A language model of any family: what describes one, and what it reads. */
#pragma once

#include <reel/reel.h>

typedef struct model_family model_family; /* family.h has the records */

/* Low-rank adapters, which add (alpha / rank) B A to the weights of some linear layers. */
typedef struct {
    int64_t rank; /* 0 for none */
    double alpha;
    const char *targets; /* the last parts of those layers' names, between commas */
} lora_config;

enum { LORA_MAX_RANK = 1 << 16 };
#define LORA_PARAMETERS "*.lora_*"

typedef struct {
    double base;              /* default 10000 */
    const float *frequencies; /* one for each pair of a head, in place of the base's; or NULL */
} rope_config;

/* A mixture of experts, in place of some layers' feed-forward part. */
typedef struct {
    const bool *routes;    /* for each layer; NULL if none has experts */
    int64_t count, chosen; /* in a layer, and for each token */
    int64_t hidden_width;  /* inside each */
    bool normalizes;       /* the weights of the chosen add up to 1 */
    double balance_weight; /* of the penalty on uneven routing; may be 0 */
} experts_config;

/* What the Llama has beyond the sizes of any model. Zero is the original Llama's choice. */
typedef struct {
    int64_t hidden_width; /* inside the feed-forward layer */
    int64_t key_heads;
    int64_t head_size;      /* default: n_embd / n_head */
    double norm_eps;        /* default 1e-5 */
    double attention_scale; /* default: 1 / sqrt(head_size) */
    double deviation;       /* of new weights; default 0.02 */
    rope_config rope, window_rope;
    experts_config experts;
    int64_t window;         /* how many keys a query sees in a sliding layer, its own included */
    const bool *slides;     /* for each layer; NULL if none does */
    int64_t padding_token;  /* whose row of the table gets no gradient from being looked up */
    bool has_padding_token; /* must be set with it */
    bool qkv_bias, output_bias, mlp_bias;
    bool normalizes_heads;   /* of the queries and keys */
    bool normalizes_outputs; /* of the attention and feed-forward layers, as well as their inputs */
    bool gains_from_one;     /* a norm scales by 1 + weight */
    bool scales_embeddings;  /* by sqrt(n_embd) */
} llama_config;

typedef struct {
    int64_t block_size, vocab_size, n_layer, n_head, n_embd;
    double dropout;
    bool bias;      /* of a GPT */
    bool tanh_gelu; /* in place of a GPT's erf form, or of a Llama's SiLU */
    bool own_head;  /* the output layer does not share the table of tokens */
    llama_config llama;
    lora_config lora;
    reel_dtype dtype; /* of the weights, except adapters; only frozen ones may be below f32 */
    const model_family *family;
    struct json_t *description; /* the config.json that a Llama was read from */
} model_config;

/* Keeps every layer's keys and values in the context, so that a later token need not redo them. */
typedef struct {
    reel_dtype dtype;
    reel_tensor *start; /* how many tokens are cached already; NULL to start anew */
} kv_cache;

/* The tensors are integers of [batch, length], and the length is at most the block size. */
typedef struct {
    reel_tensor *ids;
    /* For packed examples, and otherwise NULL: each token's position in its example, and that
     * example's number. A token attends only to its own example. */
    reel_tensor *positions, *examples;
    const kv_cache *cache; /* NULL, or else there are no packed examples */
    reel_tensor **penalty; /* set if the model adds a term to the training loss; may be NULL */
} model_input;
