/* A cell is a scan's body whose rows never meet, and which multiplies them by one captured matrix.
 * All else in it is pointwise, or reduces, cuts or joins the columns of a row. A recurrent layer's
 * step is such a body, and so is its backward. */
#pragma once

#include "core/graph.h"

/* When a node is computed. Only START and FINISH lie between one step's product and the next. */
typedef enum {
    STAGE_NONE,
    STAGE_PREPARE, /* the product needs it, and it needs no carry */
    STAGE_START,   /* the rest of what the product needs */
    STAGE_OVERLAP, /* neither needs the other */
    STAGE_FINISH,  /* it needs the product */
} cell_stage;

typedef struct {
    const scan_attributes *is;
    const node *product;
    int64_t rows;
    int64_t width; /* a row of any value is one element, or a few pieces of so many */
    int reductions;
    cell_stage *stages; /* by id */
} cell;

/* False if the body is not of that kind. */
bool find_cell(const scan_attributes *is, arena *memory, cell *found);

static inline int64_t columns_of(const node *value)
{
    return value->shape->rank ? value->shape->sizes[value->shape->rank - 1].constant : 1;
}

/* Otherwise all rows share it. */
static inline bool has_rows(const node *value)
{
    return value->shape->rank == 2 && !size_is(value->shape->sizes[0], 1);
}
