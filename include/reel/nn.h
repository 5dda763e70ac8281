/* Neural networks: layers, the functions behind them, and losses.
 *
 * A reel_nn_* layer declares its own variables, named and initialised as torch.nn does
 * ("fc1.weight"), and takes its input size from x. They are f32, or f64 for an f64 input, unless
 * its options name another `dtype`. Calling a layer twice under one name shares them. Images are
 * [batch, channels, height, width], and the like with one or three spatial axes. tape.h says who
 * owns the results and how a call fails. */
#ifndef REEL_NN_H
#define REEL_NN_H

#include <reel/ops.h>

REEL_BEGIN_API

/* x W^T + b over the last axis, with W as [features, inputs]. */
typedef struct {
    bool no_bias;
    reel_init weight_init, bias_init; /* default: uniform within 1 / sqrt(inputs) */
    const char *weight_name;          /* to tie weights, such as "/wte.weight" */
    reel_dtype dtype;
    uint64_t reserved[7];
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
    int64_t padding_index;   /* a row that starts as zeros and gets no gradient */
    bool has_padding_index;  /* must be set with it, since 0 is a row too */
    uint64_t reserved[6];
} reel_embedding_options;
reel_tensor *reel_nn_embedding(reel_tensor *indices, const char *name, int64_t count,
                               int64_t features, const reel_embedding_options *options);
reel_tensor *reel_embedding(reel_tensor *indices, reel_tensor *weight);
/* One row gets no gradient. A negative index counts from the end. */
reel_tensor *reel_embedding_padded(reel_tensor *indices, reel_tensor *weight,
                                   int64_t padding_index);

/* Norms take their statistics in f32 at least, then scale by "weight" and shift by "bias". */
typedef struct {
    double eps;                       /* default 1e-5 */
    double momentum;                  /* of batch norm's running statistics; default 0.1 */
    bool no_weight, no_bias;          /* RMS norm never has a bias */
    reel_init weight_init, bias_init; /* default: ones and zeros */
    reel_dtype dtype;
    uint64_t reserved[7];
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
/* Group norm with tensors of your own, each [channels] or NULL. */
typedef struct {
    reel_tensor *weight, *bias;
    double eps; /* default 1e-5 */
    uint64_t reserved[8];
} reel_group_norm_options;
reel_tensor *reel_group_norm(reel_tensor *x, int64_t groups,
                             const reel_group_norm_options *options);
/* Batch norm with tensors of your own, each [channels] or NULL. Without the running statistics,
 * which it updates in place, it always uses the batch's. */
typedef struct {
    reel_tensor *weight, *bias, *running_mean, *running_var;
    double eps, momentum; /* defaults: 1e-5, 0.1 */
    bool frozen;          /* uses the running statistics even in training */
    uint64_t reserved[8];
} reel_batch_norm_options;
reel_tensor *reel_batch_norm(reel_tensor *x, const reel_batch_norm_options *options);

/* Convolution along the one to three axes after the channels; the arrays have an entry for each.
 * The weight is [channels, inputs / groups, kernel...], and that of a transposed convolution
 * [inputs, channels / groups, kernel...]. */
typedef struct {
    int64_t stride[3], padding[3], dilation[3], groups; /* defaults: 1, 0, 1, 1 */
    int64_t output_padding[3]; /* lengthens the result of a transposed one */
    bool same_padding;         /* pads so that the result has the input's size; not if transposed */
    reel_pad_mode padding_mode; /* not if transposed */
    reel_tensor *bias;          /* [channels]; not for a layer, which makes its own */
    /* The rest is for the layers alone. */
    bool no_bias;
    reel_dtype dtype;
    reel_init weight_init, bias_init; /* default: uniform within 1 / sqrt(the size of weight[0]) */
    const char *weight_name;          /* to tie weights */
    uint64_t reserved[8];
} reel_conv_options;
reel_tensor *reel_nn_conv(reel_tensor *x, const char *name, int64_t channels, reel_shape kernel,
                          const reel_conv_options *options);
reel_tensor *reel_nn_conv_transpose(reel_tensor *x, const char *name, int64_t channels,
                                    reel_shape kernel, const reel_conv_options *options);
reel_tensor *reel_conv(reel_tensor *x, reel_tensor *weight, const reel_conv_options *options);
reel_tensor *reel_conv_transpose(reel_tensor *x, reel_tensor *weight,
                                 const reel_conv_options *options);

/* Short for the same in two dimensions. Pairs are {height, width}. */
typedef struct {
    int64_t stride[2], padding[2], dilation[2], groups; /* defaults: 1, 0, 1, 1 */
    /* The rest is for the layer alone. */
    int64_t kernel_width; /* default: the same as its height */
    bool no_bias;
    reel_init weight_init, bias_init; /* default: uniform within 1 / sqrt(one filter's size) */
    const char *weight_name;          /* to tie weights */
    reel_dtype dtype;
    uint64_t reserved[7];
} reel_conv2d_options;
reel_tensor *reel_nn_conv2d(reel_tensor *x, const char *name, int64_t channels, int64_t kernel_size,
                            const reel_conv2d_options *options);
reel_tensor *reel_conv2d(reel_tensor *x, reel_tensor *weight, const reel_conv2d_options *options);

/* Pooling over as many of the last axes as the kernel has, from one to three. The gradient of a
 * maximum goes to the first of equals. */
typedef struct {
    int64_t stride[3], padding[3]; /* defaults: the kernel's size, 0 */
    int64_t dilation[3];           /* of a maximum; default 1 */
    bool ceil_mode;                /* keeps a last window that reaches beyond the padding */
    bool padding_not_counted;      /* by an average, to which padding is otherwise zeros */
    int64_t divisor;               /* of an average; default: the elements counted */
    uint64_t reserved[8];
} reel_pool_options;
reel_tensor *reel_max_pool(reel_tensor *x, reel_shape kernel, const reel_pool_options *options);
reel_tensor *reel_avg_pool(reel_tensor *x, reel_shape kernel, const reel_pool_options *options);
/* With windows that give the last axes these sizes. REEL_SHAPE(1, 1) pools whole images. */
reel_tensor *reel_adaptive_max_pool(reel_tensor *x, reel_shape sizes);
reel_tensor *reel_adaptive_avg_pool(reel_tensor *x, reel_shape sizes);

/* Short for pooling over the last two axes. */
typedef struct {
    int64_t stride[2], padding[2]; /* defaults: the kernel's size, 0 */
    int64_t kernel_width;          /* default: the same as its height */
    uint64_t reserved[8];
} reel_pool2d_options;
reel_tensor *reel_max_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options);
reel_tensor *reel_avg_pool2d(reel_tensor *x, int64_t kernel_size,
                             const reel_pool2d_options *options);

