/* The one graph type that every pass reads and writes. It is pure, and a pass makes a new graph
 * instead of changing the old one.
 *
 * Pointwise operands share one dtype (the builder adds the casts) and broadcast implicitly. A
 * 16-bit pointwise op computes in f32 and rounds its result; a 16-bit reduction accumulates in f32.
 * Integer division rounds down, and division by zero gives 0. */
#pragma once

#include "core/dtype.h"
#include "core/mesh.h"
#include "core/size.h"
#include "core/variable.h"

typedef enum {
#define OP(id, ...) OP_##id,
#include "core/ops.def"
#undef OP
    OP_COUNT
} op_kind;

typedef enum {
    CLASS_SOURCE,    /* already in memory */
    CLASS_GENERATOR, /* computed from its position */
    CLASS_POINTWISE,
    CLASS_REDUCTION,  /* keeps the reduced axes, with size 1 */
    CLASS_VIEW,       /* another index map over the same elements */
    CLASS_MOVE,       /* copies elements, and fuses like a pointwise op */
    CLASS_OPAQUE,     /* has kernels of its own */
    CLASS_PROJECTION, /* one result of an op that has several */
    CLASS_COLLECTIVE,
    CLASS_TAPE, /* gone after aot/ */
} op_class;

/* Which member of `attributes` a node has. core/attributes.c is what handles each kind. */
typedef enum {
    ATTRIBUTES_NONE,
    ATTRIBUTES_NAME,
    ATTRIBUTES_VARIABLE,
    ATTRIBUTES_DATA,
    ATTRIBUTES_NUMBER,
    ATTRIBUTES_CONSTANT,
    ATTRIBUTES_SIZE,
    ATTRIBUTES_STREAM,
    ATTRIBUTES_CHECK,
    ATTRIBUTES_CAST,
    ATTRIBUTES_AXES,
    ATTRIBUTES_AXIS,
    ATTRIBUTES_ORDER,
    ATTRIBUTES_WINDOW,
    ATTRIBUTES_ATTENTION,
    ATTRIBUTES_CONVOLUTION,
    ATTRIBUTES_GROUPED,
    ATTRIBUTES_COMPACT,
    ATTRIBUTES_KERNEL,
    ATTRIBUTES_SCAN,
    ATTRIBUTES_COLLECTIVE,
    ATTRIBUTES_MICRO_STEP,
} attribute_kind;

/* What mixed precision does to an op's operands. */
typedef enum {
    AUTOCAST_FOLLOWS,   /* it takes them as they come, and promotes */
    AUTOCAST_KEEPS,     /* they get the dtypes that were recorded */
    AUTOCAST_WIDENS,    /* those of 16 bits get f32 */
    AUTOCAST_PROMOTES,  /* they all get f32, unless they have the same 16 bits */
    AUTOCAST_NARROWS_2, /* the first two get 16 bits, and the rest are kept */
    AUTOCAST_NARROWS_3,
} autocast_rule;

/* What it takes to compute an op again. Each pass that weighs ops has a figure for each cost. */
typedef enum {
    COST_FREE,
    COST_SIMPLE,
    COST_QUICK, /* one instruction of the special function unit, or one load */
    COST_DIVISION,
    COST_SLOW, /* a polynomial */
    COST_RANDOM,
    COST_PRODUCT, /* bound by the matrix units */
    COST_ONCE,    /* it is never computed again */
    COST_COUNT
} op_cost;

typedef struct {
    const char *name;
    op_class class;
    attribute_kind attributes;
    autocast_rule autocast;
    op_cost cost;
    const char *real_code, *integer_code; /* NULL for NONE */
    int inputs;
    bool takes_more; /* inputs than that */
} op_info;
extern const op_info op_table[OP_COUNT];

typedef enum { PHASE_FORWARD, PHASE_BACKWARD, PHASE_UPDATE, PHASE_COUNT } phase;
const char *phase_name(phase which);

typedef struct graph graph;
typedef struct node node;

/* The numbers of OP_ARGUMENT in an attention's callback graphs. Every node there has the shape [1],
 * except the captured tensors, which are flat and are read only by OP_GATHER. */
enum {
    ARGUMENT_SCORE, /* after scaling; f32, or f64 in an f64 attention */
    ARGUMENT_BATCH, /* the four positions are i64 */
    ARGUMENT_HEAD,
    ARGUMENT_QUERY,
    ARGUMENT_KEY,
    ARGUMENT_GRADIENT, /* of the score callback's result */
    ARGUMENT_FIRST_CAPTURE,
};

enum { ATTENTION_CAPTURES = 4, ATTENTION_BACKWARD_CAPTURES = 8 }; /* the inputs before them */

