/* What the interpreter's files share: dense host tensors, and one op about to run on them. */
#pragma once

#include "core/build.h"
#include "core/evaluate.h"
#include "interpreter/interpreter.h"

typedef struct {
    reel_dtype dtype; /* as held: f64 for every real in a wide run */
    int rank;
    int64_t sizes[REEL_MAX_RANK];
    int64_t count;
    void *elements;
} tensor;

typedef struct {
    const node *op;
    const tensor **in;
    tensor *out; /* one for each result, zeroed */
    const int64_t *dims;
    bool wide;
    arena *scratch; /* freed after the op; an error_guard is running */
} operation;

static inline reel_dtype held_dtype(reel_dtype dtype, bool wide)
{
    return wide && dtype_is_real(dtype) ? REEL_F64 : dtype;
}

static inline scalar tensor_get(const tensor *from, int64_t at)
{
    return scalar_load(from->elements, from->dtype, at);
}

static inline void tensor_set(const tensor *to, int64_t at, scalar value)
{
    scalar_store(to->elements, to->dtype, at, value);
}

/* Sums and products of reals are taken on f64 copies, and rounded once. */
double *load_wide(const operation *at, const tensor *from);
void store_rounded(const tensor *to, const double *from);
void add_scaled(double *restrict to, const double *restrict from, double scale, int64_t count);

/* One element of a constant, size or pointwise op. A bad index ends the run. */
scalar compute_element(const operation *at, const node *op, scalar *operands);

void run_elementwise(const operation *at); /* generators and pointwise ops */
void run_reduction(const operation *at);
void run_peak(const operation *at);
void run_view(const operation *at);       /* and pad */
void run_along_axis(const operation *at); /* cat, gather, scatter, cumsum and argsort */
void run_ctc_paths(const operation *at);
void run_matmul(const operation *at);
void run_grouped(const operation *at);
void run_scaled_matmul(const operation *at);
void run_convolution(const operation *at);
void run_attention(const operation *at);
void run_scan(const operation *at, const interpreter *outer);

/* Runs `body` as `outer` would. `io` gives its arguments and takes its outputs, as they are held.
 */
interpreter *interpreter_of_body(const interpreter *outer, const graph *body,
                                 interpreter_options io);