/* Resamples the last one to three axes to these sizes. With REEL_SCALAR for the sizes, each axis
 * after the channels gets floor(its size * its scale). */
typedef enum {
    REEL_NEAREST,       /* as PyTorch's, which leans towards the first element */
    REEL_NEAREST_EXACT, /* by the centres of the pixels */
    REEL_LINEAR,        /* along each axis, so also bilinear and trilinear */
    REEL_CUBIC,
} reel_interpolation;
typedef struct {
    reel_interpolation mode;
    bool align_corners, antialias; /* for the linear and cubic modes */
    double scale[3];               /* default: the ratio of the sizes */
    uint64_t reserved[8];
} reel_interpolate_options;
reel_tensor *reel_interpolate(reel_tensor *x, reel_shape sizes,
                              const reel_interpolate_options *options);

/* Recurrent layers over [time, batch, features], as torch.nn.LSTM and GRU. For a cell of your own,
 * use reel_scan. */
typedef struct {
    int64_t layers; /* default 1 */
    bool bidirectional, batch_first;
    double dropout; /* between layers, in training */
    /* The first states, [layers * directions, batch, size]; default: zeros. */
    reel_tensor *hidden, *cell;
    /* [batch] integers, or NULL. As with a packed sequence, the outputs past each one's length are
     * zeros, and its last states are those of its own last step. */
    reel_tensor *lengths;
    /* The rest is for the layers alone. */
    int64_t projection; /* the size that an LSTM's hidden state is projected to; default: none */
    bool no_bias;
    reel_dtype dtype;
    reel_init weight_init; /* of the biases too; default: uniform within 1 / sqrt(features) */
    uint64_t reserved[8];
} reel_recurrent_options;
typedef struct {
    reel_tensor *output;        /* the last layer's hidden states, the directions side by side */
    reel_tensor *hidden, *cell; /* the last states; only an LSTM has the second */
} reel_recurrent;
reel_recurrent reel_nn_lstm(reel_tensor *x, const char *name, int64_t features,
                            const reel_recurrent_options *options);
reel_recurrent reel_nn_gru(reel_tensor *x, const char *name, int64_t features,
                           const reel_recurrent_options *options);

/* The same with tensors of your own, shaped as PyTorch's. */
typedef enum { REEL_LSTM, REEL_GRU, REEL_RNN_TANH, REEL_RNN_RELU } reel_cell_kind;
typedef struct {
    reel_cell_kind kind;
    reel_tensor *weight_ih, *weight_hh;
    reel_tensor *bias_ih, *bias_hh, *weight_hr; /* or NULL */
} reel_cell;
/* `cells` has one for each layer, or two if it is bidirectional. */
reel_recurrent reel_cell_layers(reel_tensor *x, const reel_cell *cells,
                                const reel_recurrent_options *options);
