/* Finds whether a group can ride on a carrier, and over which of its columns.
 *
 * The group is lowered over the carrier's rows. Where it reads the carrier then follows from its
 * own stretch and column alone, so each place can simply be worked out. */
#include "inductor/loops/lanes.h"

enum { FEWEST_USES = 2 }; /* of each element of a table */
enum { STRIP = 16 };      /* the rows that a warp takes together */

typedef struct {
    int64_t stretch, column;
} position;

static bool evaluate(const loop_index *at, position own, int64_t *result);

static bool evaluate_atom(const loop_value *atom, position own, int64_t *result)
{
    *result = atom->kind == VALUE_SEGMENT ? own.stretch : own.column;
    if (atom->kind != VALUE_DIGIT)
        return atom->kind == VALUE_SEGMENT || atom->kind == VALUE_COLUMN;
    if (!size_is_constant(atom->divisor) || !size_is_constant(atom->extent) ||
        !evaluate(atom->at, own, result))
        return false;
    *result /= atom->divisor.constant;
    *result = atom->wraps ? *result % atom->extent.constant : *result;
    return true;
}

/* False if it depends on more than the position. */
static bool evaluate(const loop_index *at, position own, int64_t *result)
{
    *result = at->constant.constant;
    for (int i = 0; i < at->count; i++) {
        int64_t atom;
        if (!size_is_constant(at->terms[i].factor) || !evaluate_atom(at->terms[i].atom, own, &atom))
            return false;
        *result += at->terms[i].factor.constant * atom;
    }
    return size_is_constant(at->constant);
}

static bool may_hold(const loop_value *mask, position own)
{
    int64_t place;
    if (mask && mask->kind == VALUE_OP && mask->op == OP_AND)
        return may_hold(mask->in[0], own) && may_hold(mask->in[1], own);
    return !mask || mask->kind != VALUE_WITHIN || mask->lanes != LANES_SAME ||
           !evaluate(mask->at, own, &place) || (place >= 0 && place < size_most(mask->extent));
}

/* The first column of the carrier's stretch that one of the loop's reads; or -1 if it reads
 * several, or none. */
static int64_t stretch_read_by(const loop *body, int64_t stretch, int reach)
{
    int64_t start = -1, place;
    for (position own = {stretch, 0}; own.column < reach / 2; own.column += RIDER_LANES) {
        FOR_EACH (each, body->values) {
            if ((*each)->kind != VALUE_STAGED || !may_hold((*each)->in[0], own))
                continue;
            if (!evaluate((*each)->at, own, &place) || place < 0 ||
                (start >= 0 && start != place - place % reach))
                return -1;
            start = place - place % reach;
        }
    }
    return start;
}

static bool may_be_heavy(const rider *own)
{
    return provider_of(maker_of(own->carrier))->takes_heavy_riders;
}

/* A rider has few warps to wait for memory with, so it may move only whole runs. Unless it may be
 * heavy, it reads only tables, which a cache holds. */
static bool moves_little(const loop *body, const rider *own)
{
    const double elements = (double)size_most(own->group->space.elements);
    FOR_EACH (each, body->values) {
        const loop_value *value = *each;
        if (value->kind == VALUE_STAGED && !is_aligned_run(body, value->at))
            return false;
        if (value->kind == VALUE_REDUCE && value->dtype != REEL_F32)
            return false;
        if (value->kind != VALUE_LOAD || value->lanes == LANES_SAME)
            continue;
        const loop_parameter *table = &body->parameters.items[value->parameter];
        if (!is_wide_load(body, value) ||
            (!may_be_heavy(own) &&
             FEWEST_USES * table->bytes > elements * (double)dtype_bytes(table->dtype)))
            return false;
    }
    FOR_EACH (store, body->stores)
        if (loop_is_aliased(body, store->parameter) ||
            (store->kind == STORE_PARTIAL &&
             (store->member->op != OP_SUM || store->member->dtype != REEL_F32)) ||
            (store->kind == STORE_ELEMENT &&
             !is_wide_access(body, store->parameter, store->at, NULL)))
            return false;
    return body->stores.count > 0;
}

static bool find_window(const loop *body, int64_t width, rider *own)
{
    const int64_t count = own->columns / own->reach;
    int64_t *starts = NEW_ARRAY(body->memory, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        starts[i] = stretch_read_by(body, i, own->reach);
        if (starts[i] < 0)
            return false;
    }
    return fit_window(starts, count, own->reach, width, &own->window);
}

static bool rows_fit(const domain *space, int reach)
{
    return !space->reduces_rows ||
           (size_is(space->step, 1) && size_is_constant(space->width) &&
            space->width.constant >= RIDER_LANES && reach % space->width.constant == 0);
}

/* Each multiprocessor clears a block's totals, and adds whole strips to them as they come. */
static bool sums_fit(const plan *self, const rider *own)
{
    const domain *space = &own->group->space;
    const shape *extents = own->carrier->shape;
    return !space->sums_columns ||
           (may_be_heavy(own) && !self->options->deterministic && space->segments == 1 &&
            size_least(space->rows) > 0 && space->blocks >= self->options->target.processors &&
            size_divides(size_of(STRIP), extents->sizes[extents->rank - 2], NULL) &&
            size_divides(space->width, size_of(own->columns), NULL));
}

bool place_rider(const plan *self, int longest_reach, rider *own)
{
    const size width = carrier_width(own->carrier);
    size columns;
    if (!size_is_constant(width) ||
        !size_divides(carrier_rows(own->carrier), own->group->space.elements, &columns) ||
        !size_is_constant(columns) || columns.constant < 1 || columns.constant > width.constant)
        return false;
    own->columns = columns.constant;
    if (!sums_fit(self, own) || (may_be_heavy(own) && own->columns < width.constant))
        return false;
    for (own->reach = SHORT_REACH; own->reach <= longest_reach; own->reach *= 2) {
        if (own->columns % own->reach || !rows_fit(&own->group->space, own->reach))
            continue;
        arena *scratch = arena_child(self->memory);
        const loop *body = build_rider(self, own, scratch);
        const bool placed = moves_little(body, own) && find_window(body, width.constant, own);
        arena_release(scratch);
        if (placed)
            return true;
    }
    return false;
}
