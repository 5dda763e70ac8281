/* Lowers graph nodes to loop values: a node is evaluated at the flat, row-major position of one of
 * its elements, and views only change the position that is passed on. */
#pragma once

#include "inductor/loops/index.h"

typedef struct lowering {
    const plan *plan;
    loop *body;
    /* Gives a stored value's element, or 0 where `mask` is false. `mask` may be NULL. */
    const loop_value *(*read)(struct lowering *self, const node *stored, const loop_index *at,
                              const loop_value *mask);
    void *user;
    map known;
} lowering;

/* Starts a loop over rows x columns. */
lowering start_lowering(const plan *self, arena *memory, size rows, size columns);

/* The element of any node; a stored one is read. */
const loop_value *lower_element(lowering *self, const node *op, const loop_index *at,
                                const loop_value *mask);

/* The element of a stored value that is no reduction, computed from its inputs. */
const loop_value *lower_definition(lowering *self, const node *op, const loop_index *at);

/* The same for one that is needed at several places, or only under a mask. */
const loop_value *lower_inline(lowering *self, const node *op, const loop_index *at,
                               const loop_value *mask);

const loop_value *lower_position(loop *in, const loop_index *at);

/* `index` if it is below the check's limit; else 0, and the kernel reports it. */
const loop_value *lower_check(loop *in, const node *check, const loop_value *index,
                              const loop_value *mask);
const loop_index *lower_offset(loop *in, const loop_value *index, size extent);

int add_parameter(loop *to, loop_parameter wanted);

static inline reel_dtype computed_dtype(reel_dtype stored)
{
    return dtype_is_narrow(stored) ? REEL_F32 : stored;
}
