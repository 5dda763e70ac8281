/* A matmul as the GPU's templates see it, and the ways to run one. */
#ifndef REEL_INDUCTOR_MATMUL_PROBLEM_H
#define REEL_INDUCTOR_MATMUL_PROBLEM_H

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
    const matmul_patches *patches; /* if it is gathered from `stacked`, which then holds images */
} matmul_matrix;

typedef struct {
    int count; /* of products like this one that share the launch */
    size batches, m, n, k;
    matmul_matrix a, b, result;
    bool rounds; /* the result has the operands' 16 bits, and no addend */
    bool fused;  /* there is an epilogue */
    int epilogue_ops;
    int epilogue_reads, epilogue_writes; /* of tensors as large as the product */
} matmul_problem;

matmul_problem matmul_describe(const site *at);

/* The same for a site whose op amounts to the product of these matrices. */
matmul_problem matmul_describe_views(const site *at, const view *a, const view *b,
                                     const view *product);

static inline bool matmul_gathers(const matmul_problem *problem)
{
    return problem->a.patches || problem->b.patches;
}

typedef struct {
    enum { METHOD_VENDOR, METHOD_HOPPER, METHOD_MMA, METHOD_PLAIN } kind;
    int tile_m, tile_n, tile_k, stages, splits;
    int consumers, teams, helpers, cluster; /* see matmul_hopper.cuh */
    int warps_m, warps_n, warps_k;          /* see matmul_mma.cuh */
    int algorithm;                          /* of the vendor library */
    double microseconds;                    /* as the rules expect */
} matmul_method;

enum { MOST_METHODS = 12 };

/* Fills in the methods worth timing, with the rules' choice first. Returns their number, and the
 * place of the plainest in `reference`; but only METHOD_HOPPER can gather. */
int matmul_methods(const matmul_problem *problem, const target *on, matmul_method *methods,
                   int *reference);

const char *matmul_method_name(arena *memory, const matmul_method *by);

/* Whether the matrix units of this GPU take operands of this dtype. */
bool matmul_units_take(const target *on, reel_dtype dtype);

size_t matmul_shared_bytes(const matmul_problem *problem, const matmul_method *by);
size matmul_tiles(const matmul_problem *problem,
                  const matmul_method *by); /* of all products, batches and splits */

/* Appends the launches of a template, epilogue included. */
void matmul_launch_template(site *at, const matmul_problem *problem, const matmul_method *by);

#endif
