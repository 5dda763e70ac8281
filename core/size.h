/* Symbolic sizes: integer polynomials over run-time dims, kept in a normal form.
 *
 * The factors of a term are dims, and the floor divisions, minima and maxima that bounds could not
 * decide. Polynomials are interned, so equal forms are equal pointers; a constant needs no table.
 */
#pragma once

#include "core/text.h"

typedef struct size_table size_table;

typedef struct {
    int64_t constant;
    const struct size_terms *terms; /* NULL for a constant */
} size;

typedef struct {
    const char *name;
    int64_t most;
    /* A kernel works it out, and later kernels read it from memory. To the host it is always
     * `most`, so no stride may depend on it, and a grid may have blocks to spare. */
    bool on_device;
} size_dim;

/* A tape makes one, and each step compiled from it holds a reference. */
size_table *size_table_new(error_slot *error);
size_table *size_table_retain(size_table *table);
void size_table_release(size_table *table);

/* Dims are numbered in order of creation, and range from 0 to `most`. */
size size_new_dim(size_table *table, const char *name, int64_t most);
/* The number of a dim that the compiler needs for itself, which is made if none has this name. */
int size_own_dim(size_table *table, const char *name, int64_t most, bool on_device);
size size_of_dim(size_table *table, int dim);
int size_dim_count(const size_table *table);
size_dim size_dim_at(const size_table *table, int dim);

static inline size size_of(int64_t constant)
{
    return (size){constant, NULL};
}

static inline bool size_is_constant(size a)
{
    return !a.terms;
}

/* True only if equal for all values of the dims. */
static inline bool size_equal(size a, size b)
{
    return a.constant == b.constant && a.terms == b.terms;
}

static inline bool size_is(size a, int64_t constant)
{
    return size_equal(a, size_of(constant));
}

/* Arithmetic saturates instead of overflowing. If memory runs out, the table's error is set. */
size size_add(size a, size b);
size size_sub(size a, size b);
size size_mul(size a, size b);
size size_floor_div(size a, size b); /* a divisor of 0 gives 0 */
size size_ceil_div(size a, size b);
size size_min(size a, size b);
size size_max(size a, size b);

size size_within(size a, int64_t most); /* a, which the caller knows to be from 0 to `most` */

static inline size size_modulo(size a, int64_t positive)
{
    const size whole = size_mul(size_floor_div(a, size_of(positive)), size_of(positive));
    return size_within(size_sub(a, whole), positive - 1);
}

/* Whether a = b * quotient can be shown for all values of the dims. `quotient` may be NULL. */
bool size_divides(size b, size a, size *quotient);

/* Bounds over all values of the dims; they may be loose. */
int64_t size_least(size a);
int64_t size_most(size a);
bool size_at_most(size a, size b); /* whether a <= b can be shown */

bool size_is_on_device(size a); /* whether it depends on such a dim */

int64_t size_evaluate(size a, const int64_t *dims);

void size_dump(size a, text *out); /* with the dims' names, for people */
/* As a 64-bit C expression over `dims[i]`, and the preludes' floor_div, minimum_integer and
 * maximum_integer. Anything but a plain number or dim is in parentheses. */
void size_emit(size a, text *out);

typedef struct {
    int rank;
    size sizes[REEL_MAX_RANK];
} shape;

extern const shape no_axes;

/* The one copy of a shape that the table holds. If memory runs out, it is no_axes, and the table's
 * error is set. */
const shape *size_table_share(size_table *table, const shape *extents);

size shape_product(const shape *extents, int first, int end); /* of the axes first <= axis < end */
size shape_elements(const shape *extents);
/* The shape that `a` and `b` broadcast to. False if there is none; `out` may be either. */
bool shape_broadcast(const shape *a, const shape *b, shape *out);
/* The fewest axes that either shape can be made from by merging neighbours and adding axes of 1.
 * False if there are none, as for [2, 3] and [3, 2], or too many. */
bool shape_common_split(const shape *a, const shape *b, shape *out);
/* For each axis of such a split, the one of `whole` that it is a part of. */
void shape_find_owners(const shape *whole, const shape *split, int *owners);
shape shape_of_constants(const reel_shape *constants);
bool shape_equal(const shape *a, const shape *b);
void shape_dump(const shape *extents, text *out); /* [8,length,768] */
