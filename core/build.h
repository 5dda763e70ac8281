/* The graph builder. It checks shapes, adds promotion casts and stamps the graph's current scope
 * and phase. A failure sets the error and gives NULL, and NULL passes through every call. Axes are
 * never negative here. A call adds its node even where that changes nothing, unless it says so. */
#pragma once

#include "core/graph.h"

/* Adds a node exactly as described (op, dtype, shape, inputs, attributes), unchecked. */
node *graph_add(graph *into, const node *description);

/* Adds `old` over new inputs of the same shapes, keeping its dtype, scope, phase and clone mark. */
node *graph_copy(graph *into, const node *old, node *const *inputs);

/* The next nodes get the scope, phase and clone mark of `old`. */
void graph_stamp_like(graph *into, const node *old);

/* For a pass, where `renamed[id]` is what each earlier node of the old graph became. */
node **graph_renamed_inputs(graph *into, const node *old, node *const *renamed);
node *graph_copy_renamed(graph *into, const node *old, node *const *renamed);
void graph_copy_outputs(graph *into, const graph *old, node *const *renamed);

/* A whole pass, under error_guard: each op that `matches` gives way to what `expand` builds over
 * its new inputs. Gives `old` itself if none does. */
const graph *graph_expand(const graph *old, bool (*matches)(const node *op, const void *user),
                          node *(*expand)(const node *op, node *const *inputs, const void *user),
                          const void *user);

/* Sets the error "scope: op(operands): reason". It returns false, or ends guarded work. */
bool op_fail(const node *op, const char *format, ...) PRINTF_LIKE(2, 3);

/* Names and elements are copied into the graph's arena. */
node *node_input(graph *into, const char *name, reel_dtype dtype, const shape *extents);
node *node_variable(graph *into, variable *declared);
node *node_data(graph *into, reel_dtype dtype, const shape *extents, const void *elements);
node *node_argument(graph *into, int number, reel_dtype dtype, const shape *extents);

node *node_full(graph *into, reel_dtype dtype, const shape *extents, double value);
node *node_zeros_like(const node *x);
node *node_constant(graph *into, reel_dtype dtype, const shape *extents, scalar value);
node *node_real(graph *into, double value);     /* a weak scalar */
node *node_integer(graph *into, int64_t value); /* a weak scalar */
node *node_size(graph *into, size value);
node *node_iota(graph *into, const shape *extents, int axis);
node *node_random(node *key, uint64_t stream, const shape *extents);

/* Promotion is PyTorch's. An op that takes only reals turns integers into f32, but OP_DIV of two
 * integers rounds down. Arithmetic on weak constants alone gives a weak constant. */
node *node_unary(op_kind op, node *a);
node *node_binary(op_kind op, node *a, node *b);
node *node_where(node *condition, node *a, node *b);
node *node_bitcast(node *x, reel_dtype dtype);
node *node_cast(node *x, reel_dtype dtype);    /* asked for, so autocast keeps it */
node *node_convert(node *x, reel_dtype dtype); /* a promotion; x itself if it has that dtype */
node *node_stored(node *x);                    /* a copy with storage of its own, which stays */
node *node_check(node *index, size limit, const char *what);
node *node_reduce(op_kind op, node *x, unsigned axes); /* integers sum and multiply in i64 */
node *node_cumsum(node *x, int axis);                  /* likewise */
node *node_argsort(node *x, int axis);
node *node_ctc_paths(node *emissions, node *starts, node *skips);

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
node *node_matmul_as(node *a, node *b, reel_dtype dtype); /* of operands that have one dtype */
node *node_grouped(op_kind op, node *a, node *b, node *ends);

/* These copy their attributes, but not the callback graphs, which must live in the same arena.
 * Attention and kernels give the op itself: read it through node_result_of. `inputs` of an
 * attention are q, k, v, the random key (any i64 scalar if there is no dropout) and the captures.
 */
node *node_attention(node *const *inputs, int count, const attention_attributes *is);
node *node_convolution(node *input, node *weight, const convolution_attributes *is);
node *node_convolution_to_input(node *output, node *weight, const shape *input,
                                const convolution_attributes *is);
node *node_kernel(graph *into, node *const *inputs, int count, const kernel_attributes *is);
node *node_result_of(node *op, int number);

node *node_all_reduce(node *x, op_kind combine);
node *node_reduce_scatter(node *x, op_kind combine, int ranks); /* divides axis 0 by `ranks` */
node *node_all_gather(node *x, int ranks);                      /* multiplies it */
node *node_all_to_all(node *x); /* rank r gets part r of axis 0 from each rank */
node *node_broadcast(node *x, int sender);
/* Says who takes part in a collective that was just made, and why. Without it, all ranks do. */
node *node_among(node *collective, rank_group group, collective_purpose purpose);

/* Gradients share one backward if they have the same y, and the same or equal constant upstreams.
 */
node *node_grad(node *y, node *upstream, node *x);
node *node_detach(node *x);
node *node_cast_like(node *x, node *other);
/* Record y, then the placeholder (node_argument, with y's dtype and shape), then each dx. `pairs`
 * holds x0, dx0, x1, dx1, ...; a dx may be broadcast from its x, and have another real dtype. */
node *node_custom_grad(node *y, node *placeholder, node *const *pairs, int pair_count);
/* The numbers of the OP_ARGUMENT that is its placeholder. With the second, each element of y is one
 * of x's, to which the derivative only passes its gradient on. */
enum { ARGUMENT_UPSTREAM = -1, ARGUMENT_ROUTED_UPSTREAM = -2 };
node *node_micro_step(graph *into, int cycle, bool last);

/* Like graph_add, but the op's rule checks the description and completes its dtype and shape. */
node *node_make(graph *into, node description);
