/* A matmul as its methods see it. */
#pragma once

#include "inductor/launch/provider.h"

/* See matmul_channel_groups.cuh. */
typedef struct {
    int count, made, read;
    int step, range; /* the channels that a tile makes, and the most that one needs to read */
} channel_groups;

/* See matmul_patches.cuh. Each array has an entry for each spatial axis. */
typedef struct {
    pixel_walk walk;
    int places[MOST_WALK_AXES], taps[MOST_WALK_AXES], dilation[MOST_WALK_AXES];
    int axes, channels; /* of a pixel, that a tile reads */
    channel_groups groups;
    /* For matmul_combs.cuh, if there is more than one comb: the convolution's strides and
     * paddings, and the sizes of the image that it makes. */
    int comb_count, combs[MOST_WALK_AXES], padding[MOST_WALK_AXES], extents[MOST_WALK_AXES];
    bool by_columns; /* the last two axes have changed places, here and in the images' view */
    double bytes;    /* of the images */
} matmul_patches;

typedef struct {
    const view *whole;
    bool transposed; /* an operand that is contiguous along m or n; a result, along m */
    size stride;     /* between its rows in memory */
    bool aligned;    /* every such row starts at a multiple of 16 bytes */
    bool whole_rows; /* and ends at one */
    bool mappable;   /* `stacked` describes it to TMA, as [batches or 1, rows, contiguous axis] */
    view stacked;
    int period; /* the batches of `stacked`, if the product goes through them repeatedly */
    const matmul_patches
        *patches;      /* if it is made of those of `stacked`, which then holds images */
    const view *picks; /* if they say which rows of `whole`, as it lies in memory, it is made of */
    int filled_rows, filled_columns; /* of each box as it lies in memory, or 0 for all */
} matmul_matrix;

/* A further product that is added to the first. Its k is a constant. */
typedef struct {
    matmul_matrix a, b;
    int64_t k;
} matmul_term;

/* The groups that divide m, each with a batch of b; or k, each with a batch of the result. */
typedef struct {
    const view *ends; /* NULL for an ordinary product */
    bool along_k;
} matmul_groups;

typedef struct {
    int count;       /* of products like this one that share the launch */
    int later_count; /* of terms after the first */
    size batches, m, n, k;
    matmul_matrix a, b, result;
    const matmul_term *later;
    matmul_groups groups;
    const view *scales; /* the two of a product of 8-bit reals, or NULL */
    int promoted_terms; /* after so many, its sums are promoted; or 0. See matmul_scaled.cuh */
    bool swapped;       /* m, n, a and b are those of the result's transpose */
    bool rounds;        /* the result has 16 bits, and no addend */
    bool symmetric;
    bool fused;             /* there is an epilogue */
    bool shares_processors; /* with collectives */
    bool spares_memory;     /* it takes no scratch that only buys speed */
    int epilogue_ops;       /* instructions for each element */
    int totals;             /* sums over bands of rows, in the epilogue */
    int band;               /* how many rows; with 1, the sums are over runs of columns */
    bool partial_totals;    /* they are a partial reduction, with a block for each band */
    unsigned summed_terms;  /* a bit for each term whose a lies by rows, and is summed in bands */
    int epilogue_reads, epilogue_writes; /* of tensors as large as the product */
    int riders, reach;                   /* their number, and the longest reach of any */
    int carriers;                        /* the products that have them, which come first */
    column_window kept;                  /* what is stored, and goes through the epilogue */
} matmul_problem;

matmul_problem matmul_describe(const site *at);

/* The same for a site whose op amounts to the product of these matrices. */
matmul_problem matmul_describe_views(const site *at, const view *a, const view *b,
                                     const view *product);

/* One of its matrices, in a given orientation. `inner` is the axis along which it is contiguous. */
matmul_matrix matmul_describe_matrix(const view *whole, int inner, bool transposed);

bool matmul_is_mappable(const view *operand);

/* The k of all terms together, or a group's mean share of it, at the bounds of the dims. */
double matmul_depth(const matmul_problem *problem);

/* The tiles down one batch of the result. Ragged rows may need one more for each group. */
size matmul_row_tiles(const matmul_problem *problem, int64_t tile_m);

double matmul_flops(const matmul_problem *problem); /* of one product, at the bounds of the dims */

static inline bool matmul_has_patches(const matmul_problem *problem)
{
    return problem->a.patches || problem->b.patches;
}

/* Whether this operand is made of the patches of a grouped convolution. */
static inline bool matmul_has_channel_groups(const matmul_matrix *operand)
{
    return operand->patches && operand->patches->groups.count > 1;
}

/* How far the tiles lie apart along the other operand's m or n, if they are `tile` long. */
static inline int matmul_tile_step(const matmul_matrix *operand, int tile)
{
    return matmul_has_channel_groups(operand) ? operand->patches->groups.step : tile;
}

/* Whether it is a weight's gradient with more columns than the weight has. */
static inline bool matmul_is_narrowed(const matmul_problem *problem)
{
    return problem->b.patches && problem->b.patches->channels != problem->b.patches->groups.read;
}

static inline bool matmul_has_combs(const matmul_problem *problem)
{
    return problem->a.patches && problem->a.patches->comb_count > 1;
}

/* The library's fast kernels need that. It cannot know of the padding that aligns a row. */
static inline bool matmul_has_whole_rows(const matmul_problem *problem)
{
    return problem->a.whole_rows && problem->b.whole_rows && problem->result.whole_rows;
}

/* Whether what follows each row of the result is padding, and not another part of a cat. */
static inline bool matmul_ends_in_padding(const matmul_problem *problem)
{
    const buffer *in = problem->result.whole->buffer;
    return in && !size_is(in->pitch, 0) &&
           size_equal(in->shape.sizes[in->shape.rank - 1], problem->n);
}

static inline bool matmul_has_device_dims(const matmul_problem *problem)
{
    return size_is_on_device(problem->m) || size_is_on_device(problem->k);
}

static inline bool matmul_has_ragged_rows(const matmul_problem *problem)
{
    return problem->groups.ends && !problem->groups.along_k;
}

/* Whether the kernel has to transpose 8-bit reals; see matmul_scaled.cuh. */
static inline bool matmul_turns_bytes(const matmul_problem *problem)
{
    return problem->scales && problem->a.transposed;
}

static inline bool matmul_gathers(const matmul_problem *problem)
{
    return problem->a.picks || problem->b.picks;
}

static inline size matmul_group_count(const matmul_problem *problem)
{
    return problem->groups.ends->shape.sizes[0];
}
