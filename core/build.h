/* The graph builder. It checks shapes, adds promotion casts and stamps the graph's current scope
 * and phase. A failure sets the error and gives NULL, and NULL passes through every call. Axes are
 * never negative here. */
#ifndef REEL_CORE_BUILD_H
#define REEL_CORE_BUILD_H

#include "core/graph.h"

/* Adds a node exactly as described (op, dtype, shape, inputs, attributes), unchecked. */
node *graph_add(graph *into, const node *description);

/* Adds `old` over new inputs of the same shapes, keeping its dtype, scope, phase and clone mark. */
node *graph_copy(graph *into, const node *old, node *const *inputs);

/* Sets the error "scope: op(operands): reason", and returns false. */
bool op_fail(const node *op, const char *format, ...) PRINTF_LIKE(2, 3);

node *node_constant(graph *into, reel_dtype dtype, const shape *of, scalar value);
node *node_real(graph *into, double value);     /* a weak scalar */
node *node_integer(graph *into, int64_t value); /* a weak scalar */
node *node_size(graph *into, size value);
node *node_iota(graph *into, const shape *of, int axis);

node *node_unary(op_kind op, node *a);
node *node_binary(op_kind op, node *a, node *b);
node *node_where(node *condition, node *a, node *b);
node *node_cast(node *x, reel_dtype dtype);
node *node_check(node *index, size limit, const char *what);
node *node_reduce(op_kind op, node *x, unsigned axes);

node *node_reshape(node *x, const shape *to);
node *node_permute(node *x, const int8_t *order);
node *node_transpose(node *x, int axis, int other_axis);
node *node_expand(node *x, const shape *to); /* may add leading axes */
node *node_slice(node *x, int axis, size start, size count, int64_t stride);
node *node_pad(node *x, int axis, size start, size total, int64_t stride, scalar fill);
node *node_cat(node *const *parts, int count, int axis);
node *node_gather(node *base, int axis, node *index);
node *node_scatter(op_kind op, node *base, int axis, node *index, node *source);

node *node_matmul(node *a, node *b);
node *node_result(node *op, int number, reel_dtype dtype, const shape *of);

#endif
