/* Adds up the contributions to one gradient. The gradients of slices that do not overlap become one
 * cat, and the gradient of a gather is scattered onto the rest instead of onto zeros. */
#include "aot/backward.h"
#include "core/evaluate.h"

#include <stdlib.h>

static size pad_end(const node *pad)
{
    return size_add(pad->is.window.start, pad->in[0]->shape->sizes[pad->is.window.axis]);
}

static bool is_plain_pad(const node *x)
{
    return x->op == OP_PAD && x->is.window.stride == 1 && x->is.window.fill.real == 0 &&
           size_at_most(size_of(0), x->is.window.start) &&
           size_at_most(pad_end(x), x->shape->sizes[x->is.window.axis]);
}

static void add_dense(gradient_sum *sum, node *x)
{
    sum->dense = sum->dense ? node_binary(OP_ADD, sum->dense, x) : x;
}

void gradient_sum_add(gradient_sum *sum, node *contribution)
{
    arena *memory = contribution->graph->memory;
    if (is_plain_pad(contribution))
        LIST_PUSH(memory, sum->pads, contribution);
    else if (contribution->op == OP_SCATTER_ADD && node_is_constant(contribution->in[0], 0))
        LIST_PUSH(memory, sum->scatters, contribution);
    else
        add_dense(sum, contribution);
}

static int compare_pads(const void *left, const void *right)
{
    const node *a = *(node *const *)left;
    const node *b = *(node *const *)right;
    int64_t a_start = size_most(a->is.window.start);
    int64_t b_start = size_most(b->is.window.start);
    if (a->is.window.axis != b->is.window.axis)
        return a->is.window.axis - b->is.window.axis;
    if (a_start != b_start)
        return a_start < b_start ? -1 : 1;
    return a->id - b->id;
}

static node *zeros_between(const node *pad, size start, size end)
{
    shape gap = *pad->shape;
    gap.sizes[pad->is.window.axis] = size_sub(end, start);
    return node_full(pad->graph, pad->dtype, &gap, 0);
}

/* The pads are in order and do not overlap. aot_simplify drops the gaps that are empty. */
static node *join(node *const *pads, int count)
{
    if (count == 1)
        return pads[0];
    int axis = pads[0]->is.window.axis;
    node **parts = NEW_ARRAY(pads[0]->graph->memory, node *, (2 * count) + 1);
    node **next = parts;
    size end = size_of(0);
    for (int i = 0; i < count; i++) {
        *next++ = zeros_between(pads[i], end, pads[i]->is.window.start);
        *next++ = pads[i]->in[0];
        end = pad_end(pads[i]);
    }
    *next++ = zeros_between(pads[0], end, pads[0]->shape->sizes[axis]);
    return node_cat(parts, (int)(next - parts), axis);
}

static bool follows(const node *pad, const node *earlier)
{
    return pad->is.window.axis == earlier->is.window.axis &&
           size_at_most(pad_end(earlier), pad->is.window.start);
}

node *gradient_sum_total(gradient_sum *sum)
{
    node **pads = sum->pads.items;
    if (sum->pads.count)
        qsort((void *)pads, (size_t)sum->pads.count, sizeof(node *), compare_pads);
    for (int first = 0, end = 1; first < sum->pads.count; end++)
        if (end == sum->pads.count || !follows(pads[end], pads[end - 1])) {
            add_dense(sum, join(pads + first, end - first));
            first = end;
        }
    FOR_EACH (item, sum->scatters) {
        node *scatter = *item;
        sum->dense = sum->dense ? node_scatter(OP_SCATTER_ADD, sum->dense, scatter->is.axis,
                                               scatter->in[1], scatter->in[2])
                                : scatter;
    }
    return sum->dense;
}
