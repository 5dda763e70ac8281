/* The plan for a graph: which values get storage and where, which of them share a kernel, and in
 * what order the kernels run. The steps fill it in the order in which they are declared. */
#pragma once

#include "inductor/plan/view.h"

enum { COLUMN_TILE = 256 }; /* the most columns that a GPU's block sums, unless it holds rows */
enum { WIDEST_SUMMED_ROW = 8192 }; /* whose column sums fit in the registers of one that does */

/* The elements that a kernel visits. With reductions, they form `rows` of `width` elements that lie
 * `step` apart. */
typedef struct {
    size elements;
    size rows, width, step;
    bool reduces_rows, sums_columns; /* it has row reductions; it has partial reductions */
    int64_t segments; /* if more than 1: equal runs of rows, no two of which share a block */
    int64_t blocks;   /* of each segment, with partial reductions */
} domain;

/* How one stored value reads another while it visits its elements. */
typedef struct {
    const node *from;
    enum {
        READ_SAME, /* element i reads element i */
        READ_ROW,  /* each element reads the one of its row, for this width and step */
        READ_OTHER,
    } kind;
    size width, step;
} reading;

/* `after` reads `before`, or overwrites what `before` reads. They may share a kernel only if `how`,
 * that reading, lets one thread do both. */
typedef struct {
    const node *before, *after;
    reading how;
} dependency;

/* A group that runs on the tiles of its carrier, a product or a gradient of attention. Each of its
 * elements may read any within the same aligned stretch of `reach` columns. */
typedef struct {
    const struct group *group;
    const node *carrier;
    column_window window; /* of the carrier */
    int64_t columns;      /* that it covers in all */
    int reach;
} rider;

/* Stored values that one kernel computes; or an opaque op with its results and its epilogue; or a
 * bundle of such ops. */
typedef struct group {
    LIST(const node *) members;       /* in graph order, once fusion is done */
    bool generated;                   /* its kernel comes from the emitters */
    LIST(const struct group *) parts; /* of a bundle: independent ops */
    bool transposes;                  /* it has a member that is stored by columns */
    /* By term: the band sums of a product's left operand, which belong to it but are no members. */
    const node *operand_sums[MOST_TERMS];
    LIST(rider) riders; /* whose members likewise belong to it */
    domain space;
    phase phase;
    LIST(const dependency *) inputs, outputs;
    int position; /* in an order that respects all dependencies */
    int ops, reductions, large_reads;
    const node *fresh; /* of all that it reads and writes, what L2 should keep longest */
    int visit;         /* scratch for searches */
} group;

typedef struct {
    LIST(const node *) users;
    /* Stored values have storage, though fusion may leave it unused. All other nodes are computed
     * again inside each reader. */
    bool stored;
    bool assembled; /* a cat whose parts are written straight into it, so it has no kernel */
    int ops;        /* in its expression */
    const node *sums_bands_of; /* the op in whose epilogue this reduction should run, if any */
    const node *adds_up;       /* the same for a running sum */
    LIST(reading) reads;
    LIST(const node *) readers; /* in graph order */
    view *storage;              /* NULL unless it is stored */
    bool shares_storage; /* with an output, a variable or another value; so it is always written */
    const node *overwriter; /* the value that takes over its storage */
    const node *covered;    /* the one whose storage it may take over, without reading it */
    bool cached;            /* it is the next group's `fresh` */
    bool descends;          /* a product that makes its last rows first */
    group *group;
} value_plan;

/* Independent groups that may share launches. */
typedef struct {
    LIST(group *) groups;
} wave;

typedef struct {
    arena *memory;
    const inductor_options *options;
    const graph *graph;
    value_plan *values; /* by node id */
    program *code;      /* with the buffers so far, and at last the launches */
    LIST(group *) groups;
    LIST(wave) waves;
} plan;

/* Ops that run early so as to be together, and ops that wait for each other. */
enum { BUNDLES_HASTENED = 1, BUNDLES_DELAYED = 2, ALL_BUNDLES = 3 };
/* Added once, twice or thrice: none waits in the first eighth, quarter or half of backward. */
enum { LATER_DELAY = 4, LATEST_DELAY = 3 };

void choose_stored_values(plan *self);
void find_reads(plan *self);

/* Gives every stored value its storage and returns NULL; or, if an operand or an output cannot lie
 * where it must, returns a graph with copies added, for which planning has to start again. */
graph *assign_storage(plan *self);

void make_groups(plan *self); /* one for each stored value */
void fuse_groups(plan *self);
unsigned bundle_alike_ops(plan *self, unsigned kinds); /* returns the kinds that it made */
void schedule_groups(plan *self);
void keep_products_cached(plan *self);

/* Empties `gone` into `kept`, whose position stays. */
void merge_groups(plan *self, group *kept, group *gone, const domain *space);
void drop_empty_groups(plan *self);

/* Of an opaque op, with its operands and results as they lie. It has no assembly. */
site site_of_group(const plan *self, const group *fused);

/* Completes a rider of which the group and the carrier are given. False if it cannot ride there. */
bool place_rider(const plan *self, int longest_reach, rider *own);

/* To its riders, a carrier is a matrix. That of attention has a row for each position, in which the
 * heads lie side by side. */
static inline size carrier_rows(const node *carrier)
{
    const size *sizes = carrier->shape->sizes;
    return carrier->shape->rank == 2 ? sizes[0] : size_mul(sizes[0], sizes[2]);
}

static inline size carrier_width(const node *carrier)
{
    const size *sizes = carrier->shape->sizes;
    return carrier->shape->rank == 2 ? sizes[1] : size_mul(sizes[1], sizes[3]);
}

/* The window that consists of `count` rising stretches of `length` columns, if there is one. */
bool fit_window(const int64_t *starts, int64_t count, int64_t length, int64_t width,
                column_window *window);

/* The columns of a product, and of its epilogue, that more than its riders read. */
column_window kept_columns(const plan *self, const group *product);

/* Whether a group's member must reach its storage. */
bool is_needed_outside(const plan *self, const node *member);

/* Whether the emitters compute this stored value. */
bool is_generated(const plan *self, const node *op);

/* The op that writes a value: itself, unless it is one result of several. */
static inline const node *maker_of(const node *value)
{
    return value->op == OP_RESULT ? value->in[0] : value;
}

static inline bool takes_matrices(const node *op)
{
    return provider_of(op) && provider_of(op)->takes_matrices;
}

/* Whether it is a copy of a matrix of bytes, whose storage has its columns contiguous. */
bool is_stored_by_columns(const plan *self, const node *value);

domain domain_of(const node *stored);
