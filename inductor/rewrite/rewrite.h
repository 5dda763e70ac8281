/* The passes that prepare a partitioned graph for inductor_compile, in the order in which they run.
 * Those that return a const graph give `old` itself if they find nothing to do. */
#pragma once

#include "inductor/inductor.h"

/* Before the partitioner: forward computes the slope of a costly activation between two products,
 * so that this can be saved in place of the first product. */
const graph *save_slopes(const graph *joint, const inductor_options *options);

/* Backward finds what it needs of a ReLU in its square, or in what dropout leaves of it. */
const graph *read_rectified_results(const graph *joint, const target *on);

/* For those two, by id: whether an opaque op of forward reads the whole value from memory. */
const bool *find_forward_operands(const graph *joint);

/* Then: a wide product, and all that follows from it, runs only on the rows that
 * a later mask keeps. */
const graph *skip_ignored_rows(const graph *joint, const target *on);

/* Then: a head's epilogue stores exponentials in place of the logits, and both gradient products
 * read those, so that a softmax loss has no pass of its own. */
const graph *fuse_head_losses(const graph *joint, const target *on);

/* Convolutions that neither the template nor cuDNN runs well become ordinary matmuls, or
 * pointwise work. */
const graph *expand_convolutions(const graph *old, const target *on);

/* For a CPU, a deep matmul becomes the sum of a few shallower ones. */
const graph *split_deep_products(const graph *old);

/* On a GPU, so does a small one in a scan's body, where a kernel that follows can add them up. */
const graph *split_step_products(const graph *old, const inductor_options *options);

/* [M, 1] @ [1, N] becomes a broadcast multiplication. */
const graph *expand_outer_products(const graph *old);

/* A product of which one half gates the other becomes two, where the target fuses epilogues. */
const graph *split_gated_products(const graph *old, const target *on);

/* a @ b + c @ d becomes one matmul with two terms, where the target has a method for that. */
const graph *join_summed_products(const graph *old, const target *on);

/* Products of 8-bit reals become bf16 ones, where the target has no matrix units for them. */
const graph *widen_scaled_products(const graph *old, const target *on);

/* Backward computes a saved value again where it reads that value's operand anyway, as a ReLU's
 * mask beside the input of the norm before it. */
const graph *recompute_beside_operands(const graph *old);

/* For a GPU: a sum of backward that waits for another only through a term in which it is linear, as
 * a norm's does before squeeze-and-excitation, is split into sums that do not wait. */
const graph *start_sums_early(const graph *old);

/* Pushes permutations past pointwise ops and reductions, so that every kernel can run through its
 * elements in the order in which they lie in memory, and gives convolutions channels-last operands.
 * The result starts with its sources, each once, and has no long chain of views. */
graph *choose_layouts(const graph *old, const inductor_options *options);

/* For a GPU: operands that are read many times get a form that is cheap to read, and a cast moves
 * into the parts of a cat. */
const graph *refit_operands(const graph *old, const inductor_options *options);

/* Those matrix units want operands that are contiguous along k. Any other that the product cannot
 * turn by itself gets a copy that is stored by columns. So does a transposed 8-bit result. */
const graph *transpose_scaled_operands(const graph *old, const inductor_options *options);

/* x + a @ b becomes a matmul that adds to x where it lies. */
graph *fold_addends(const graph *old);

/* Leaves two forms of reduction, neither of 16 bits:
 *     [A, K, B] to [A, 1, B], a row reduction: its A * B rows have K elements, B apart;
 *     [S, R, C] to [S, P, C], a partial reduction: the rows of each of S segments are dealt out to
 *     P blocks in a fixed way. Only a GPU has more than one segment.
 * One that is too long for a block is done in two such steps. On a GPU, a tensor's largest
 * magnitude is an OP_PEAK instead: any kernel can raise it atomically, since the order does not
 * matter. */
graph *shape_reductions(const graph *old, const target *on);

/* For that pass, by the id of a sum: the op whose result leads to its operand by pointwise work
 * alone, and after which nothing else is missing; or NULL. */
const node **find_summed_ops(const graph *old);

/* Likewise: the product, if any, of which that operand is a term's left one. */
typedef struct {
    const node *product;
    int term;
} operand_place;
const operand_place *find_summed_operands(const graph *old);

/* Whether the op's epilogue can run the row reduction [A, band, columns] to [A, 1, columns]; and
 * the tallest such band that divides `length`, or 0. */
bool can_sum_bands(const target *on, const node *op, size band, size columns);
int64_t band_for(const target *on, const node *op, size length, size columns);

/* The same for [A, run, 1] to [A, 1, 1], which adds up neighbouring columns. */
enum { SUMMED_RUN = 64 };
bool can_sum_runs(const target *on, const node *op, size run, size step);

/* The P of the partial reduction [1, R, columns] to [1, P, columns] that it can run instead, or 0.
 */
int64_t summing_blocks(const target *on, const node *op, size columns);

/* Whether the product can run such a reduction of bands on that operand. */
bool can_sum_operand(const target *on, operand_place place, size band, size columns);

/* Takes each scan's body through `passes`, which are those above, and gives its steps a dim. */
typedef const graph *body_passes(const graph *body, const inductor_options *options);
const graph *shape_scan_bodies(const graph *old, body_passes *passes,
                               const inductor_options *options);

static inline bool is_partial_reduction(const node *op)
{
    return node_attributes(op) == ATTRIBUTES_AXES && op->is.partial;
}

/* After choose_layouts, a cast that changes nothing is a copy: a value with storage of its own. */
node *copy_of(node *x);

static inline bool is_copy(const node *op)
{
    return op->op == OP_CAST && op->dtype == op->in[0]->dtype;
}
