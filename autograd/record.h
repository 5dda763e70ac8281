/* The inside of a tape, shared by the files that record ops.
 *
 * The tape's graph is pure. A tensor is a base, or a chain of views that ends in one, and a write
 * gives the base a new node. Mixed precision comes later, by replaying the graph with 16-bit
 * matmuls, so a composite says where its precision matters: tensor_widen, tensor_pin and
 * reel_cast_like are recorded even where they change nothing yet. */
#pragma once

#include "autograd/tape.h"
#include "autograd/training.h"
#include "core/build.h"

#include <reel/nn.h>

typedef struct scope {
    const char *path;   /* "h.3/mlp", for messages */
    const char *prefix; /* "h.3.mlp.", for names */
    struct scope *outer;
} scope;

/* A scan whose body is being recorded. */
typedef struct open_scan {
    const struct open_scan *outer;
    int depth;
} open_scan;

struct reel_tape {
    arena memory;
    tape_setup setup;
    graph *graph; /* its outputs are the named ones; tape_finish adds the writes */
    bool training, failed;
    scope *scope;
    map input_names, output_names, tensor_by_variable;
    tensor_list variables, parameters;

    map token_by_size, size_by_token;
    LIST(int64_t) tokens;

    variable *random_counter;
    node *random_key;
    uint64_t random_streams;

    node *update_gate;          /* see tape_begin_update */
    reel_storage state_storage; /* see tape_store_state */
    bool updates_early;
    map update_owners;
    bool in_callback;     /* of an attention */
    map inlined_in_masks; /* by id: the nodes that attentions compute for themselves */
    const open_scan *scan;
};

/* Whether this thread has given reel_output a NULL, which leads to no tape, since it last began a
 * tape. It tells a mistake from a tape that is only meant to declare variables. */
extern _Thread_local bool thread_lost_an_output;

typedef enum {
    VIEW_RESHAPE,
    VIEW_PERMUTE,
    VIEW_EXPAND,
    VIEW_SLICE,
    VIEW_INDEX,
    VIEW_MASK
} view_kind;

/* How a view is read from its parent. */
typedef struct {
    view_kind kind;
    shape shape;
    size strides[REEL_MAX_RANK]; /* as PyTorch's would be: they decide which reshapes copy */
    int8_t order[REEL_MAX_RANK]; /* PERMUTE */
    int axis;                    /* SLICE, INDEX */
    size start;                  /* SLICE */
    int64_t step;                /* SLICE */
    node *selector;              /* INDEX: the positions; MASK: what is inside */
} view_step;

typedef struct reading {
    node *value;
    const struct reading *earlier;
} reading;

struct reel_tensor {
    reel_tape *tape;
    const reading *latest; /* every value that it has had, for reel_grad */
    reel_tensor *base;     /* itself, unless it is a view */

    /* Of a base. */
    node *source; /* of an input or a variable: its value at the start of the run */
    bool read_only, trained;
    const open_scan *made_in;
    const micro_step_flags *update; /* of a parameter; see tensor_note_update */

    /* Of a view. */
    reel_tensor *parent, *child; /* `child` is scratch for walking down the chain */
    const view_step *view;
    const reading *base_seen; /* what `latest` was read from */
};

/* A public op on its way to being recorded, so that a failure can name it and its operands. */
typedef struct {
    reel_tape *tape; /* NULL if the call has failed already */
    const char *name;
    reel_tensor *const *operands;
    int count;
} call;

call call_on(reel_tape *tape, const char *name);
call call_with(const char *name, reel_tensor *const *operands, int count);
#define CALL(name, ...)                                                                            \
    call_with(name, (reel_tensor *const[]){__VA_ARGS__},                                           \
              (int)(sizeof((const void *[]){__VA_ARGS__}) / sizeof(const void *)))

/* Sets the error "scope: op(operands): reason", and gives NULL. */
reel_tensor *call_fail(const call *op, const char *format, ...) PRINTF_LIKE(2, 3);
reel_status call_status(const call *op);
/* A new base that holds `value`, or NULL if anything has failed. */
reel_tensor *call_result(const call *op, node *value);

