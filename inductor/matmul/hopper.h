/* What follows from a way on matmul_hopper.cuh, for both choosing it and launching it. */
#pragma once

#include "inductor/matmul/patches.h"
#include "inductor/matmul/template.h"

enum { BOX = 64, STRIP = 16, SWIZZLE = 128, WARPGROUP = 128 };

typedef enum {
    CONSUMERS_ALONE,
    CONSUMERS_HOLDING,
    TWO_TEAMS,
    ONE_HELPER,
    TWO_HELPERS
} crew; /* a way's setting */

typedef struct {
    int consumers, teams, helpers;
} roles;

static inline roles roles_of(const matmul_way *way)
{
    bool one_consumer = way->setting == TWO_TEAMS || way->setting == TWO_HELPERS;
    return (roles){one_consumer ? 1 : way->tile_m / BOX, way->setting == TWO_TEAMS ? 2 : 1,
                   way->setting == TWO_HELPERS ? 2 : way->setting == ONE_HELPER};
}

/* The product is rounded to 16 bits on its way through shared memory. */
static inline bool is_staged(const matmul_problem *problem, const matmul_way *way)
{
    return problem->rounds && way->splits == 1;
}

/* Two words for each group, and for the end of the last; see matmul_ragged.cuh. */
static inline size_t table_bytes(const matmul_problem *problem)
{
    return problem->groups.ends ? 8 * (size_t)(size_most(matmul_group_count(problem)) + 1) : 0;
}

/* How many elements of an operand fill a row of a box. */
static inline int box_depth(const view *operand)
{
    return SWIZZLE / (int)dtype_bytes(operand->dtype);
}

/* How far an operand's boxes reach along m or n. TMA is slow to fill in what lies past the edge. */
static inline int span_of(const matmul_problem *problem, size extent)
{
    const bool may_narrow =
        !problem->scales && !problem->groups.ends && !matmul_has_patches(problem);
    int span = BOX;
    while (may_narrow && span > STRIP && size_most(extent) <= span / 2)
        span /= 2;
    return span;
}

/* TMA stores whole pieces of 16 bytes, so it runs over the end of a row that stops inside one. */
static inline bool tma_may_store(const matmul_problem *problem)
{
    if (!problem->result.mappable || problem->result.transposed || matmul_has_ragged_rows(problem))
        return false;
    return size_divides(size_of(8), problem->n, NULL) || matmul_ends_in_padding(problem);
}

/* Whether it runs on matmul_head_start.cuh. */
static inline bool has_head_start(const matmul_problem *problem, const matmul_way *way,
                                  const target *on)
{
    const buffer *b = problem->b.whole->buffer;
    return b && b->settled && problem->count == 1 && way->cluster == 1 && !problem->groups.ends &&
           !matmul_has_patches(problem) && size_most(tile_count(problem, way)) <= on->processors;
}

/* Whether the epilogue should ask L2 for its operands a tile ahead. */
bool hopper_prefetches(const matmul_problem *problem, const matmul_way *way);

/* Its boxes reach `span` along m or n. */
void hopper_pass_map(writer *code, const matmul_matrix *matrix, int span, bool writes);

void hopper_launch(site *at, const matmul_problem *problem, const matmul_way *way);
