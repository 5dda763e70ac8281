/* How a symbolic size is represented; for core/size*.c and core/codec.c alone. */
#pragma once

#include "core/size.h"

enum { MOST_FACTORS = 12 };

typedef struct {
    int64_t least, most;
} interval;

typedef enum { FACTOR_DIM, FACTOR_DIV, FACTOR_MIN, FACTOR_MAX } factor_kind;

typedef struct {
    factor_kind kind;
    int id; /* in order of creation */
    int dim;
    size a, b;
    interval range;
    int weight; /* the factors in its printed form */
} factor;

/* Factors are sorted by id, and the unused places are NULL. */
typedef struct {
    int64_t coefficient;
    const factor *factors[MOST_FACTORS + 1];
} term;

/* Sorted by falling degree and then by factors, an order that multiplication keeps. */
struct size_terms {
    size_table *table;
    interval range;
    int weight, count;
    term items[];
};