/* OP_ATTENTION(q, k, v, random key, captures...) gives (output, log-sum-exp, correction), and
 * OP_ATTENTION_BACKWARD(q, k, v, random key, output, log-sum-exp, output's gradient, correction,
 * captures...) gives (dq, dk, dv, then one gradient for each of `learned`). Operands are [batch,
 * heads, length, head size]; k and v may have a divisor of the heads. The log-sum-exp is [batch,
 * heads, length, 1] in f32 (f64 for f64), and -infinity for a row that sees nothing. The correction
 * has the same type; see core/attention.h. The gradients of captures, and their addends, have that
 * dtype too. */
typedef struct {
    double scale, dropout;
    bool causal;
    bool draws_each;                 /* it drops what OP_RANDOM over the scores would; GPUs only */
    bool asks_generated, asks_cudnn; /* which kernels a GPU is to use */
    uint64_t stream;                 /* of its dropout; see core/random.h */
    const graph *score, *visible;    /* one output each; NULL if there is no such callback */
    /* In backward: the score's gradient, then a flat index and an addend for each of `learned`. */
    const graph *score_backward;
    const int *learned; /* numbers of captures; one that is read twice is listed twice */
    int learned_count;
} attention_attributes;

/* OP_CONVOLUTION(input, weight), _TO_INPUT(output, weight) and _TO_WEIGHT(output, input), each of
 * which is a gradient of the other two. Images are [batch, channels] and then two or three spatial
 * axes, and each array has an entry for each of those. */
typedef struct {
    int64_t stride[REEL_MAX_SPATIAL_AXES], padding[REEL_MAX_SPATIAL_AXES];
    int64_t dilation[REEL_MAX_SPATIAL_AXES], groups;
    int64_t channels_last; /* 1 once the code generator has moved axis 1 of all three to the end */
} convolution_attributes;

/* Products over groups of rows, where group g has the rows from ends[g - 1] (or 0) to ends[g]:
 *     GROUPED_MATMUL(a [R, K], b [G, K, N], ends [G]) gives [R, N], each row times its group's b;
 *     GROUPED_OUTER(a [R, M], b [R, N], ends [G]) gives [G, M, N], each group's a^T b.
 * The ends are i64 and ascend; rows past the last hold anything. Once gradients have been taken, a
 * fourth input [R] may pick the rows of the operand `gathered` from a matrix of any height. */
enum { GROUPED_ENDS = 2, GROUPED_PICKS = 3 };

typedef struct {
    reel_dtype dtype;
    shape shape;
} tensor_type;

/* A user's own kernel: its operands and results are dense. */
typedef struct {
    const char *name, *cuda_source, *c_source;
    size blocks;
    int threads;
    const tensor_type *results;
    int result_count;
} kernel_attributes;

/* OP_SCAN(carries..., slices..., captures...) runs `body` once for each index of the slices' first
 * axis. Its OP_ARGUMENT i is input i: a carry as the step before left it, one index of a slice, or
 * a whole capture. Its outputs are the next carries, and then values to stack along a new first
 * axis. The op's results are the last carries and the stacks. core/scan.h builds one. */
typedef struct {
    const graph *body;
    size length;
    int carries, slices;
    bool reverse;
    bool recomputes; /* backward keeps only the carries, and nothing is made for all steps */
    int step_dim;    /* for the code generator: the dim that holds the index while it runs */
} scan_attributes;

typedef enum {
    CAST_ASKED,     /* by the user, so it always rounds */
    CAST_PROMOTION, /* by the builder */
    CAST_AUTOCAST,
    CAST_MAY_WIDEN,  /* under mixed precision it is to f32 instead */
    CAST_MAY_NARROW, /* and this one to 16 bits */
    CAST_STORES,     /* changes nothing, but stays as a value with storage of its own */
} cast_origin;

typedef enum {
    FOR_USER,
    FOR_GRADIENT, /* dist/ joins these two into buckets, and moves them */
    FOR_UPDATE,
    FOR_WEIGHT, /* gathers a sharded weight, which can be done early, and again */
    FOR_SPLIT,  /* between the ranks that split a model's weights */
} collective_purpose;

