/* The pointwise work that was fused onto a matmul or a convolution: as the type that templates call
 * (see matmul.cuh), or as a kernel of its own behind a vendor call. */
#pragma once

#include "inductor/loops/loop.h"

typedef struct epilogue {
    const plan *plan;
    const group *group; /* the op, and then what was fused onto it */
} epilogue;

static inline bool epilogue_is_fused(const epilogue *fused)
{
    return fused->group->members.count > 1;
}

static inline int epilogue_riders(const epilogue *fused)
{
    return fused->group->riders.count;
}

/* Whether anything but the epilogue reads the product. */
static inline bool epilogue_keeps_product(const epilogue *fused)
{
    return keeps_product(fused->plan, fused->group);
}

static inline bool epilogue_caches_product(const epilogue *fused)
{
    return fused->plan->values[fused->group->members.items[0]->id].cached;
}

static inline bool epilogue_descends(const epilogue *fused)
{
    return fused->plan->values[fused->group->members.items[0]->id].descends;
}

/* Where the band sums of a term's left operand go, or NULL if it has none. */
static inline const view *epilogue_operand_sums(const epilogue *fused, int term)
{
    const node *sums = fused->group->operand_sums[term];
    return sums ? fused->plan->values[sums->id].storage : NULL;
}

/* Appends `struct $_epilogue`, whose fields are the dims and then the loop's parameters. */
const loop *emit_epilogue(const site *at, const product_form *form, int width, text *out);

/* Likewise `struct $_rider0` and so on; see matmul_riders.cuh. They return the words of the fields.
 */
int emit_rider(const site *at, int number, text *out);
int emit_riders(const site *at, text *out);
const loop *rider_loop(const site *at, int number);
void pass_rider(site *at, launch *to, const loop *body);
const char *print_window(arena *memory, column_window window);

site site_without_epilogue(const site *at); /* which writes the product to its storage */

/* Appends the kernel that reads the product from its storage, if anything was fused. */
void launch_epilogue(const site *at);

/* The same for the sums of operands, except of the terms that have a bit in `done`. */
void launch_operand_sums(const site *at, unsigned done);
