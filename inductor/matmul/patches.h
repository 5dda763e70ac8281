/* How the Hopper template loads an operand that is made of patches. */
#pragma once

#include "inductor/matmul/method.h"

void configure_patches(const matmul_problem *problem, const matmul_way *way, text *out);

const char *print_channel_groups(arena *memory, channel_groups groups);

/* The type that takes the product's sums, given the generated `$_epilogue`. */
const char *epilogue_for_patches(const matmul_problem *problem, arena *memory);

/* Whether a tile of this shape can read them. True if there are no patches. */
bool tile_suits_patches(const matmul_problem *problem, const matmul_way *way);

/* Whether a tile keeps only a part of its channels, and leaves the others to the next. */
bool tiles_overlap(const matmul_problem *problem);

/* Makes their walk go down the columns, if enough taps would then share their loads. They are b if
 * they are for the weight's gradient. */
bool turn_patches(matmul_patches *patches, bool to_weight);

/* The name of the template's variety, or NULL for the plain one. */
const char *variety_for_patches(const matmul_problem *problem, const matmul_way *way);

/* Whether some tiles take fewer steps along k than others. False if there are no patches. */
bool patches_vary_in_depth(const matmul_problem *problem, const matmul_way *way);

/* The pixels of a stage if it runs on matmul_sliding.cuh, or on matmul_overlapping.cuh; otherwise
 * 0. They come from a walk over padded lines. */
int sliding_pixels(const matmul_problem *problem, const matmul_way *way);
int overlapping_pixels(const matmul_problem *problem, const matmul_way *way);

/* An operand as its tensor map describes it, with how far a box reaches along m or n. */
typedef struct {
    matmul_matrix matrix;
    int span;
} operand_load;

void fit_loads_to_patches(const matmul_problem *problem, const matmul_way *way, operand_load *a,
                          operand_load *b, arena *memory);

int stage_rows(const matmul_problem *problem, const matmul_way *way); /* of both operands */
