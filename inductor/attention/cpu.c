/* Flash attention on the CPU, forward and backward: instances of the templates attention_cpu*.h.
 *
 * Forward, a block takes some of one head's queries. Backward, it takes all the queries that read
 * one head of keys, so that every sum has one writer and a fixed order. */
#include "core/attention.h"
#include "core/integers.h"
#include "inductor/launch/slot.h"
#include "inductor/launch/writer.h"

enum { QUERY_TILE = 32, SHORT_LENGTH = 128, KEY_TILE = 64, PADDING = 16, FEW_QUERIES = 4 };
enum { BLOCK_QUERIES = 2 * QUERY_TILE };
/* Gradients of captures are summed in a few private copies, whatever the number of threads. */
enum { MOST_COPIES = 16, COPIED_ELEMENTS = 1 << 22 };

static int64_t padded(size count, int64_t multiple)
{
    return round_up(larger(size_most(count), 1), multiple);
}

/* A causal mask wastes half a tile of every row, which counts in a short sequence. */
static int query_tile(const site *at)
{
    bool halves = at->op->is.attention->causal && at->options->target.vector_bytes <= 32 &&
                  size_most(at->inputs[K].shape.sizes[LENGTH]) <= SHORT_LENGTH;
    return halves ? QUERY_TILE / 2 : QUERY_TILE;
}

/* a->NAME and its four NAME_STRIDE_axis; NAME_WANTED is 0 for an unread result. */
static void pass_heads(writer *self, const char *name, const view *heads, bool writes)
{
    arena *memory = self->at->memory;
    define_number(&self->head, arena_printf(memory, "%s_WANTED", name), heads->buffer != NULL);
    if (!heads->buffer)
        return;
    for (int axis = BATCH; axis <= FEATURE; axis++)
        define_size(self, arena_printf(memory, "%s_STRIDE_%d", name, axis), heads->strides[axis]);
    pass_pointer(self, name, heads, writes);
}

static const node *first_check(const graph *body)
{
    for (int i = 0; body && i < body->nodes.count; i++)
        if (body->nodes.items[i]->op == OP_CHECK)
            return body->nodes.items[i];
    return NULL;
}

/* Opens the function `name` and computes `body` in it. The caller returns one of the results. */
static const char **begin_callback(writer *self, text *out, const char *type, const char *name,
                                   const graph *body)
{
    static const char *const scalars[] = {"score", "batch", "head", "query", "key", "gradient"};
    site *at = self->at;
    int capture_count = at->op->in_count - first_capture(at->op);
    const char **captures = NEW_ARRAY(at->memory, const char *, capture_count);
    for (int i = 0; i < capture_count; i++)
        captures[i] = arena_printf(at->memory, "a->capture_%d", i);
    const char *fault = NULL;
    if (first_check(body)) {
        view record = site_fault_record(at, first_check(body));
        pass_pointer(self, arena_printf(at->memory, "%s_fault", name), &record, true);
        fault = arena_printf(at->memory, "(i64 *)a->%s_fault", name);
    }
    text_line(out,
              "INLINE %s %s(const arguments *a, real score, real gradient, i64 batch, i64 head, "
              "i64 query, i64 key, i64 copy) {",
              type, name);
    return slot_emit(body, scalars, captures, fault, out);
}