typedef union {
    const char *name;   /* INPUT */
    variable *variable; /* VARIABLE: its value at the start of the run */
    const void *data;   /* DATA: dense elements in the graph's arena */
    /* ARGUMENT, RESULT. ANY_TO_DIM(bool flags [R, 1]) gives an i64 scalar, 1 if any flag is set and
     * otherwise 0, and sets this dim on the device to it. Only the code generator makes it. */
    int number;
    int gathered; /* GROUPED_MATMUL, GROUPED_OUTER: 0 or 1 */
    struct {
        scalar value;
        /* Promotes as a Python number does, and in a 16-bit op keeps the precision of f32. */
        bool weak;
    } constant;      /* CONSTANT: every element */
    size size;       /* SIZE: a weak i64 scalar */
    uint64_t stream; /* RANDOM(i64 scalar key): f32 in [0, 1); see core/random.h */
    /* CHECK(i64 index): the index if 0 <= index < limit; otherwise 0, and the run reports it. */
    struct {
        size limit;
        const char *what; /* the public op, for the message */
    } check;
    /* COMPACT(bool mask [R]) gives i64 [2, R]: the rows in order with the masked ones last, and the
     * place of each row among them, or 0 for a masked one. It sets a dim on the device to the last
     * block of so many rows that has an unmasked one, or to 0. Only the code generator makes it. */
    struct {
        int dim, block;
    } compact;
    cast_origin cast;
    /* Reductions have one bit for each axis. A partial one takes [S, R, C] to [S, P, C]: it deals
     * the rows out to P blocks, in a way that is its kernel's own. */
    struct {
        unsigned axes;
        bool partial;
    };
    /* IOTA (i64), CAT, CUMSUM, ARGSORT (stable, ascending with NaN last, i64), and as in PyTorch,
     * with indices that are known to be in range and whose other axes match the base's:
     * GATHER(base, index), SCATTER(base, index, source), SCATTER_ADD(base, index, source). */
    int axis;
    int8_t order[REEL_MAX_RANK]; /* PERMUTE: result axis i is the input's axis order[i] */
    /* SLICE: result[i] = input[start + i * stride], where the stride may be negative.
     * PAD: result[start + i * stride] = input[i], stride >= 1, and `fill` elsewhere. */
    struct {
        int axis;
        size start;
        int64_t stride;
        scalar fill;
    } window;
    const attention_attributes *attention;
    const convolution_attributes *convolution;
    const kernel_attributes *kernel;
    const scan_attributes *scan;
    struct {
        op_kind combine; /* ALL_REDUCE, REDUCE_SCATTER: OP_SUM, OP_MAX or OP_MIN */
        int sender;      /* BROADCAST: its place in the group */
        collective_purpose purpose;
        rank_group group;
    };
    /* MICRO_STEP: a bool scalar that the host knows before each run, so aot/ folds it. It says
     * whether this run is the first (or the last) of one of the graph's cycles. */
    struct {
        int cycle;
        bool last;
    } micro_step;
} attributes;

/* The ops without attributes:
 * MATMUL(a, b) or (a, b, addend): [..., M, K] x [..., K, N] with equal leading axes. The result of
 *   16-bit operands may be f32. The addend has the result's shape and dtype. The code generator
 *   also makes MATMUL(a, b, c, d, ...), the sum of the terms a x b, c x d and so on.
 * SCALED_MATMUL(a, b, a's scale, b's scale) or (a, b, addend, a's scale, b's scale): the product of
 *   two matrices of 8-bit reals and of two f32 scalars, in bf16 or f32.
 * PEAK(x, floor): the greater of an f32 scalar and the largest magnitude in x. Only the code
 *   generator makes it.
 * OVERLAY(base [R, N], top [dim * R, N]): the top if it has rows, and otherwise the base. Both are
 *   written to the same storage, in that order. Only the code generator makes it.
 * CTC_PATHS(emissions, starts, skips): for each [frame, sequence, state], the chance of all paths
 *   that reach it, as a logarithm like the operands. The first frame is `starts`. After each
 * emission a path stays, moves on one state, or moves on two with the chance that `skips` has for
 * the state that it reaches. Those two are [sequence, state]. RANDOM_BITS(key, stream, index): the
 * 32 bits of that draw, as i64; see core/random.h. GRAD(y, upstream, x): the gradient of sum(y *
 * upstream) by x, in x's dtype. CAST_LIKE(x, other): x in the dtype that `other` has after
 * autocast. IF_F16(a, b): a if the step is compiled for f16, and otherwise b. CUSTOM_GRAD(y,
 * placeholder, x0, dx0, x1, dx1, ...): y, with the derivative by each x replaced by its dx, in
 * which the OP_ARGUMENT `placeholder` stands for y's gradient. */
struct node {
    op_kind op;
    int id; /* its place in graph->nodes; inputs come earlier */
    reel_dtype dtype;
    /* Shared, and as lasting as the graph's sizes. An op with several results has the dtype and
     * shape of the first. */
    const shape *shape;
    node **in;
    int in_count;
    attributes is;
    phase phase;
    bool without_autocast; /* recorded while it was off */
    bool recomputed;       /* a clone made by the partitioner: never merged or hoisted */
    const char *scope;     /* "block3/mlp", or "" */
    graph *graph;
};