/* Each checks an argument and is false if the call has failed, here or before. */
#define call_require(op, condition, ...)                                                           \
    ((condition) ? tape_ready((op)->tape) : (call_fail(op, __VA_ARGS__), false))
bool call_axis(const call *op, int *axis, int rank); /* and makes it count from the first */
bool call_in_range(const call *op, const char *what, int64_t value, int64_t least, int64_t most);
bool call_dtype(const call *op, reel_dtype dtype);
bool call_real(const call *op, const reel_tensor *x);
bool call_integer(const call *op, const reel_tensor *x);
bool call_name(const call *op, const char *name);
bool call_broadcast(const call *op); /* all its operands together */
bool call_fits(const call *op, const reel_tensor *x, const shape *into); /* x broadcasts to it */
bool call_offset(const call *op, int64_t given, size *result);           /* a number or a token */
bool call_size(const call *op, int64_t given, size *result);             /* never negative */
bool call_shape(const call *op, reel_shape given, shape *result);
bool call_not_token(const call *op, double value); /* nor anything that C made of one */

bool tape_find_token(const reel_tape *tape, int64_t token, size *result);
int64_t tape_token(reel_tape *tape, size extent); /* a plain number where it can be */
node *tape_random_key(const call *op);

node *tensor_read(reel_tensor *x); /* its value at this point of the tape */
reel_tensor *tensor_write(const call *op, reel_tensor *x, node *value); /* which must fit x */
reel_tensor *tensor_view(const call *op, reel_tensor *parent, const view_step *step);

static inline const shape *tensor_shape(const reel_tensor *x)
{
    return x->latest->value->shape;
}

/* 0 for NULL, so that a call can look at it before it knows that it has failed. */
static inline int tensor_rank(const reel_tensor *x)
{
    return x ? tensor_shape(x)->rank : 0;
}

static inline bool tensor_is_real(const reel_tensor *x)
{
    return dtype_is_real(reel_dtype_of(x));
}

/* x less its mean along an axis, and the sum of their squares. The mean's rounding is taken out of
 * both, so a constant gives zeros however large it is. */
typedef struct {
    reel_tensor *offsets, *sum_of_squares;
} centred;
centred tensor_centre(reel_tensor *x, int axis);

/* Precision. */
reel_tensor *tensor_pin(reel_tensor *x);        /* real, and f32 at least under mixed precision */
reel_tensor *tensor_as_product(reel_tensor *x); /* a copy, narrowed where a matmul's result is */
/* Bring what was computed from tensor_widen(x) back to x's dtype. Under mixed precision the first
 * follows x, and the second stays in f32, for the ops on torch.autocast's f32 list. An integer x
 * leaves y as it is. */
reel_tensor *tensor_narrow(reel_tensor *y, reel_tensor *x);
reel_tensor *tensor_restore(reel_tensor *y, reel_tensor *x);

/* A number that leaves x's dtype alone when they meet. */
reel_tensor *tensor_number(reel_tensor *x, double value);
/* 0, 1, 2, ... along one axis of x, with size 1 on the others. */
reel_tensor *tensor_positions(reel_tensor *x, int axis);
/* A table, shaped to broadcast against x with its last axis along `axis`. */
reel_tensor *tensor_along(reel_tensor *table, const reel_tensor *x, int axis);
/* x as a base of its own: what a composite returns when its last op was a view. */
reel_tensor *tensor_own(reel_tensor *x);

/* A derivative of a composite's own: record y, then its upstream, then dx from that. */
reel_tensor *tensor_upstream(reel_tensor *y);
reel_tensor *tensor_routed_upstream(reel_tensor *y); /* see ARGUMENT_ROUTED_UPSTREAM */
reel_tensor *tensor_derive(reel_tensor *y, reel_tensor *upstream, reel_tensor *x, reel_tensor *dx);
