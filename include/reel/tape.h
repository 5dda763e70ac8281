/* Tapes: what a computation reads, what it gives, and its gradients.
 *
 * A tape means what its calls would do if each ran at once, in the order recorded. It owns its
 * tensors and the strings that they return, and copies every name and array that it is given.
 *
 * A failed call sets the context's error and returns NULL, a status, or -1 for a size.
 * NULL passes through every call, so build the whole model and check reel_error once.
 * A tape on which recording failed never compiles. */
#ifndef REEL_TAPE_H
#define REEL_TAPE_H

#include <reel/types.h>

REEL_BEGIN_API

#define REEL_MAX_NODES 1000000               /* primitive ops on one tape */
#define REEL_MAX_ELEMENTS (INT64_C(1) << 48) /* in one tensor */
#define REEL_MAX_NAME 1024                   /* bytes in a name, with its scopes */

/* An empty tape, or NULL with the error set. The context frees it unless reel_tape_free does. */
reel_tape *reel_tape_new(reel_context *ctx);
/* Frees the tape with its tensors and optimizers. Steps compiled from it stay valid. */
void reel_tape_free(reel_tape *tape);
/* Chooses what dropout and batch norm record from here on. A tape starts in training. */
void reel_tape_set_training(reel_tape *tape, bool training);
bool reel_tape_is_training(const reel_tape *tape);
/* Whether a step's `precision` applies to what is recorded from here on, as it does at first. While
 * it is off, products and sums have their recorded dtypes, as in torch.autocast(enabled=False). */
void reel_tape_set_autocast(reel_tape *tape, bool enabled);
bool reel_tape_is_autocast(const reel_tape *tape);

/* Scopes nest, and prefix the names of variables: inside "h.3" and "mlp", the name "fc.weight"
 * means "h.3.mlp.fc.weight". A name that starts with '/' ignores them. Error messages and kernels
 * name their scope; inputs, outputs and dims have none. The format is printf's. */