/* A named result, or the value that `variable` holds after the run. */
typedef struct {
    node *value;
    const char *name;
    variable *variable;
} graph_output;

/* Runs that accumulate one update. */
typedef struct {
    const char *name;
    int length;
    variable *position; /* an i64 scalar: the micro-steps done so far, which a checkpoint keeps */
} graph_cycle;

struct graph {
    arena *memory;
    size_table *sizes;
    LIST(node *) nodes;
    LIST(graph_output) outputs;
    LIST(graph_cycle) cycles;
    /* What the builder stamps on the next node. */
    const char *scope;
    phase phase;
    bool without_autocast, recomputed;
};

graph *graph_new(arena *memory, size_table *sizes);
graph *graph_like(const graph *old); /* no nodes or outputs, but the same arena, sizes and cycles */
graph *graph_prune(const graph *old);           /* a copy without the nodes that no output needs */
void graph_dump(const graph *whole, text *out); /* one line a node, without addresses */
bool graph_verify(const graph *whole); /* order, arity, dtypes and shapes; sets the error */

/* A shape that a node may keep. Adding a node does this for its description's. */
const shape *graph_shape(const graph *within, shape extents);

/* Both change a graph that the calling pass has made itself, and return it. The first drops the
 * nodes that no output needs. The second puts `first` in that order, each after those of its
 * ancestors that are not placed yet, and then whatever else the outputs need. */
graph *graph_trim(graph *own);
graph *graph_reorder(graph *own, node *const *first, int count);

/* Extends `marked`, which is indexed by id, to all ancestors of the marked nodes. */
void graph_mark_ancestors(const graph *whole, bool *marked);
bool *graph_live_nodes(const graph *whole); /* by id: whether an output needs it */

/* By id: how many outputs and inputs of nodes it is. Only the nodes `among` count; NULL is all. */
int *graph_count_uses(const graph *whole, const bool *among);

void node_describe(const node *op, text *out);  /* block3/mlp: matmul(f32[8,4], f32[4,2]) */
void node_dump_type(const node *op, text *out); /* f32[8,2] */

/* At the bounds of the dims. */
int64_t node_elements(const node *value);
double node_bytes(const node *value);

int node_compare_ids(const void *left, const void *right); /* for qsort over pointers to nodes */

/* Whether the op is read through OP_RESULT, and what its results are. Any other op has one. */
bool node_is_tuple(const node *op);
int node_result_count(const node *op);
tensor_type node_result_type(const node *op, int number);

static inline op_class node_class(const node *op)
{
    return op_table[op->op].class;
}

/* The size of its last axis, or 1 for a scalar. */
static inline size node_width(const node *value)
{
    return value->shape->rank ? value->shape->sizes[value->shape->rank - 1] : size_of(1);
}

static inline node *without_reshapes(node *value)
{
    while (value->op == OP_RESHAPE)
        value = value->in[0];
    return value;
}

/* Whether it runs by itself, on operands and results that are in memory. */
static inline bool is_opaque(const node *op)
{
    return node_class(op) == CLASS_OPAQUE || node_class(op) == CLASS_COLLECTIVE;
}

/* Whether it is a matmul, with scales or without. */
static inline bool is_dense_product(const node *op)
{
    return op->op == OP_MATMUL || op->op == OP_SCALED_MATMUL;
}

/* Whether it is a @ b: one term, no addend and no scales. */
static inline bool is_lone_matmul(const node *op)
{
    return op->op == OP_MATMUL && op->in_count == 2;
}

/* Likewise, of two matrices without leading axes. */
static inline bool is_matrix_product(const node *op)
{
    return is_lone_matmul(op) && op->shape->rank == 2;
}

/* Like is_lone_matmul, but it may have scales. */
static inline bool is_lone_product(const node *op)
{
    return is_lone_matmul(op) || (op->op == OP_SCALED_MATMUL && op->in_count == 4);
}

/* Whether it is a product that adds to its third input. */
static inline bool has_addend(const node *op)
{
    return is_dense_product(op) && op->in_count % 2 == 1;
}

static inline bool gathers_weight(const node *op)
{
    return op->op == OP_ALL_GATHER && op->is.purpose == FOR_WEIGHT;
}

static inline bool is_transfer(const node *op)
{
    return op->op == OP_TO_HOST || op->op == OP_TO_DEVICE;
}

static inline attribute_kind node_attributes(const node *op)
{
    return op_table[op->op].attributes;
}
