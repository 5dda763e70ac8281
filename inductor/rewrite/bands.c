/* Foresees which sums a product will be able to start: those of its result, in its epilogue, and
 * those of its left operand, as that passes through.
 *
 * A sum down columns first adds up bands of a few rows, and one along rows adds up runs of a few
 * columns. Both lie within any tile. That is an ordinary row reduction, so any kernel can run it if
 * the product does not after all. */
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

static const node *widened_from(const node *value)
{
    while (value->op == OP_RESHAPE ||
           (value->op == OP_SLICE && keeps_places(value, value->in[0])) ||
           (value->op == OP_CAST && value->dtype == REEL_F32))
        value = value->in[0];
    return value;
}

const operand_place *find_summed_operands(const graph *old)
{
    operand_place *read_by = NEW_ARRAY(old->memory, operand_place, old->nodes.count);
    operand_place *places = NEW_ARRAY(old->memory, operand_place, old->nodes.count);
    FOR_EACH (at, old->nodes)
        for (int i = 0; (*at)->op == OP_MATMUL && !has_addend(*at) && i < (*at)->in_count; i += 2)
            if (dtype_is_half((*at)->in[i]->dtype))
                read_by[widened_from((*at)->in[i])->id] = (operand_place){*at, i / 2};
    FOR_EACH (at, old->nodes) {
        if ((*at)->op != OP_SUM)
            continue;
        const operand_place place = read_by[widened_from((*at)->in[0])->id];
        if (place.product && place.product->phase == (*at)->phase)
            places[(*at)->id] = place;
    }
    return places;
}

bool can_sum_operand(const target *on, operand_place place, size band, size columns)
{
    const shape *operand = place.product->in[2 * (size_t)place.term]->shape;
    return size_is(band, TALLEST_BAND) &&
           size_is(shape_product(operand, 0, operand->rank - 2), 1) &&
           size_equal(columns, operand->sizes[operand->rank - 1]) &&
           provider_of(place.product)->sums_operands(on, place.product);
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