reel_status reel_scope_begin(reel_tape *tape, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
reel_status reel_scope_end(reel_tape *tape);

/* Data that reel_feed supplies. Writes to it last for that run only. */
reel_tensor *reel_input(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape);
/* Makes x, as it is at this point of the tape, available to reel_fetch. */
reel_status reel_output(reel_tensor *x, const char *name);

/* Starting values. Random ones depend on the context's seed and the variable's name alone. */
reel_init reel_init_constant(double value);
reel_init reel_init_normal(double mean, double deviation);
reel_init reel_init_uniform(double low, double high);
/* A matrix with orthonormal rows or columns, times the gain. The axes after the first are one. */
reel_init reel_init_orthogonal(double gain);

/* Variables live in the context under their names, and in-place writes to them last. Asking again
 * for a name, on any tape, gives the same storage; another dtype or shape is an error. Optimizers
 * train parameters. State is saved but not trained; transient state (a KV cache) is neither. */
reel_tensor *reel_param(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape,
                        reel_init init);
reel_tensor *reel_state(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape,
                        reel_init init);
reel_tensor *reel_transient(reel_tape *tape, const char *name, reel_dtype dtype, reel_shape shape,
                            reel_init init);
/* A variable that some tape has already declared, such as a layer's "fc1.weight". */
reel_tensor *reel_variable(reel_tape *tape, const char *name);
/* The parameters that this tape has asked for so far, in that order. */
int reel_param_count(const reel_tape *tape);
reel_tensor *reel_param_at(reel_tape *tape, int index);

/* A size that is set at run time, from 0 to `most`, where it starts. The result is a token that
 * stands wherever a size may, and in reel_int. It is not the number: compute with reel_size_*.
 * The result of C arithmetic on a token, or of its truncation to int, is refused as a size, and to
 * that end a tape with dims takes no plain size of 2^30 or more. Nothing can catch 1.0 / token: for
 * the number as a tensor, use reel_int. */
int64_t reel_dim(reel_tape *tape, const char *name, int64_t most);
/* Arithmetic on sizes and tokens. Division rounds down. */
int64_t reel_size_add(reel_tape *tape, int64_t a, int64_t b);
int64_t reel_size_sub(reel_tape *tape, int64_t a, int64_t b);
int64_t reel_size_mul(reel_tape *tape, int64_t a, int64_t b);
int64_t reel_size_div(reel_tape *tape, int64_t a, int64_t b);
int64_t reel_size_min(reel_tape *tape, int64_t a, int64_t b);
int64_t reel_size_max(reel_tape *tape, int64_t a, int64_t b);
/* A number that the size never exceeds, by the dims' bounds. A plain size gives itself. */
int64_t reel_size_most(reel_tape *tape, int64_t token);

/* Facts about a tensor. A size that depends on a dim is a token. */
int64_t reel_size(const reel_tensor *x, int axis);
reel_shape reel_shape_of(const reel_tensor *x);
reel_dtype reel_dtype_of(const reel_tensor *x); /* as recorded, before any mixed precision */
reel_tape *reel_tape_of(const reel_tensor *x);
const char *reel_name_of(const reel_tensor *x);  /* of an input or a variable; otherwise "" */
const char *reel_describe(const reel_tensor *x); /* such as "f32[8,length,768]" */

/* The gradient of a one-element loss by x; zeros if the loss does not depend on x. It is a tensor
 * like any other, and all gradients of one loss share one backward. It uses the values that each
 * op read, whatever is written later; for an input or a variable, x means its value at the start
 * of the run. With several ranks, a parameter's gradient is the mean over them. A gradient has a
 * gradient too; through attention, that one keeps all the scores in memory. */
reel_tensor *reel_grad(reel_tensor *loss, reel_tensor *x);
/* The same for any y, given the caller's own gradient by y. */
reel_tensor *reel_grad_with(reel_tensor *y, reel_tensor *upstream, reel_tensor *x);
/* The value of x, through which no gradient flows. It is a copy: writes to it leave x alone. */
reel_tensor *reel_detach(reel_tensor *x);

/* y with a derivative of your own. `derivative` runs while recording, once for each input, and
 * uses ordinary ops to turn the gradient by y into the gradient by inputs[input]. */
typedef reel_tensor *reel_derivative(reel_tensor *upstream, int input, void *user);
reel_tensor *reel_custom_grad(reel_tensor *y, reel_tensor *const *inputs, int count,
                              reel_derivative *derivative, void *user);

/* A loop whose body is recorded once; docs/scan.md has examples. Each list ends at its first NULL.
 *
 * Give reel_scan the first carries, and inputs that have the steps along one axis. The body gets
 * one step's carries and inputs, and its index as an i64 scalar. It replaces the carries, which
 * keep their dtypes and shapes, and sets any outputs. Afterwards `values` has the last carries and
 * each output stacked along that axis, or NULL for them all if the call failed.
 *
 * The body may read any tensor and declare variables, and all of them get their gradients. It
 * draws new random numbers at each step. It can write in place only to its own tensors. */
#define REEL_MAX_SCANNED 16
typedef struct {
    reel_tensor *carries[REEL_MAX_SCANNED], *inputs[REEL_MAX_SCANNED], *outputs[REEL_MAX_SCANNED];
} reel_scan_values;
typedef void reel_scan_body(reel_scan_values *step, reel_tensor *index, void *user);
typedef struct {
    int axis;       /* of the inputs and the outputs */
    bool reverse;   /* from the last index to the first; each output stays at its step's index */
    int64_t length; /* a token is fine; default: that of the inputs */
    uint64_t reserved[8];
} reel_scan_options;
reel_status reel_scan(reel_scan_values *values, reel_scan_body *body, void *user,
                      const reel_scan_options *options);

/* A kernel of your own as an op; docs/extending.md gives the signatures of its sources. Operands
 * and results are dense. It has no derivative until reel_custom_grad gives it one. */
typedef struct {
    const char *name;        /* of the function that the sources define */
    const char *cuda_source; /* needed to run on a GPU */
    const char *c_source;    /* needed to run on the CPU */
    int64_t blocks;          /* of the CUDA launch; a token is fine; default 1 */
    int threads;             /* in a block; default 256 */
    uint64_t reserved[8];
} reel_kernel_options;
/* On entry each of `results` is any tensor of the wanted dtype and shape, such as an input or
 * reel_zeros. On return it is the kernel's result, or NULL after a failure. */
reel_status reel_kernel(reel_tensor *const *inputs, int input_count, reel_tensor **results,
                        int result_count, const reel_kernel_options *options);

REEL_END_API

#endif
