/* Strided views: how the graph's view ops act on them. */
#pragma once

#include "inductor/launch/provider.h"

/* The first node at or above `op` that is no view. */
const node *view_base(const node *op);

/* False, changing nothing, if no strides can express the new shape. */
bool view_reshape(view *tensor, const shape *to);
void view_permute(view *tensor, const int8_t *order);
void view_expand(view *tensor, const shape *to);

view view_of_first_step(const view *steps); /* index 0 of the first axis, without that axis */

/* Takes the view of `op`'s input to the view of its result. */
bool view_apply(view *tensor, const node *op);

/* Takes the storage of view_base(through) to the view of `through`, and back. Only reshapes and
 * permutations can be undone. */
bool view_from_base(view *storage, const node *through);
bool view_to_base(view *tensor, const node *through);

/* How `through` lies if its base is dense; false if no strides can say that. */
bool view_over_dense_base(view *layout, const node *through);
bool view_has_strides(const node *through);

/* How far apart its first two elements lie in a dense base, however many views come between. */
int64_t view_step(const node *through);

/* Whether a walk through a large view would take another sector of memory at each element. */
static inline bool is_transposed_view(const node *through)
{
    return node_bytes(through) >= 1 << 20 && view_step(through) > 8;
}

bool view_equal(const view *a, const view *b);

/* Adds a buffer to the program that holds `layout` at the bounds of the dims. */
view view_in_new_buffer(view layout, buffer_kind kind, const char *name, program *into,
                        arena *memory);
