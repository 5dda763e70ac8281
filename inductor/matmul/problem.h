/* A matmul as its methods see it. */
#pragma once

#include "inductor/launch/provider.h"

/* See matmul_patches.cuh. Pairs are for height and width. */
typedef struct {
    pixel_walk walk;
    int places[2], taps[2], dilation[2], channels;
} matmul_patches;

typedef struct {
    const view *whole;
    bool transposed; /* an operand that is contiguous along m or n; a result, along m */
    size stride;     /* between its rows in memory */
    bool aligned;    /* every such row starts at a multiple of 16 bytes */
    bool mappable;   /* `stacked` describes it to TMA, as [batches or 1, rows, contiguous axis] */
    view stacked;
    const matmul_patches
        *patches; /* if it is made of those of `stacked`, which then holds images */
} matmul_matrix;

/* A further product that is added to the first. Its k is a constant. */
typedef struct {
    matmul_matrix a, b;
    int64_t k;
} matmul_term;

typedef struct {
    int count; /* of products like this one that share the launch */
    size batches, m, n, k;
    matmul_matrix a, b, result;
    const matmul_term *later;
    int later_count;
    bool rounds; /* the result has the operands' 16 bits, and no addend */
    bool fused;  /* there is an epilogue */
    int epilogue_ops;
    int epilogue_reads, epilogue_writes; /* of tensors as large as the product */
} matmul_problem;

matmul_problem matmul_describe(const site *at);

/* The same for a site whose op amounts to the product of these matrices. */
matmul_problem matmul_describe_views(const site *at, const view *a, const view *b,
                                     const view *product);

bool matmul_is_mappable(const view *operand);

/* The k of all terms together, at the bounds of the dims. */
double matmul_depth(const matmul_problem *problem);

double matmul_flops(const matmul_problem *problem); /* of one product, at the bounds of the dims */

static inline bool matmul_has_patches(const matmul_problem *problem)
{
    return problem->a.patches || problem->b.patches;
}