/* One step on [batch, features]. `memory` is an LSTM's cell state, and the others ignore it. */
reel_recurrent reel_cell_step(reel_tensor *x, const reel_cell *cell, reel_tensor *hidden,
                              reel_tensor *memory);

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
    /* As PyTorch's attn_mask, or NULL: bools that say what is visible, or reals that are added to
     * the scores, broadcast to [batch, heads, queries, keys]. The cheap ops that made it are
     * compiled into the kernel, so a mask made of positions and vectors is never stored. */
    reel_tensor *mask;
    uint64_t reserved[7];
} reel_attention_options;
reel_tensor *reel_attention(reel_tensor *q, reel_tensor *k, reel_tensor *v,
                            const reel_attention_options *options);

/* Mixtures of experts. Each token goes to its `top` likeliest experts, by the softmax of logits
 * [..., experts]. */
typedef struct {
    bool unnormalized; /* the weights are the probabilities, not rescaled to add up to 1 */
    uint64_t reserved[7];
} reel_route_options;
typedef struct {
    reel_tensor *experts, *weights; /* [..., top], the likeliest first; i64, and f32 at least */
    reel_tensor *probabilities;     /* [..., experts] */
    reel_tensor *counts;            /* i64 [experts]: the tokens that each one gets */
    /* A scalar to add to the loss, times 0.01 or so: the sum of each expert's share of the choices
     * times its mean probability, times the number of experts. An even router has 1. */
    reel_tensor *balance;
} reel_routing;
reel_routing reel_route(reel_tensor *logits, int64_t top, const reel_route_options *options);
/* For each token of x [..., width], the weighted sum of its experts' SwiGLU networks. None is
 * dropped or padded. `gate_up` is [experts, 2 * hidden, width], with the gate's rows first, and
 * `down` is [experts, width, hidden]. */
reel_tensor *reel_experts(reel_tensor *x, reel_tensor *experts, reel_tensor *weights,
                          reel_tensor *gate_up, reel_tensor *down);
/* Both, with the variables "gate.weight", "experts.gate_up_proj" and "experts.down_proj", as
 * transformers names them. */
typedef struct {
    reel_route_options routing;
    reel_init weight_init; /* default: uniform within 1 / sqrt(inputs) */
    reel_dtype dtype;
    uint64_t reserved[8];
} reel_experts_options;
typedef struct {
    reel_tensor *output;
    reel_routing routing;
} reel_mixture;
reel_mixture reel_nn_experts(reel_tensor *x, const char *name, int64_t experts, int64_t top,
                             int64_t hidden, const reel_experts_options *options);

/* Losses give their mean, as a scalar in f32 at least. A target has its prediction's shape. */
reel_tensor *reel_mse(reel_tensor *prediction, reel_tensor *target);
reel_tensor *reel_l1(reel_tensor *prediction, reel_tensor *target);
reel_tensor *reel_huber(reel_tensor *prediction, reel_tensor *target, double delta);
reel_tensor *reel_binary_cross_entropy(reel_tensor *probability, reel_tensor *target);
reel_tensor *reel_binary_cross_entropy_with_logits(reel_tensor *logits, reel_tensor *target);

/* The mean over the targets that are not ignored, or 0 if all are. Classes lie along the last axis
 * of the logits, and integer targets have the other axes. Real targets of the logits' own shape are
 * the classes' probabilities, and none of those is ignored. */
reel_tensor *reel_cross_entropy(reel_tensor *logits, reel_tensor *targets, int64_t ignore_index);
typedef struct {
    double label_smoothing;
    bool per_target; /* one loss for each target, 0 where it is ignored, instead of the mean */
    reel_tensor *class_weights; /* [classes]; the mean over integer targets is weighted too */
    uint64_t reserved[7];
} reel_cross_entropy_options;
reel_tensor *reel_cross_entropy_with(reel_tensor *logits, reel_tensor *targets,
                                     int64_t ignore_index,
                                     const reel_cross_entropy_options *options);

/* Connectionist temporal classification. `log_probs` is [time, batch, classes], from
 * reel_log_softmax; `targets` is [batch, longest], with anything past each one's length; and the
 * lengths are [batch]. The mean is of each loss over its target's length. */
typedef struct {
    int64_t blank;      /* the class that means no label */
    bool zero_infinity; /* a target that cannot fit in its frames gets 0, and no gradient */
    bool per_sequence;  /* the undivided losses, instead of the mean */
    uint64_t reserved[8];
} reel_ctc_options;
reel_tensor *reel_ctc_loss(reel_tensor *log_probs, reel_tensor *targets, reel_tensor *input_lengths,
                           reel_tensor *target_lengths, const reel_ctc_options *options);

REEL_END_API

#endif
