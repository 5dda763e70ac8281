/* Building scans, and taking them apart. Both run under error_guard. */
#pragma once

#include "core/build.h"

/* `outside` is what the scan is given. `inside` is the node that stands for it during a step. Any
 * node will do: the body is cut off above it. Only a carry has a `next`. */
typedef struct {
    node *outside, *inside, *next;
} scan_operand;

typedef LIST(scan_operand) scan_operands;

/* A scan in a form that is easy to change. The body is whatever the next carries and the outputs
 * need of `within`, which may hold much else. */
typedef struct {
    graph *within;
    size length;
    bool reverse, recomputes;
    scan_operands carries, slices, captures;
    LIST(node *) outputs;
} scan_parts;

/* The parts of `op` as it would be over `inputs`, in a new copy of its body. */
scan_parts scan_open(const node *op, node *const *inputs);
scan_operand *scan_operand_at(const scan_parts *parts, int input);

/* The attributes of a scan over all the operands, and a scan over those that its body reads. */
const scan_attributes *scan_describe(const scan_parts *parts);
node *scan_close(graph *into, const scan_parts *parts);

bool graph_has_op(const graph *whole, op_kind wanted); /* or any scan's body in it */

/* A pass that rewrites each scan, and gives `old` itself if there is none. `rewrite` builds in
 * `into`, and sets results[i] for each result that is `used`. */
typedef void scan_rewrite(graph *into, const node *op, node *const *inputs, const bool *used,
                          node **results, const void *user);
const graph *graph_rewrite_scans(const graph *old, scan_rewrite *rewrite, const void *user);

shape shape_of_steps(size length, const shape *step); /* with `length` as a new first axis */
shape shape_of_one_step(const shape *steps);

/* Whether a thread can compute its element of this node from its elements of the operands alone. A
 * body of such nodes is one kernel. */
bool is_elementwise(const node *op);
