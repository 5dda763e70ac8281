/* The description of one kernel's loops, from which both emitters print.
 *
 * A kernel visits `rows` x `columns` elements. Its values are in single-assignment form, and each
 * knows which of the two positions it depends on and how many reductions must finish before it. */
#pragma once

#include "inductor/plan/plan.h"

/* Offsets move into the pointers, so that the slices of one tensor share a kernel; in whole steps
 * of this many elements, so that alignment is kept. */
enum { POINTER_STEP = 16 };

enum { TURNED_ROWS = 32 }; /* in the usual tile of pointwise work with turned accesses */

enum { RIDER_LANES = 8 };

enum { LEAST_TURNED_BYTES = 512 << 10 };

typedef struct loop_value loop_value;

typedef struct {
    const loop_value *atom;
    size factor;
} index_term;

/* constant + the sum of factor * atom. Interned, so equal forms are equal pointers. */
typedef struct {
    size constant;
    int64_t count;
    index_term terms[];
} loop_index;

typedef enum {
    /* The atoms of indices. Each lies in [0, extent) wherever it counts. */
    VALUE_ROW,
    VALUE_COLUMN,
    VALUE_SEGMENT,
    VALUE_DIGIT,  /* at / divisor, modulo extent if it `wraps` */
    VALUE_OFFSET, /* in[0], an integer from memory */

    VALUE_POSITION, /* `at`, as an i64 */
    VALUE_WITHIN,   /* whether 0 <= at < extent */
    VALUE_CONSTANT,
    VALUE_LOAD,    /* parameter[at], or 0 where the mask in[0] is false */
    VALUE_OP,      /* a pointwise op of ops.def */
    VALUE_ROUGH,   /* the shorter form of an op on an f32; see erf.h */
    VALUE_INVERSE, /* of an f32 on a GPU that is at least 1, and inexact already */
    VALUE_FAST,    /* a GPU's own instruction for an op whose result is rounded to bf16 */
    VALUE_CAST,    /* between computed types */
    VALUE_ROUND,   /* an f32, rounded to `fits` */
    VALUE_BITCAST, /* in[0], which is of the dtype `from`, read as `fits` */
    VALUE_SEED,    /* of the key in[0] and the stream in `parameter` */
    VALUE_RANDOM,  /* from the seed in[0], at `at`; as an i32, the 24 bits that make the real */
    VALUE_CHECK,   /* in[0] against extent, where the mask in[1] is true; reports to `parameter` */
    VALUE_REDUCE,  /* in[0] over the columns */
    VALUE_PRODUCT, /* in an epilogue, the sum that its matmul made for `at` */
    VALUE_STAGED, /* in a rider, column `at` of the carrier's row; any value where in[0] is false */
} value_kind;

/* How a value differs between the neighbouring elements, or lanes, that are computed together. */
typedef enum {
    LANES_SAME,
    LANES_COUNTING, /* a multiple of their number, plus the lane */
    LANES_VARY,
} lane_pattern;

struct loop_value {
    /* What it is. Values that agree in all of these are one. */
    value_kind kind;
    op_kind op;
    reel_dtype dtype; /* never a narrow real */
    reel_dtype fits;  /* the narrow dtype that holds it exactly, or else `dtype` */
    const loop_value *in[3];
    const loop_index *at;
    size divisor, extent;
    scalar constant;
    int parameter;
    union {
        int wraps;
        reel_dtype from;
    };

    int id; /* its place in loop->values; operands come earlier */
    int pass;
    bool by_row, by_column;
    lane_pattern lanes;
    /* A GPU's block makes this load column by column, along with all that it depends on; or this
     * check, for such a load. */
    bool turned;
    int turned_run; /* the rows that one access of such a load serves */
};

typedef struct {
    enum { PARAMETER_MEMORY, PARAMETER_NUMBER, PARAMETER_FAULT } kind;
    buffer *buffer;
    reel_dtype dtype;
    int64_t number; /* for memory, the offset in elements */
    const node *check;
    bool written;
    bool passing;   /* it should not push the group's fresh value out of L2 */
    bool scattered; /* it is large, and a warp uses little of the memory that it fetches there */
    bool turned;    /* a GPU's block stores to it column by column */
    double bytes;   /* that move through it */
} loop_parameter;

