/* One attention op as the generated GPU kernels see it, and how each of its passes is tiled. */
#pragma once

#include "core/attention.h"
#include "inductor/attention/callback.h"
#include "inductor/launch/provider.h"

enum { CELL = 64 }; /* as in attention.cuh */

enum { OUT = V + 1, DOUT, DQ, DK, DV, TENSOR_COUNT }; /* places in `tensors`, after Q, K and V */

/* The gradient of a captured tensor, and the scratch in which it is summed if the sum must repeat
 * bit for bit. */
typedef struct {
    view result, sums, exponents;
} learned_gradient;

/* The rules' tiles, and others for a tuner to try. */
typedef enum { TILES_USUAL, TILES_OTHER_ROWS, TILES_FEWER_COLUMNS, TILES_COUNT } attention_tiles;

/* A view without a buffer is one that the op does not have, or that nothing reads. */
typedef struct {
    site *at;
    const attention_attributes *is;
    attention_tiles tiles;
    bool backward;
    reel_dtype dtype, real; /* of the operands, and of the scores */
    size batches, heads, key_heads, queries, keys, key_size, value_size;
    view tensors[TENSOR_COUNT];
    view key, logsumexp, correction, statistics, additions, sums, cells, bits;
    const view *captures;
    int capture_count;
    learned_gradient *learned;
    callback score, visible, score_backward;
} attention_problem;

typedef enum {
    PASS_FORWARD,
    PASS_QUERY_GRADIENT,
    PASS_KEY_GRADIENT,
    PASS_BOTH_GRADIENTS,   /* those two side by side */
    PASS_ALL_GRADIENTS,    /* in one visit to each score, by blocks of queries */
    PASS_SUMMED_GRADIENTS, /* the same by blocks of keys, which add up the queries' gradient */
} attention_pass;

static inline bool holds_keys(attention_pass pass)
{
    return pass == PASS_KEY_GRADIENT || pass == PASS_SUMMED_GRADIENTS;
}

/* The constants of the templates' `Job`. */
typedef struct {
    bool hopper, tensor_cores, aligned, lazy_peaks, holds_output, early_start, holds_sums, chained,
        overlaps, measures_scores, looks_ahead;
    int groups, group_rows, columns, stages, slots, in_registers, term_places;
    int key_width, value_width, key_depth, value_depth;
    int parts, slices, key_slice, value_slice;
    int threads, resident; /* blocks on a multiprocessor */
    size_t shared_bytes;
} attention_tiling;

attention_problem attention_problem_at(site *at); /* with no scratch yet */

/* The pass that makes all gradients in one launch, or else PASS_QUERY_GRADIENT, the first of two.
 */
attention_pass attention_backward_pass(const attention_problem *problem);
attention_tiling attention_tile(const attention_problem *problem, attention_pass pass);

/* Each appends launches. */
void attention_launch_pass(const attention_problem *problem, attention_pass pass);
/* `parts` is `problem` with the gradients that the keys' pass has made. */
void attention_launch_sum(const attention_problem *problem, const attention_problem *parts,
                          int count);
void attention_launch_measure(const attention_problem *problem); /* for PASS_SUMMED_GRADIENTS */
void attention_launch_survey(const attention_problem *problem);
void attention_launch_clear(const attention_problem *problem, const learned_gradient *gradient);
void attention_launch_finish(const attention_problem *problem, const learned_gradient *gradient);
void attention_generate(site *at, attention_tiles tiles); /* the whole op */

/* The same for an attention and for its backward, as it must be: cuDNN draws its own dropout. */
bool attention_fits_cudnn(const inductor_options *options, const node *op);
/* False where this version of cuDNN would take the op, but could get it wrong. */
bool cudnn_is_sound_for(const target *on, const node *op);
