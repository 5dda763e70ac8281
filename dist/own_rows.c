/* Moves a rank's rows with gathers, which fuse into the work around them. */
#include "dist/own_rows.h"

static node *element(node *vector, int64_t index)
{
    return node_slice(vector, 0, size_of(index), size_of(1), 1);
}

static int64_t group_count(own_rows own)
{
    return own.ends->shape->sizes[0].constant;
}

/* The first rank takes no short cut, since under a budget all must plan their memory alike. */
own_rows own_rows_of(node *all_ends, int64_t first, int64_t count)
{
    size bounds = size_add(all_ends->shape->sizes[0], size_of(1));
    node *start = element(node_pad(all_ends, 0, size_of(1), bounds, 1, (scalar){0}), first);
    node *ends = node_slice(all_ends, 0, size_of(first), size_of(count), 1);
    return (own_rows){start, node_binary(OP_SUB, ends, start)};
}

/* In a shape that broadcasts along the rows of x. */
static node *row_numbers(const node *x)
{
    shape column = *x->shape;
    for (int axis = 1; axis < column.rank; axis++)
        column.sizes[axis] = size_of(1);
    return node_iota(x->graph, &column, 0);
}

static node *rows_at(node *x, node *numbers)
{
    return node_gather(x, 0, node_expand(numbers, x->shape));
}

node *own_rows_take(own_rows own, node *whole)
{
    node *last = node_size(whole->graph, size_sub(whole->shape->sizes[0], size_of(1)));
    node *from = node_binary(OP_ADD, row_numbers(whole), own.start);
    return rows_at(whole, node_binary(OP_MINIMUM, from, last));
}

node *own_rows_place(own_rows own, node *taken)
{
    node *from = node_binary(OP_SUB, row_numbers(taken), own.start), *zero = node_zeros_like(from);
    node *is_own = node_binary(OP_AND, node_binary(OP_LESS_EQUAL, zero, from),
                               node_binary(OP_LESS, from, element(own.ends, group_count(own) - 1)));
    return node_where(is_own, rows_at(taken, node_where(is_own, from, zero)),
                      node_zeros_like(taken));
}

node *own_rows_filling(own_rows own, size rows)
{
    graph *into = own.ends->graph;
    node *is_last = node_binary(OP_EQUAL, node_iota(into, own.ends->shape, 0),
                                node_integer(into, group_count(own) - 1));
    return node_where(is_last, node_size(into, rows), own.ends);
}
