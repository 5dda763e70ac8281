/* From a tape's graph to one pure graph with the backward in it. Each pass makes a new graph in the
 * old one's arena and runs under error_guard, which a failure ends. They run in the order below. */
#pragma once

#include "core/graph.h"

typedef struct {
    bool first, last;
} cycle_place;

/* Fixes each OP_MICRO_STEP for a run at `places[cycle]`; NULL means first and last of every cycle.
 * aot_simplify then drops the work, and the variable writes, that this leaves idle. */
graph *aot_fold_micro_steps(const graph *tape, const cycle_place *places);

/* Gives f32 matmuls, convolutions and attentions operands of `precision`, infers all other dtypes
 * again and resolves OP_CAST_LIKE, which is all that it does for REEL_F32. */
graph *aot_autocast(const graph *tape, reel_dtype precision);

/* s (a @ b) becomes (s a) @ b, where a is much the smaller; and s gather(a @ b) becomes
 * gather(a @ (s b)), where b is. Gives `tape` itself if none is. */
const graph *aot_scale_thin_operands(const graph *tape);

/* (a @ b)[rows] becomes a[rows] @ b, where a is much the smaller. Likewise. */
const graph *aot_slice_before_products(const graph *tape);

/* Attention that was written out in 16 bits becomes the one op, for a GPU. Likewise. */
const graph *aot_fuse_attention(const graph *tape, bool deterministic);

/* An attention over repeated heads of keys and values reads each head once. Likewise. */
const graph *aot_share_heads(const graph *tape);

/* An attention whose heads are too wide for a GPU's kernels is written out. Likewise. */
const graph *aot_write_out_wide_heads(const graph *tape);

/* For a step that is short of memory: cuts scans into stretches that backward runs again. */
const graph *aot_stretch_scans(const graph *tape);

/* Expands each OP_GRAD, removes the other tape ops, and sorts the nodes into phases. From here on
 * no node has an earlier phase than its inputs. */
graph *aot_differentiate(const graph *tape);

/* Merges equal nodes, folds constants and exact identities, and drops dead nodes and the variable
 * writes that change nothing. */
graph *aot_simplify(const graph *joint);

/* A statistic of a cat whose parts are in other such cats too is made of its parts' own. Gives
 * `joint` itself if there is none, and otherwise a simplified graph. */
const graph *aot_share_statistics(const graph *joint);

/* Takes out of each scan's body the work that can be done for all steps at once. */
const graph *aot_move_scan_work(const graph *joint);

/* Turns scatters by the order of a sort into gathers, and has grouped products gather their own
 * rows. Gives `joint` itself if it has neither such a sort nor such a product. */
const graph *aot_route(const graph *joint);

typedef struct {
    variable_table *variables;
    map trained;   /* the parameters that the tape writes in any of its runs */
    uint64_t seed; /* the context's */
} weight_facts;

/* Whether the tape trains other parameters, and leaves this one alone. */
bool weight_is_frozen(const weight_facts *weights, const variable *which);

/* Reads and writes the stored form of each variable that has an encoding, and gives each reader of
 * such a variable, or of a frozen weight's cast, its own expansion. May give `joint` itself. */
const graph *aot_store_narrow(const graph *joint, const weight_facts *weights);

/* Adds each gradient to the variable that accumulates it as soon as it is made, in backward. */
graph *aot_accumulate_early(const graph *joint);

/* Reads a VARIABLE_COPY, which it declares, in place of autocast's cast of a weight, and writes the
 * copy wherever the graph writes the weight. A frozen weight gets no copy that it does not have. */
graph *aot_copy_weights(const graph *joint, const weight_facts *weights);