static writer begin_attention(site *at)
{
    const attention_attributes *is = at->op->is.attention;
    const view *in = at->inputs;
    writer made = writer_begin(at, NULL);
    define_type(&made, "element", in[Q].dtype);
    text_line(&made.head, "typedef element_value real;");
    text_line(&made.head, "#define SCALE ((real)%a)", is->scale);
    text_line(&made.head, "#define DROPOUT %a", is->dropout);
    define_number(&made.head, "DROPS", is->dropout > 0);
    define_number(&made.head, "CAUSAL", is->causal);
    define_number(&made.head, "HAS_SCORE", is->score != NULL);
    define_number(&made.head, "HAS_VISIBLE", is->visible != NULL);
    define_number(&made.head, "VECTOR_BYTES", at->options->target.vector_bytes);
    define_number(&made.head, "REAL_BYTES", in[Q].dtype == REEL_F64 ? 8 : 4);
    define_number(&made.head, "QUERY_TILE", query_tile(at));
    define_number(&made.head, "KEY_TILE", KEY_TILE);
    define_number(&made.head, "KEY_PITCH", padded(in[K].shape.sizes[FEATURE], PADDING));
    define_number(&made.head, "VALUE_PITCH", padded(in[V].shape.sizes[FEATURE], PADDING));
    define_number(&made.head, "LOOKAHEAD_BYTES", LOOKAHEAD_BYTES);
    define_size(&made, "BATCHES", in[Q].shape.sizes[BATCH]);
    define_size(&made, "HEADS", in[Q].shape.sizes[HEAD]);
    define_size(&made, "KEY_HEADS", in[K].shape.sizes[HEAD]);
    define_size(&made, "QUERIES", in[Q].shape.sizes[LENGTH]);
    define_size(&made, "KEYS", in[K].shape.sizes[LENGTH]);
    define_size(&made, "KEY_SIZE", in[K].shape.sizes[FEATURE]);
    define_size(&made, "VALUE_SIZE", in[V].shape.sizes[FEATURE]);
    pass_heads(&made, "q", &in[Q], false);
    pass_heads(&made, "k", &in[K], false);
    pass_heads(&made, "v", &in[V], false);
    if (is->dropout > 0) {
        pass_pointer(&made, "random_key", &in[RANDOM_KEY], false);
        pass_size(&made, "stream", size_of((int64_t)is->stream)); /* so layers share the kernel */
    }
    for (int i = first_capture(at->op); i < at->op->in_count; i++)
        pass_pointer(&made, arena_printf(at->memory, "capture_%d", i - first_capture(at->op)),
                     &in[i], false);

    text *out = &made.functions;
    if (is->score)
        slot_close(out, begin_callback(&made, out, "real", "modify_score", is->score)[0]);
    if (is->visible)
        slot_close(out, begin_callback(&made, out, "i32", "is_visible", is->visible)[0]);
    return made;
}

static size_t scratch_bytes(const site *at, int64_t rows)
{
    int64_t pitches = padded(at->inputs[K].shape.sizes[FEATURE], PADDING) +
                      padded(at->inputs[V].shape.sizes[FEATURE], PADDING);
    return LOOKAHEAD_BYTES + (size_t)(rows * pitches) * (at->inputs[Q].dtype == REEL_F64 ? 8 : 4);
}

/* Of all the products of one kind: scores, say, or their weighted values. */
static double product_flops(const site *at, int operand)
{
    return (at->op->is.attention->causal ? 1 : 2) *
           (double)size_most(shape_product(&at->inputs[Q].shape, BATCH, FEATURE)) *
           (double)size_most(shape_product(&at->inputs[operand].shape, LENGTH, FEATURE + 1));
}

static void lower_forward(site *at)
{
    const shape *queries = &at->inputs[Q].shape;
    writer forward = begin_attention(at);
    pass_heads(&forward, "output", &at->results[0], true);
    pass_heads(&forward, "log_sum_exp", &at->results[1], true);
    pass_heads(&forward, "correction", &at->results[2], true);
    /* Backward must find the very same scores, and it computes them by tiles. */
    bool decodes = size_most(queries->sizes[LENGTH]) <= FEW_QUERIES && at->results[0].buffer &&
                   !at->results[1].buffer && !at->results[2].buffer;
    size tiles = size_ceil_div(queries->sizes[LENGTH], size_of(decodes ? 1 : BLOCK_QUERIES));
    define_number(&forward.head, "BLOCK_QUERIES", BLOCK_QUERIES);
    kernel code = {.name = "attention",
                   .shared_bytes = scratch_bytes(at, 2 * QUERY_TILE + KEY_TILE)};
    if (decodes)
        code.shared_bytes = (size_t)size_most(at->inputs[K].shape.sizes[LENGTH]) * sizeof(double);
    writer_launch_template(&forward, decodes ? "attention_cpu_decode.h" : "attention_cpu_forward.h",
                           code, size_mul(shape_product(queries, BATCH, LENGTH), tiles))
        ->flops = product_flops(at, K) + product_flops(at, V);
}

static void sum_copies(site *at, const view *copies, const view *sums)
{
    enum { EACH = 4096 };
    writer sum = writer_begin(at, NULL);
    define_size(&sum, "COPIES", copies->shape.sizes[0]);
    define_size(&sum, "COUNT", copies->shape.sizes[1]);
    define_number(&sum.head, "EACH", EACH);
    pass_pointer(&sum, "copies", copies, false);
    pass_pointer(&sum, "sums", sums, true);
    writer_launch_template(&sum, "sum_copies.h", (kernel){.name = "sum_copies"},
                           size_ceil_div(copies->shape.sizes[1], size_of(EACH)));
}

