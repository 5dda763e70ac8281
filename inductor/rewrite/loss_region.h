/* The values between a head's product and its gradients, and how each depends on the logits. */
#pragma once

#include "core/graph.h"

/* What a value as wide as the logits is, in all columns but its row's target. Here z is the logit,
 * and a and b are the row's own. */
typedef enum {
    FORM_OUTSIDE,
    FORM_OF_PRODUCT,  /* a function of the product's element and of its column, as z itself is */
    FORM_SHIFTED,     /* z + a */
    FORM_EXPONENTIAL, /* a exp(z), times a slope whose factors are functions of the product */
    FORM_RAISED,      /* a exp(z) + b, as with label smoothing */
    FORM_ZERO,
    FORM_TRANSPOSED, /* the gradient, on its way to a product over the rows */
    /* The ops that make narrower values of those: */
    FORM_LARGEST, /* z of a row */
    FORM_PICKED,  /* at the target */
    FORM_ROW_SUM,
    FORM_COLUMN_SUM, /* of the gradient, like the products */
    FORM_PRODUCT_OVER_COLUMNS,
    FORM_PRODUCT_OVER_ROWS,
} loss_form;

typedef struct slope_factor {
    const node *value;
    const struct slope_factor *next;
} slope_factor;

typedef struct {
    const node *product, *logits;
    const node *targets;  /* one column for each row */
    const node *gradient; /* by the product; NULL in a step that takes none */
    bool sums_logits;
    loss_form *forms; /* by id, like the slopes */
    const slope_factor **slopes;
    bool *early; /* by id: what the functions of the product and the targets need from outside */
} loss_region;

/* Whether everything that follows from the product has one of those forms, and whether the graph's
 * results would be the same if another number stood in for each row's largest logit. `found` is
 * zero, or left from an earlier call with this graph. */
bool find_loss_region(const graph *old, const node *product, loss_region *found);

static inline bool is_wide_form(loss_form form)
{
    return form >= FORM_OF_PRODUCT && form <= FORM_ZERO;
}

static inline const node *without_expansion(const node *value)
{
    return value->op == OP_EXPAND ? value->in[0] : value;
}

/* Whether an operand from outside is the same in all columns. Otherwise it is so in all rows. */
static inline bool serves_all_columns(const node *operand)
{
    operand = without_expansion(operand);
    return operand->op == OP_CONSTANT || size_is(node_width(operand), 1);
}
