/* Prepares the products of 8-bit reals for their target. */
#include "core/build.h"
#include "inductor/launch/provider.h"
#include "inductor/plan/view.h"
#include "inductor/rewrite/rewrite.h"

/* A chunk of a product may have a depth that the whole did not. */
static bool lacks_matrix_units(const node *op, const void *user)
{
    const target *on = user;
    return op->op == OP_SCALED_MATMUL &&
           !(on->has_fp8 && (on->has_wgmma || on->has_blas) &&
             size_divides(size_of(ROW_ALIGNMENT), op->in[0]->shape->sizes[1], NULL));
}

/* bf16 holds every 8-bit real, so the operands are the same numbers. */
static node *widened(const node *op, node *const *in, const void *user)
{
    (void)user;
    node *left = node_cast(in[0], REEL_BF16);
    node *sums = node_matmul_as(left, node_cast(in[1], REEL_BF16), REEL_F32);
    return node_convert(node_binary(OP_MUL, sums, node_binary(OP_MUL, in[2], in[3])), op->dtype);
}

const graph *widen_scaled_products(const graph *old, const target *on)
{
    return graph_expand(old, lacks_matrix_units, widened, on);
}

static bool is_aligned_along(const node *matrix, int axis)
{
    view layout;
    return view_over_dense_base(&layout, matrix) && view_is_aligned(&layout, axis, ROW_ALIGNMENT) &&
           size_at_most(matrix->shape->sizes[axis], layout.strides[1 - axis]);
}

static node *transposed(node *matrix)
{
    return matrix->op == OP_PERMUTE ? matrix->in[0] : node_transpose(matrix, 0, 1);
}

/* A copy of a matrix whose rows are contiguous, which the storage plan will lay out by columns. It
 * has the phase of the values themselves, so that their kernel may write it too. */
static node *copy_by_columns(node *matrix, map *copies)
{
    node *base = without_reshapes(matrix);
    const int64_t key[] = {base->id, size_most(matrix->shape->sizes[1])};
    node *copy = map_find(copies, key, sizeof key);
    if (!copy || !shape_equal(copy->shape, matrix->shape)) {
        graph_stamp_like(base->graph, base);
        copy = copy_of(node_reshape(base, matrix->shape));
        map_set(copies, key, sizeof key, copy);
    }
    return copy;
}

static node *contiguous_along(node *matrix, int axis, const node *reader, map *copies)
{
    if (is_aligned_along(matrix, axis))
        return matrix;
    graph_stamp_like(matrix->graph, reader);
    node *turned = axis ? transposed(matrix) : matrix;
    if (!is_aligned_along(turned, 1))
        return axis ? copy_of(matrix) : node_transpose(copy_of(transposed(matrix)), 0, 1);
    node *copy = copy_by_columns(turned, copies);
    graph_stamp_like(matrix->graph, reader);
    return axis ? node_transpose(copy, 0, 1) : copy;
}

static bool is_read_as_it_lies(const node *op, int input, const inductor_options *options)
{
    const node *matrix = op->in[input];
    view layout;
    return view_over_dense_base(&layout, matrix) &&
           provider_of(op)->reads(options, op, input, &layout);
}

const graph *transpose_scaled_operands(const graph *old, const inductor_options *options)
{
    bool any = false;
    FOR_EACH (at, old->nodes)
        any |= dtype_is_fp8((*at)->dtype);
    if (!any || !options->target.cuda)
        return old;
    graph *into = graph_like(old);
    node **now = NEW_ARRAY(old->memory, node *, old->nodes.count);
    map copies = {.memory = old->memory};
    FOR_EACH (at, old->nodes) {
        node **inputs = graph_renamed_inputs(into, *at, now);
        for (int i = 0; (*at)->op == OP_SCALED_MATMUL && i < 2; i++)
            if (!is_read_as_it_lies(*at, i, options))
                inputs[i] = contiguous_along(inputs[i], 1 - i, *at, &copies);
        now[(*at)->id] = graph_copy(into, *at, inputs);
    }
    graph_copy_outputs(into, old, now);
    FOR_EACH (output, into->outputs)
        if (dtype_is_fp8(output->value->dtype) && output->value->shape->rank == 2 &&
            output->value->op == OP_PERMUTE)
            output->value = contiguous_along(output->value, 1, output->value, &copies);
    return graph_trim(into);
}
