/* Foresees which sums a product's epilogue will be able to start.
 *
 * A sum down columns first adds up bands of a few rows, and one along rows adds up runs of a few
 * columns. Both lie within any tile. That is an ordinary row reduction, so any kernel can run it if
 * the epilogue does not after all. */
#include "inductor/launch/provider.h"
#include "inductor/rewrite/rewrite.h"

/* The latest of the ops that a value's expression reads from memory. */
typedef struct {
    const node *op;
    bool in_place; /* each element of the value reads the same element of it */
    bool mixed;    /* it also reads more than scalars from elsewhere */
} source;

static bool keeps_places(const node *op, const node *input)
{
    if (!size_equal(shape_elements(op->shape), shape_elements(input->shape)))
        return false;
    return node_class(op) == CLASS_POINTWISE || op->op == OP_RESHAPE ||
           (op->op == OP_SLICE && op->is.window.stride == 1);
}

static source source_of(const node *op, const source *all)
{
    const op_class class = node_class(op);
    const bool made = is_opaque(op) || op->op == OP_RESULT || class == CLASS_REDUCTION;
    if (class != CLASS_POINTWISE && class != CLASS_VIEW && class != CLASS_MOVE)
        return (source){made ? op : NULL, true, !made && node_elements(op) > 1};
    source latest = {0};
    bool mixed = false;
    for (int i = 0; i < op->in_count; i++) {
        source its = all[op->in[i]->id];
        its.in_place &= keeps_places(op, op->in[i]);
        mixed |= its.mixed || (its.op && latest.op && its.op != latest.op);
        if (its.op == latest.op)
            latest.in_place &= its.in_place;
        else if (its.op && (!latest.op || its.op->id > latest.op->id))
            latest = its;
    }
    latest.mixed = mixed;
    return latest;
}

const node **find_summed_ops(const graph *old)
{
    source *all = NEW_ARRAY(old->memory, source, old->nodes.count);
    const node **summed = NEW_ARRAY(old->memory, const node *, old->nodes.count);
    FOR_EACH (at, old->nodes) {
        const node *op = *at;
        all[op->id] = source_of(op, all);
        if (op->op != OP_SUM || dtype_computed(op->dtype) != REEL_F32)
            continue;
        const source from = all[op->in[0]->id];
        /* The update may hand the gradient's norm over to backward, but none of its own state. */
        if (from.op && from.in_place &&
            (from.op->phase == op->phase ||
             (op->phase == PHASE_UPDATE && from.op->phase == PHASE_BACKWARD && !from.mixed &&
              size_is(shape_elements(op->shape), 1))))
            summed[op->id] = from.op;
    }
    return summed;
}

bool can_sum_bands(const target *on, const node *op, size band, size columns)
{
    const provider *by = is_opaque(op) ? provider_of(op) : NULL;
    return by && by->sums_bands &&
           (size_is(band, TALLEST_BAND) || size_is(band, TALLEST_BAND / 2) ||
            size_is(band, TALLEST_BAND / 4)) &&
           by->sums_bands(on, op, band) &&
           size_equal(columns, op->shape->sizes[op->shape->rank - 1]);
}

int64_t band_for(const target *on, const node *op, size length, size columns)
{
    for (int64_t band = TALLEST_BAND; band > 1; band /= 2)
        if (size_divides(size_of(band), length, NULL) &&
            can_sum_bands(on, op, size_of(band), columns))
            return band;
    return 0;
}

bool can_sum_runs(const target *on, const node *op, size run, size step)
{
    const provider *by = is_opaque(op) ? provider_of(op) : NULL;
    return by && by->sums_bands && size_is(run, SUMMED_RUN) && size_is(step, 1) &&
           by->sums_bands(on, op, size_of(1)) &&
           size_divides(run, op->shape->sizes[op->shape->rank - 1], NULL);
}

int64_t summing_blocks(const target *on, const node *op, size columns)
{
    const provider *by = is_opaque(op) ? provider_of(op) : NULL;
    return by && by->summing_blocks && size_equal(columns, op->shape->sizes[op->shape->rank - 1])
               ? by->summing_blocks(on, op)
               : 0;
}
