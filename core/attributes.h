/* What passes do with a node's attributes, whatever their kind. */
#pragma once

#include "core/graph.h"

enum { MOST_ATTRIBUTE_WORDS = REEL_MAX_RANK };

void attributes_dump(const node *op, text *out);
const kernel_attributes *kernel_attributes_copy(arena *memory, const kernel_attributes *old);

/* Writes words that are equal only where the attributes mean the same, and returns their number;
 * or -1 for an op that is never merged with another. */
int attributes_identify(const node *op, int64_t words[MOST_ATTRIBUTE_WORDS]);

/* What attributes_move would copy, or NULL if there is nothing. */
const void *attributes_pointee(const node *op);

/* Both run under error_guard, and change `op` but nothing that it pointed to. The first moves all
 * that the attributes point to into `memory`, apart from variables and bodies. The second replaces
 * each body: a graph that the op holds, such as an attention's callback. */
void attributes_move(node *op, arena *memory);
void attributes_replace_bodies(node *op, arena *memory,
                               const graph *(*replace)(const graph *body, void *user), void *user);