typedef struct {
    enum {
        STORE_ELEMENT,
        STORE_ROW,
        /* `value` combined over the rows of a block, at block * columns + column; in an
         * epilogue, over a band of rows or a run of columns */
        STORE_PARTIAL,
        STORE_PEAK,       /* raises the parameter's one element to the magnitude of `value` */
        STORE_BY_COLUMNS, /* a byte, at column * rows + row */
    } kind;
    const loop_value *value;
    const node *member;
    int parameter;
    const loop_index *at;
} loop_store;

typedef struct {
    arena *memory;
    size rows, columns;
    int64_t
        segments; /* equal runs of the rows; `row` counts within one, and a block stays in one */
    bool lanes_on_rows; /* neighbouring rows are neighbours in memory, not neighbouring columns */
    size row_run;       /* how many such rows follow each other */
    int partial_blocks; /* of a segment; 0 without STORE_PARTIAL */
    bool transposes;    /* it has a STORE_BY_COLUMNS */
    int turned_rows;    /* that a tile should have, if the rows were chosen for turned accesses */
    int passes;         /* over the columns */
    int lanes;
    const loop_value *row, *column;
    LIST(loop_value *) values;
    LIST(loop_parameter) parameters;
    LIST(loop_store) stores;
    bool uses_op[OP_COUNT];
    map interned_values, interned_indices;
    map passed; /* from a constant or an index to the number of the parameter with its literal */
} loop;

/* The loops of a group, with the lanes that suit the target. */
loop *build_loop(const plan *self, const group *members, arena *memory);

/* What a template has done with a product by the time that it calls the epilogue. */
typedef struct {
    bool rounded, written;
} product_form;

/* The loop of a group that starts with a product, over the rows of all its batches. */
loop *build_epilogue(const plan *self, const group *members, const product_form *form);

/* The loop of a rider, with its lanes. Its rows are the carrier's, and its segment is a stretch.
 * Its columns are the first half of that, and each also does the work of the same column in the
 * second half, since a rotation's two results share all their operands. A reduction is over the
 * columns of one of the group's own rows. */
loop *build_rider(const plan *self, const rider *own, arena *memory);

/* Whether a group's first member must reach its storage. */
bool keeps_product(const plan *self, const group *members);

/* Lets results overwrite the temporaries that this kernel is the last to read.
 * `readers_left[buffer id]` counts the loops and ops that have yet to finish with each. */
void reuse_dying_buffers(plan *self, loop *body, const int *readers_left);

/* Once a few loops in `seen` have differed from this one only in their literals, as the steps of an
 * unrolled recurrence do, those literals become parameters, so that all the rest share a kernel. */
void pass_varying_literals(loop *body, map *seen);

/* For a GPU, once its lanes are chosen. Those that a block of `tile_rows` could coalesce by going
 * down its columns are turned instead. Returns the bytes of the rest, large or not. */
double mark_scattered_accesses(loop *body, int tile_rows);

/* Finds or adds a value. `wanted` must be zero wherever it says nothing. */
const loop_value *loop_add(loop *to, const loop_value *wanted);

/* The pass in which a store happens: the last one if its memory is also read. */
int loop_store_pass(const loop *body, const loop_store *store);
bool loop_is_aliased(const loop *body, int parameter);

/* Sets `needed[id]` for everything that the values already marked depend on. Values that are
 * `given`, which may be NULL, depend on nothing, and nor do turned loads. */
void loop_mark_operands(const loop *body, bool *needed, const bool *given);

/* By value id: all that an access's index and mask, which may be NULL, depend on. */
bool *loop_operands_of(const loop *body, const loop_index *at, const loop_value *mask);

/* Whether 32 bits hold every index, with room to spare for those past the last element. */
bool loop_is_small(const loop *body);
