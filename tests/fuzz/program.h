/* One random program while it is being recorded. */
#pragma once

#include "tests/fuzz/generator.h"

typedef struct {
    reel_tensor *tensor;
    precision *known; /* shared with its views, so a write loosens them all */
    bool writable, contiguous, used;
} value;

typedef struct {
    batch *batch;
    reel_tape *tape;
    uint64_t seed, draws;
    int64_t most_elements;
    int names;
    bool first_order_only, has_half;
    LIST(value *) values;
} program;

int below(program *p, int64_t limit);
bool one_in(program *p, int odds);
#define ANY_OF(p, array) ((array)[below(p, COUNT_OF(array))])

int rank_of(const value *x);
int64_t size_at(const value *x, int axis); /* a number or a token */
int64_t most_at(const value *x, int axis);
int64_t most_elements(const value *x);
bool is_fixed(const value *x, int axis); /* at compile time, and not empty */
bool is_real(const value *x);
bool is_bool(const value *x);

int64_t any_size(program *p, int64_t most);
reel_dtype any_dtype(program *p);
value *new_source(program *p, reel_dtype dtype, reel_shape shape);
reel_tensor *new_indices(program *p, reel_shape shape, int64_t limit); /* from 0 to limit - 1 */
value *pick(program *p);
value *partner(program *p, const value *x, bool fits_in); /* one that broadcasts with, or to, x */
value *as_number(program *p, value *x);                   /* not bool */
value *as_real(program *p, value *x);

precision either(const value *a, const value *b);
precision inexact(precision from, double bound);
precision settled(const program *p, reel_tensor *tensor,
                  precision known);                              /* as the tensor holds it */
value *result(program *p, reel_tensor *tensor, precision known); /* scaled down if it is large */
value *view(program *p, value *base, reel_tensor *tensor, bool writable, bool contiguous);
value *at_most(program *p, value *x, double bound);
void output(program *p, reel_tensor *tensor, precision known);

/* Each records an op on x, or nothing if it has none that suits x. */
typedef void step(program *p, value *x);
step step_arithmetic, step_discontinuous, step_smooth, step_edge, step_cast, step_generate;
step step_bytes, step_reduce, step_normalise, step_loss, step_matmul, step_route, step_attention;
step step_scan, step_convolve, step_resample;
step step_view, step_arrange, step_index, step_write;
