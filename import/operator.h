/* What the rules of the operator table work with.
 *
 * A rule reads one node's arguments by their names in PyTorch's schema, records public ops, and
 * returns the result. Rules run under error_guard, so a bad argument ends them at once; a public op
 * that fails gives NULL, which passes through the rest.
 *
 * The file says what PyTorch computed, so the recorder does three things for every rule: it widens
 * operands to the result's dtype, as autocast and `dtype=` would; it converts each result to its
 * dtype; and it fails if a shape differs, or if the rule left an argument unread. */
#pragma once

#include "core/dtype.h"
#include "import/fx.h"

#include <math.h>
#include <reel/nn.h>

typedef struct {
    reel_tape *tape;
    arena *memory;
    const char *path; /* of the file */
    bool no_grad;
    bool file_has_wrong_shapes; /* from here on, through a known fault of PyTorch's tracing */
    int open_scopes;
    const fx_node *node; /* being recorded */
} recorder;

typedef struct {
    recorder *recorder;
    reel_tape *tape;
    const fx_node *node;
    int detail;          /* of the node's row */
    fx_value *arguments; /* the node's, with each slot replaced by its value */
    bool *read;
    fx_values results;
} aten_call;

typedef struct aten_operator {
    const char *name;
    reel_tensor *(*rule)(aten_call *op);
    /* For rules that serve several rows. */
    reel_tensor *(*unary)(reel_tensor *x);
    reel_tensor *(*binary)(reel_tensor *a, reel_tensor *b);
    reel_tensor *(*reduce)(reel_tensor *x, reel_axes axes);
    int64_t (*on_sizes)(reel_tape *tape, int64_t a, int64_t b);
    int detail;
    bool view;     /* the results share the first argument's storage */
    bool product;  /* autocast gives its operands 16 bits */
    bool in_place; /* although its name does not say so */
} aten_operator;

/* Details. That of a region is the position of the graph among its arguments. */
enum { REGION_OF_GRAD = 1, REGION_OF_AUTOCAST = 4 };
enum { ANTIALIASED = 16 }; /* added to a reel_interpolation */

#define OPERATOR(target, function, ...) reel_tensor *aten_##function(aten_call *op);
#include "import/operators.def"
#undef OPERATOR

/* Records a graph on one value for each of its inputs, and gives its outputs. */
fx_values record_graph(recorder *into, const fx_graph *graph, const fx_value *inputs);
/* A value's tensor, with the gradient that PyTorch would give it. */
reel_tensor *value_for_reading(const fx_value *value);

_Noreturn void call_refuse(const aten_call *op, const char *format, ...) PRINTF_LIKE(2, 3);

/* Arguments. One that is None counts as left out, and then `usual` is its value. A number may stand
 * for a tensor, and an integer for a list of one. */
typedef LIST(int64_t) int_list;
typedef LIST(reel_tensor *) tensors;
const fx_value *argument_named(aten_call *op, const char *name); /* NULL if left out */
const fx_value *argument_at(aten_call *op, int position);
void ignore_argument(aten_call *op, const char *name);
reel_tensor *value_tensor(const aten_call *op, const fx_value *value);
int64_t value_int(const aten_call *op, const fx_value *value);
reel_tensor *self_arg(aten_call *op);       /* the first argument, whatever its name */
reel_tensor *self_with_axis(aten_call *op); /* a scalar as a vector, for operators with a `dim` */
reel_tensor *tensor_at(aten_call *op, int position);
reel_tensor *tensor_arg(aten_call *op, const char *name);
reel_tensor *optional_arg(aten_call *op, const char *name);        /* NULL if left out */
tensors tensors_at(aten_call *op, int position);                   /* with NULL for None */
int64_t int_arg(aten_call *op, const char *name, int64_t usual);   /* may be a size token */
int64_t fixed_arg(aten_call *op, const char *name, int64_t usual); /* a plain number, below 2^30 */
double real_arg(aten_call *op, const char *name, double usual);
bool bool_arg(aten_call *op, const char *name, bool usual);
bool string_is(aten_call *op, const char *name, const char *text); /* false if left out */
int_list ints_arg(aten_call *op, const char *name);
reel_shape shape_arg(aten_call *op, const char *name);
/* Axes come back counted from the first. No axes mean all of them. */
int checked_axis(const aten_call *op, int64_t axis, int rank);
int axis_arg(aten_call *op, const char *name, int usual, int rank);
reel_axes axes_arg(aten_call *op, const char *name, int rank);
/* One plain number for each of `count` spatial axes, from a list of that many or of one. */
void spatial_arg(aten_call *op, const char *name, int count, int64_t usual, int64_t *values);

