/* What the two emitters share: the text of a loop's values, indices and parameters.
 *
 * In all generated code `l` is the lane. Outside a loop over lanes it is the constant 0, so the
 * same text gives a wide access its first element. */
#pragma once

#include "inductor/emit/scalar.h"
#include "inductor/loops/lanes.h"

typedef struct {
    arena *memory;
    const loop *body;
    const char **names; /* by value id: how to read the value at the current position */
    bool *live;         /* by value id: whether any store depends on it */
    bool notes_faults;  /* checks go to a fault_note of loops.cuh, not straight to their records */
    text out;
} printer;

/* One group's code: a function without its name, to be called for each of `blocks`.
 *     (its parameters..., const i64 *dims, block, char *scratch) */
typedef struct {
    const loop *body;
    const char *source;
    size blocks;
    int threads;
    int blocks_per_processor; /* that registers must leave room for; 0 if it does not matter */
    size_t shared_bytes;
    bool alone; /* needs too many registers to share a kernel */
} kernel_part;

/* How much work a thread gets, against what the rules would give it. */
typedef enum { LOAD_USUAL, LOAD_HALF, LOAD_DOUBLE, LOAD_COUNT } thread_load;

kernel_part emit_cuda_part(loop *body, const target *on, thread_load load);
kernel_part emit_c_part(loop *body);

/* Opens the function, and names the constants. The emitter names all other values. */
printer start_printer(const loop *body, const char *block_type);

#define FORMAT(to, ...) arena_printf((to)->memory, __VA_ARGS__)

const char *print_size(const printer *to, size value);
const char *print_index(const printer *to, const loop_index *at);
const char *print_type(const loop_value *value);
const char *print_parameter_type(arena *memory, const loop_parameter *parameter);

/* Any value but a position or a reduction. Memory and checks are left alone unless `guard` holds;
 * it may be NULL. */
const char *print_value(const printer *to, const loop_value *value, const char *guard);

/* The guard and the mask joined, or NULL if there is neither. */
const char *print_condition(const printer *to, const char *guard, const loop_value *mask);

const char *print_store(const printer *to, const loop_store *store);
const char *print_combined(const printer *to, op_kind op, reel_dtype dtype, const char *a,
                           const char *b);
const char *print_identity(const printer *to, op_kind op, reel_dtype dtype);

/* By value id: all that the stores and reductions of one pass over the columns depend on. */
bool *values_for_pass(const printer *to, int pass, const bool *given); /* see loop_mark_operands */
