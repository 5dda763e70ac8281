/* An attention callback, made ready to run once for every score. */
#pragma once

#include "core/graph.h"

/* `body` has the callback's outputs, and then for each of `checks` its index and whether that is in
 * range. It reads element 0 where it is not, and leaves the report to the kernel. */
typedef struct {
    const graph *body;
    LIST(const node *) checks;
} callback;

/* Bounds on the positions show most integers to fit 32 bits, and most indices to be in range. */
callback callback_prepare(const graph *recorded, const node *attention);

bool callback_reads(const graph *body, int argument);
bool callback_value_reads(const node *value, int argument);
bool callback_loads_by_key(const graph *body); /* at an index that depends on the key */
/* Whether every load from this capture is at the key plus an even index. */
bool callback_loads_in_pairs(const graph *body, int capture);

/* Whether its one tanh comes last, but for a small factor. Then only tanh's absolute error counts.
 */
bool callback_is_soft_cap(const graph *body);