/* Results. A rule with several gives each in turn, and NULL for one that it does not compute. */
reel_tensor *give(aten_call *op, reel_tensor *result);
reel_tensor *give_value(aten_call *op, fx_value result);
bool result_is_used(const aten_call *op, int number);
const fx_slot *result_slot(const aten_call *op);             /* the first, which must be a tensor */
const fx_type *result_type(const aten_call *op, int number); /* NULL unless it is a tensor */
reel_dtype result_dtype(const aten_call *op);
const fx_type *self_type(const aten_call *op); /* as PyTorch saw the first argument */

/* Shapes, whose sizes may be tokens. */
static inline int rank_of(const reel_tensor *x)
{
    return reel_shape_of(x).rank;
}
bool size_is_token(reel_tape *tape, int64_t size);
int64_t fixed_size(const aten_call *op, const reel_tensor *x, int axis); /* fails on a token */
int64_t sizes_product(reel_tape *tape, reel_shape shape, int first, int end);
reel_shape broadcast_shape(reel_shape a, reel_shape b);
reel_shape with_size(reel_shape shape, int axis, int64_t size);
reel_tensor *move_axis(reel_tensor *x, int from, int to);
reel_tensor *along_axis(reel_tensor *vector, int axis, int rank); /* with size 1 on the others */
reel_tensor *positions_along(reel_tensor *x, int axis);           /* 0, 1, 2, ..., likewise */
reel_tensor *reduced(reel_tensor *kept, reel_axes axes, bool keep_axes);
/* Windows of `size` elements, `dilation` apart, along a new last axis. */
reel_tensor *sliding_windows(reel_tensor *x, int axis, int64_t size, int64_t step,
                             int64_t dilation);

/* x in f32 at least, whatever mixed precision makes of it. */
reel_tensor *widened(reel_tensor *x);
reel_tensor *times_int(reel_tensor *x, int64_t factor);
reel_tensor *plus_int(reel_tensor *x, int64_t addend);
reel_tensor *one_minus(reel_tensor *x);
reel_tensor *scaled_by_arg(aten_call *op, reel_tensor *x, const char *name); /* usually by 1 */
/* Integers of 8 and 16 bits are held in 32, and must wrap as their own would. */
reel_tensor *wrapped_to(reel_tensor *x, const fx_type *type);

/* What one family's rules lend to another's, or to the table. */
reel_tensor *fill_value(aten_call *op, const fx_value *value); /* for one side of reel_where */
reel_tensor *cosine_of(reel_tensor *a, reel_tensor *b, int axis, double least_length);
reel_tensor *x_log_y(reel_tensor *x, reel_tensor *y);
reel_tensor *safe_root(reel_tensor *x, double order); /* with no gradient at zero */
reel_tensor *vector_norm(reel_tensor *x, double order, reel_axes axes);
reel_tensor *diagonal_of(aten_call *op, reel_tensor *x, int64_t offset, int rows, int columns);
typedef reel_tensor *reduction_rule(reel_tensor *x, reel_axes axes);
reduction_rule product_over, any_over, all_over, logsumexp_over, count_nonzero_over, nansum_over,
    nanmean_over;
int64_t size_remainder(reel_tape *tape, int64_t a, int64_t b);
int64_t size_power(reel_tape *tape, int64_t base, int64_t exponent);
