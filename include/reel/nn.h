/* Neural networks: layers, the functions behind them, and losses.
 *
 * A reel_nn_* layer declares its own variables, named and initialised as torch.nn does
 * ("fc1.weight"), and takes its input size from x. They are f32, or f64 for an f64 input. Calling
 * a layer twice under one name shares them. Images are [batch, channels, height, width]. tape.h
 * says who owns the results and how a call fails. */
#ifndef REEL_NN_H
#define REEL_NN_H

#include <reel/ops.h>

REEL_BEGIN_API

/* x W^T + b over the last axis, with W as [features, inputs]. */
typedef struct {
    bool no_bias;
    reel_init weight_init, bias_init; /* default: uniform within 1 / sqrt(inputs) */
    const char *weight_name;          /* to tie weights, such as "/wte.weight" */
    uint64_t reserved[8];
} reel_linear_options;
reel_tensor *reel_nn_linear(reel_tensor *x, const char *name, int64_t features,
                            const reel_linear_options *options);
reel_tensor *reel_linear(reel_tensor *x, reel_tensor *weight);
reel_tensor *reel_linear_bias(reel_tensor *x, reel_tensor *weight, reel_tensor *bias);

/* Rows of a [count, features] table, along a new last axis. */
typedef struct {
    reel_init weight_init;   /* default: standard normal */
    const char *weight_name; /* to tie weights */
    reel_dtype dtype;        /* of the table; default f32 */
    uint64_t reserved[8];
} reel_embedding_options;
reel_tensor *reel_nn_embedding(reel_tensor *indices, const char *name, int64_t count,
                               int64_t features, const reel_embedding_options *options);
reel_tensor *reel_embedding(reel_tensor *indices, reel_tensor *weight);

/* Norms take their statistics in f32 at least, then scale by "weight" and shift by "bias". */
typedef struct {
    double eps;                       /* default 1e-5 */
    double momentum;                  /* of batch norm's running statistics; default 0.1 */
    bool no_weight, no_bias;          /* RMS norm never has a bias */
    reel_init weight_init, bias_init; /* default: ones and zeros */
    uint64_t reserved[8];
} reel_norm_options;
/* Over the last axis. */
reel_tensor *reel_nn_layer_norm(reel_tensor *x, const char *name, const reel_norm_options *options);
reel_tensor *reel_nn_rms_norm(reel_tensor *x, const char *name, const reel_norm_options *options);
/* Of [batch, channels, ...], over each group of channels and the axes after it. */
reel_tensor *reel_nn_group_norm(reel_tensor *x, const char *name, int64_t groups,
                                const reel_norm_options *options);
/* Of [batch, channels, ...], over all but the channels. In training it uses the batch's statistics
 * and updates "running_mean" and "running_var"; otherwise it uses those. */
reel_tensor *reel_nn_batch_norm(reel_tensor *x, const char *name, const reel_norm_options *options);
/* Over the last axis, with no variables. */
reel_tensor *reel_layer_norm(reel_tensor *x, double eps);
reel_tensor *reel_rms_norm(reel_tensor *x, double eps);

/* Two-dimensional convolution, with the weight as [channels, inputs / groups, height, width].
 * Pairs are {height, width}. */
typedef struct {
    int64_t stride[2], padding[2], dilation[2], groups; /* defaults: 1, 0, 1, 1 */
    /* The rest is for the layer alone. */
    int64_t kernel_width; /* default: the same as its height */
    bool no_bias;
    reel_init weight_init, bias_init; /* default: uniform within 1 / sqrt(one filter's size) */
    const char *weight_name;          /* to tie weights */
    uint64_t reserved[8];
} reel_conv2d_options;
reel_tensor *reel_nn_conv2d(reel_tensor *x, const char *name, int64_t channels, int64_t kernel_size,
                            const reel_conv2d_options *options);
reel_tensor *reel_conv2d(reel_tensor *x, reel_tensor *weight, const reel_conv2d_options *options);

/* Pooling over the last two axes. An average counts the padding as zeros. For a global average,
 * use reel_mean_over. */
typedef struct {
    int64_t stride[2], padding[2]; /* defaults: the kernel's size, 0 */
    int64_t kernel_width;          /* default: the same as its height */
    uint64_t reserved[8];
} reel_pool2d_options;
reel_tensor *reel_max_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options);
reel_tensor *reel_avg_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options);

/* Views from [batch, length, heads * head size] to [batch, heads, length, head size], and back. */
reel_tensor *reel_split_heads(reel_tensor *x, int64_t heads);
reel_tensor *reel_merge_heads(reel_tensor *x);

/* Rotary position embedding of the last axis. `positions` broadcasts against the other axes: for
 * [batch, heads, length, head size] it may be reel_arange(tape, length). */
typedef struct {
    double base;      /* default 10000 */
    bool interleaved; /* rotate neighbours together, instead of the two halves */
    uint64_t reserved[8];
} reel_rotary_options;
reel_tensor *reel_rotary(reel_tensor *x, reel_tensor *positions,
                         const reel_rotary_options *options);

/* Attention over [batch, heads, length, head size]; k and v may have a divisor of q's heads. A
 * query that sees no key gives zeros.
 *
 * The callbacks run once, while recording, and what they record is compiled into the kernel. They
 * apply pointwise ops to the score and the i64 scalars of reel_position, and read other tensors as
 * one-element values or through reel_index and reel_index_select; any other op is an error. A
 * tensor that `score` reads gets its gradient. */
typedef struct {
    reel_tensor *batch, *head, *query, *key;
} reel_position;
typedef enum {
    REEL_ATTENTION_BEST,
    REEL_ATTENTION_GENERATED, /* reel's own kernels */
    REEL_ATTENTION_CUDNN,     /* compiling for a GPU fails if cuDNN cannot run it */
} reel_attention_backend;
typedef struct {
    bool causal; /* aligned top left; for a KV cache, add an offset tensor in `visible` */
    reel_attention_backend backend; /* on a GPU */
    double scale;                   /* default: 1 / sqrt(head size) */
    double dropout;                 /* of the weights, in training */
    reel_tensor *(*score)(reel_tensor *score, const reel_position *at, void *user);
    reel_tensor *(*visible)(const reel_position *at, void *user);
    void *user;
    uint64_t reserved[8];
} reel_attention_options;
reel_tensor *reel_attention(reel_tensor *q, reel_tensor *k, reel_tensor *v,
                            const reel_attention_options *options);

/* Losses give their mean, as a scalar in f32 at least. A target has its prediction's shape. */
reel_tensor *reel_mse(reel_tensor *prediction, reel_tensor *target);
reel_tensor *reel_l1(reel_tensor *prediction, reel_tensor *target);
reel_tensor *reel_huber(reel_tensor *prediction, reel_tensor *target, double delta);
reel_tensor *reel_binary_cross_entropy(reel_tensor *probability, reel_tensor *target);
reel_tensor *reel_binary_cross_entropy_with_logits(reel_tensor *logits, reel_tensor *target);

/* The mean over the targets that are not ignored, or 0 if all are. Classes lie along the last axis
 * of the logits, and the integer targets have the other axes. */
reel_tensor *reel_cross_entropy(reel_tensor *logits, reel_tensor *targets, int64_t ignore_index);
typedef struct {
    double label_smoothing;
    bool per_target; /* one loss for each target, 0 where it is ignored, instead of the mean */
    uint64_t reserved[8];
} reel_cross_entropy_options;
reel_tensor *reel_cross_entropy_with(reel_tensor *logits, reel_tensor *targets,
                                     int64_t ignore_index,
                                     const reel_cross_entropy_options *options);

REEL_END_API

#endif