static int64_t count_copies(const site *at)
{
    int64_t copies = 0;
    for (int i = 0; i < at->op->is.attention->learned_count; i++) {
        const view *gradient = &at->results[3 + i];
        if (!gradient->buffer)
            continue;
        int64_t fit = COPIED_ELEMENTS / (size_most(shape_elements(&gradient->shape)) + 1) + 1;
        copies = smaller(copies ? copies : MOST_COPIES, fit);
    }
    return copies;
}

/* Writes score_gradient, which also adds to the captures' gradients, and clear_copy. */
static void differentiate_score(writer *self, int64_t copy_count, view *copies)
{
    site *at = self->at;
    const attention_attributes *is = at->op->is.attention;
    text *out = &self->functions, clearing = {.memory = at->memory};
    const char **results = begin_callback(self, out, "real", "score_gradient", is->score_backward);
    for (int i = 0; i < is->learned_count; i++) {
        const view *gradient = &at->results[3 + i];
        if (!gradient->buffer)
            continue;
        size count = shape_elements(&gradient->shape);
        copies[i] = site_scratch(at, gradient->dtype, &(shape){2, {size_of(copy_count), count}});
        pass_pointer(self, arena_printf(at->memory, "copies_%d", i), &copies[i], true);
        define_size(self, arena_printf(at->memory, "COUNT_%d", i), count);
        text_line(out, "a->copies_%d[copy * COUNT_%d + (%s)] += %s;", i, i, results[1 + 2 * i],
                  results[2 + 2 * i]);
        text_printf(&clearing, "    for (i64 i = 0; i < COUNT_%d; i++)\n", i);
        text_printf(&clearing, "        a->copies_%d[copy * COUNT_%d + i] = 0;\n", i, i);
    }
    slot_close(out, results[0]);
    text_printf(out, "INLINE void clear_copy(const arguments *a, i64 copy) {\n%s}\n",
                text_string(&clearing));
}

static void lower_backward(site *at)
{
    const attention_attributes *is = at->op->is.attention;
    const shape *keys = &at->inputs[K].shape;
    writer backward = begin_attention(at);
    pass_heads(&backward, "output", &at->inputs[OUTPUT], false);
    pass_heads(&backward, "log_sum_exp", &at->inputs[LOG_SUM_EXP], false);
    pass_heads(&backward, "correction",
               needs_correction(at->op) ? &at->inputs[CORRECTION] : &(view){0}, false);
    pass_heads(&backward, "upstream", &at->inputs[OUTPUT_GRADIENT], false);
    pass_heads(&backward, "dq", &at->results[Q], true);
    pass_heads(&backward, "dk", &at->results[K], true);
    pass_heads(&backward, "dv", &at->results[V], true);
    int64_t copy_count = count_copies(at);
    view *copies = NEW_ARRAY(at->memory, view, is->learned_count);
    define_number(&backward.head, "HAS_SCORE_GRADIENT", is->score_backward != NULL);
    if (is->score_backward)
        differentiate_score(&backward, copy_count, copies);

    size heads = shape_product(keys, BATCH, LENGTH);
    size blocks = copy_count ? size_of(copy_count) : heads;
    int64_t key_rows = padded(keys->sizes[LENGTH], KEY_TILE);
    define_size(&backward, "BLOCKS", blocks);
    define_number(&backward.head, "KEY_ROWS", key_rows);
    define_number(&backward.head, "LEARNS", copy_count > 0);
    kernel code = {.name = "attention_backward",
                   .shared_bytes = scratch_bytes(at, 3 * QUERY_TILE + KEY_TILE + key_rows)};
    writer_launch_template(&backward, "attention_cpu_backward.h", code, blocks)->flops =
        3 * product_flops(at, K) + 2 * product_flops(at, V);
    for (int i = 0; i < is->learned_count; i++)
        if (copies[i].buffer)
            sum_copies(at, &copies[i], &at->results[3 + i]);
}

static void lower_attention(site *at)
{
    if (at->op->op == OP_ATTENTION)
        lower_forward(at);
    else
        lower_backward(at);
}

static bool reads_layout(const inductor_options *options, const node *op, int input,
                         const view *layout)
{
    (void)options;
    return input < first_capture(op) || view_is_dense(layout);
}

static bool writes_layout(const inductor_options *options, const node *op, int result,
                          const view *layout)
{
    (void)options, (void)op;
    return result <= V || view_is_dense(layout);
}

const provider provider_attention_cpu = {
    .reads = reads_layout, .writes = writes_layout, .lower = lower_attention};
