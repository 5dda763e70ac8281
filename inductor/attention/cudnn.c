/* What cuDNN's fused attention can take, and the launches that call it. */
#include "inductor/attention/problem.h"
#include "inductor/launch/writer.h"

enum { MOST_OPERANDS = 10, SEED_WORDS = 4, MOST_GRID_ROWS = 65535, KEY_TILE = 128 };

/* cuDNN has no backward for one query or one key, so the lengths must be known. */
static bool lengths_fit(const shape *q, const shape *k)
{
    return size_least(q->sizes[LENGTH]) > 1 && size_least(k->sizes[LENGTH]) > 1 &&
           size_most(q->sizes[BATCH]) <= MOST_GRID_ROWS &&
           size_most(q->sizes[HEAD]) <= MOST_GRID_ROWS &&
           size_most(shape_elements(q)) <= INT32_MAX / 4 &&
           size_most(shape_elements(k)) <= INT32_MAX / 4;
}

bool attention_fits_cudnn(const inductor_options *options, const node *op)
{
    const target *on = &options->target;
    const attention_attributes *is = op->is.attention;
    size width = op->in[Q]->shape->sizes[FEATURE];
    if (!on->cuda || !on->has_cudnn || on->sm < 80 || !dtype_is_half(op->in[Q]->dtype))
        return false;
    if (is->score || is->visible || is->draws_each || is->dropout >= 1 || !(is->scale > 0) ||
        (options->deterministic && on->sm >= 100))
        return false;
    return size_is_constant(width) && size_equal(width, op->in[V]->shape->sizes[FEATURE]) &&
           width.constant > 0 && width.constant % 8 == 0 && width.constant <= 128 &&
           lengths_fit(op->in[Q]->shape, op->in[K]->shape);
}

/* The two draw different dropout masks, so with dropout forward must go where backward goes. */
bool cudnn_is_sound_for(const target *on, const node *op)
{
    return on->cudnn_masks_last_keys ||
           size_divides(size_of(KEY_TILE), op->in[K]->shape->sizes[LENGTH], NULL) ||
           (op->op == OP_ATTENTION && op->is.attention->dropout == 0);
}

static bool has_aligned_rows(const view *layout)
{
    for (int axis = BATCH; axis < FEATURE; axis++) {
        if (!size_is(layout->shape.sizes[axis], 1) &&
            !size_at_most(layout->shape.sizes[FEATURE], layout->strides[axis]))
            return false;
    }
    return view_is_aligned(layout, FEATURE, ROW_ALIGNMENT);
}

static bool is_dense_and_aligned(const view *layout)
{
    return view_is_dense(layout) && size_divides(size_of(4), layout->offset, NULL);
}

static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    (void)options, (void)op;
    return input == RANDOM_KEY || input == CORRECTION ||
           (input == LOG_SUM_EXP ? is_dense_and_aligned(layout) : has_aligned_rows(layout));
}

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    (void)options;
    return op->op == OP_ATTENTION && result == 1 ? is_dense_and_aligned(layout)
                                                 : has_aligned_rows(layout);
}

static view seed_of(site *at)
{
    if (!(at->op->is.attention->dropout > 0))
        return at->inputs[Q]; /* unread, and no new dependency */
    view seed = site_scratch(at, REEL_I64, &(shape){1, {size_of(SEED_WORDS)}});
    writer code = writer_begin(at, NULL);
    pass_pointer(&code, "seed", &seed, true);
    pass_pointer(&code, "key", &at->inputs[RANDOM_KEY], false);
    pass_size(&code, "stream", size_of((int64_t)at->op->is.attention->stream));
    writer_launch_template(&code, "attention_seed.cuh",
                           (kernel){.name = "attention_seed", .threads = SEED_WORDS}, size_of(1));
    return seed;
}

static void lower_attention(site *at)
{
    const view *in = at->inputs;
    bool forward = at->op->op == OP_ATTENTION;
    view operands[MOST_OPERANDS] = {in[Q], in[K], in[V], seed_of(at)};
    int inputs = forward ? OUTPUT : OUTPUT_GRADIENT + 1, results = forward ? 2 : 3;
    for (int i = OUTPUT; i < inputs; i++)
        operands[i] = in[i];
    for (int i = 0; i < results; i++) /* cuDNN writes them all, read or not */
        operands[inputs + i] = site_result(at, i);
    launch *call = site_call(at, operands, inputs + results, results);
    call->flops = (forward ? 4 : 10) * (double)size_most(shape_elements(&in[Q].shape)) *
                  (double)size_most(in[K].shape.sizes[LENGTH]) /
                  (at->op->is.attention->causal ? 2 : 1);
    call->bytes -= view_bytes(&operands[RANDOM_KEY]); /* which may only be a stand-in */
}

const provider provider_attention_cudnn = {
    .reads = reads_layout, .writes = writes_layout, .lower = lower_attention};
