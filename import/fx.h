/* PyTorch's graph, as an exported program holds it: operators in order, over named slots.
 *
 * Reading checks all that recording relies on: every slot is defined once, before it is used, and
 * every tensor's slot says what PyTorch computed for it. */
#pragma once

#include "core/arena.h"
#include "formats/stored_tensor.h"

struct json_t;

typedef struct {
    reel_dtype dtype;
    bool is_short;                          /* it has 16-bit integers, which are held in i32 */
    const char *unsupported;                /* what reel lacks to hold it, or NULL */
    reel_shape shape;                       /* a dynamic size is the sample's */
    const char *symbols[REEL_MAX_RANK];     /* the expression of each dynamic size, else NULL */
    int64_t strides[REEL_MAX_RANK], offset; /* in elements */
    bool requires_grad;
} fx_type;

typedef struct {
    const char *name;
    int number;          /* within its graph */
    const fx_type *type; /* NULL unless it is a tensor */
    int uses;
    bool written;   /* in place, itself or through a view that is made of it */
    bool only_view; /* nothing else that is ever read shares its storage */
} fx_slot;

typedef enum {
    FX_NONE, /* also devices and layouts, which mean nothing here */
    FX_BOOL,
    FX_INT, /* while recording, it may be a size token */
    FX_REAL,
    FX_STRING,
    FX_LIST,
    FX_GRAPH,
    FX_SLOT,   /* only in the file */
    FX_TENSOR, /* only while recording */
    FX_OTHER,  /* of a kind that no operator here takes */
} fx_kind;

typedef struct fx_value {
    fx_kind kind;
    int64_t integer; /* also a bool */
    double real;
    const char *string;
    struct fx_value *items;
    int count;
    struct fx_graph *graph;
    fx_slot *slot;
    reel_tensor *tensor;
    bool detached;        /* it shares the tensor's storage, but passes no gradient on to it */
    int64_t spacing;      /* if not 0, the tensor is known to hold 0, spacing, 2 spacing, ... */
    reel_tensor *history; /* takes the gradient instead, if it is detached and gets written */
} fx_value;

typedef struct {
    const char *name; /* as in the operator's schema; arguments at their defaults are left out */
    fx_value value;
} fx_argument;

typedef LIST(fx_value) fx_values;

typedef struct {
    const char *target; /* "aten.add.Tensor" */
    const char *module; /* "encoder.layer.0.attention", or "" */
    LIST(fx_argument) arguments;
    fx_values results; /* slots, or nothing for a result that is None; lists are flattened */
    const struct aten_operator *row;
    bool in_place;   /* the result is written to an argument */
    int destination; /* the position of that argument: the first, or `out` */
    bool copies;     /* its row is that of a view, but it makes a new tensor */
} fx_node;

typedef struct fx_graph {
    fx_values inputs, outputs;
    LIST(fx_node) nodes;
    int slot_count;
} fx_graph;

/* These run under error_guard, and end it if the file at `path` is damaged. */
fx_graph *fx_read_graph(const struct json_t *graph, const char *path, arena *memory);
fx_type fx_read_type(const struct json_t *meta, const char *path, arena *memory);
_Noreturn void fx_damaged(const char *path, error_slot *error, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Gives every node its row of the operator table, and every slot its `written` and `only_view`.
 * Under error_guard, it fails with a list of all the operators that reel lacks. */
void fx_bind_operators(fx_graph *graph, const char *path, arena *memory);

bool fx_makes_view(const fx_node *node);
bool fx_is_contiguous(const fx_type *type);
bool fx_is_static(const fx_type *type);
