/* Splits the depth of a matmul whose result is small beside its operands, as a weight's gradient
 * is.
 *
 * A CPU's threads then read only the rows that they wrote. Otherwise each reads a whole operand,
 * and whoever next writes those bytes must first take them out of the other cores' caches. The
 * parts follow from the shape alone, so the bits do not depend on the number of threads. */
#include "core/build.h"
#include "inductor/rewrite/rewrite.h"

enum { MOST_PARTS = 16, LEAST_DEPTH = 256, MOST_PARTIAL_SUMS = 1 << 20 };

static bool split_pays(const node *op, int parts)
{
    const size depth = op->in[0]->shape->sizes[1];
    const double m = (double)size_most(op->shape->sizes[0]);
    const double n = (double)size_most(op->shape->sizes[1]), k = (double)size_most(depth);
    const double partial_sums = parts * m * n, operands = k * (m + n);
    return k > m && k > n && k >= parts * LEAST_DEPTH && partial_sums <= MOST_PARTIAL_SUMS &&
           1.5 * partial_sums <= operands && size_divides(size_of(parts), depth, NULL);
}

static bool is_deep(const node *op, const void *user)
{
    (void)user;
    return is_matrix_product(op) && dtype_is_real(op->dtype) && !dtype_is_half(op->dtype) &&
           split_pays(op, 2);
}

static node *stacked(node *rows, int parts)
{
    shape to = {3, {size_of(parts), {0}, rows->shape->sizes[1]}};
    size_divides(size_of(parts), rows->shape->sizes[0], &to.sizes[1]);
    return node_reshape(rows, &to);
}

/* The sum is pointwise work, so it fuses with the product's readers. */
static node *sum_of_parts(const node *op, node *const *in, const void *user)
{
    (void)user;
    int parts = 2;
    while (parts < MOST_PARTS && split_pays(op, 2 * parts))
        parts *= 2;
    node *operands[] = {node_transpose(stacked(node_transpose(in[0], 0, 1), parts), 1, 2),
                        stacked(in[1], parts)};
    node batched = *op;
    batched.in = operands;
    batched.shape = &(shape){3, {size_of(parts), op->shape->sizes[0], op->shape->sizes[1]}};
    node *all = graph_add(in[0]->graph, &batched), *sum = NULL;
    for (int i = 0; i < parts; i++) {
        node *part = node_reshape(node_slice(all, 0, size_of(i), size_of(1), 1), op->shape);
        sum = sum ? node_binary(OP_ADD, sum, part) : part;
    }
    return sum;
}

const graph *split_deep_products(const graph *old)
{
    return graph_expand(old, is_deep, sum_of_parts, NULL);
}
