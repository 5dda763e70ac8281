/* An attention's mask, as expressions of the position. */
#pragma once

#include "core/graph.h"
#include "core/map.h"

/* Scalars that stand for the mask inside the kernel. Either is NULL if there is no need of it. */
typedef struct {
    bool causal;
    node *visible, *bias;
} mask_terms;

/* `mask` is bool or real, and broadcasts to the scores. `position` holds the four arguments from
 * the batch to the key. The nodes that a gradient now goes past are added to `bypassed`, by id. On
 * failure the error is set. */
mask_terms mask_at(node *mask, node *const *position, map *bypassed);

/* Its two halves, for a pass: the mask's element at that position, and the terms of such a value.
 */
node *mask_element(node *mask, node *const *position);
mask_terms mask_take_apart(node *value, node *const *position);
