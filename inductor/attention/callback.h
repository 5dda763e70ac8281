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
