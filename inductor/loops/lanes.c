/* How many neighbouring elements a kernel computes together, and which accesses can then be wide.
 */
#include "inductor/loops/lanes.h"

enum { WIDEST_ACCESS = 16 }; /* bytes, on a GPU */
enum {
    MANY_TABLES = 3
}; /* which a row loads anew, and which then set the width of a GPU's lanes */

static bool divides(int lanes, size value)
{
    return size_divides(size_of(lanes), value, NULL);
}

/* LANES_COUNTING if lane l is at lane 0's index plus l; `aligned` if that is a multiple of them. */
static lane_pattern index_pattern(const loop_index *at, int lanes, bool *aligned)
{
    lane_pattern pattern = LANES_SAME;
    *aligned = divides(lanes, at->constant);
    for (int i = 0; i < at->count; i++) {
        const index_term *term = &at->terms[i];
        if (term->atom->lanes == LANES_SAME)
            *aligned &= divides(lanes, term->factor);
        else if (term->atom->lanes == LANES_COUNTING && size_is(term->factor, 1) &&
                 pattern == LANES_SAME)
            pattern = LANES_COUNTING;
        else
            return LANES_VARY;
    }
    return pattern;
}

static lane_pattern value_pattern(const loop *body, const loop_value *value)
{
    if (value == (body->lanes_on_rows ? body->row : body->column))
        return LANES_COUNTING;
    if (value->kind == VALUE_REDUCE)
        return body->lanes_on_rows ? LANES_VARY : LANES_SAME;
    for (int i = 0; i < COUNT_OF(value->in); i++)
        if (value->in[i] && value->in[i]->lanes != LANES_SAME)
            return LANES_VARY;
    bool aligned = false;
    lane_pattern pattern = value->at ? index_pattern(value->at, body->lanes, &aligned) : LANES_SAME;
    if (pattern != LANES_COUNTING)
        return pattern;
    if (aligned && value->kind == VALUE_WITHIN && divides(body->lanes, value->extent))
        return LANES_SAME;
    if (aligned && value->kind == VALUE_DIGIT && divides(body->lanes, value->divisor))
        return LANES_SAME;
    if (aligned && value->kind == VALUE_DIGIT && size_is(value->divisor, 1) &&
        (!value->wraps || divides(body->lanes, value->extent)))
        return LANES_COUNTING;
    return LANES_VARY;
}

void set_lanes(loop *body, int lanes)
{
    body->lanes = lanes;
    FOR_EACH (value, body->values)
        (*value)->lanes = lanes == 1 ? LANES_SAME : value_pattern(body, *value);
}

bool has_ragged_end(const loop *body)
{
    return !body->lanes_on_rows && !divides(body->lanes, body->columns);
}

bool is_aligned_run(const loop *body, const loop_index *at)
{
    bool aligned;
    return index_pattern(at, body->lanes, &aligned) == LANES_COUNTING && aligned;
}

bool is_wide_access(const loop *body, int parameter, const loop_index *at, const loop_value *mask)
{
    size_t bytes = (size_t)body->lanes * dtype_bytes(body->parameters.items[parameter].dtype);
    return is_aligned_run(body, at) && (!mask || mask->lanes == LANES_SAME) &&
           (bytes <= WIDEST_ACCESS || !has_ragged_end(body));
}

int rows_in_one_access(loop *body, const loop_value *load, int rows)
{
    const int lanes = body->lanes;
    const bool on_rows = body->lanes_on_rows;
    const size_t element = dtype_bytes(body->parameters.items[load->parameter].dtype);
    int count = element < 2 ? 1 : WIDEST_ACCESS / (int)element;
    body->lanes_on_rows = true;
    for (; count > 1; count /= 2) {
        set_lanes(body, count);
        if (rows % count == 0 && divides(count, body->row->extent) && is_wide_load(body, load))
            break;
    }
    body->lanes_on_rows = on_rows;
    set_lanes(body, lanes);
    return count;
}

typedef struct {
    double single_bytes, wide_bytes;
    size_t widest, narrowest; /* element sizes of the accesses that matter */
    int wide_tables;          /* broadcast accesses of four bytes or more */
} traffic;

static void count_access(traffic *sum, const loop *body, const target *on, int parameter,
                         const loop_index *at, const loop_value *mask)
{
    bool aligned;
    lane_pattern pattern = index_pattern(at, body->lanes, &aligned);
    if (pattern == LANES_SAME)
        return;
    const loop_parameter *memory = &body->parameters.items[parameter];
    size_t element = dtype_bytes(memory->dtype);
    double bytes = (double)size_most(size_mul(body->rows, body->columns)) * (double)element;
    bool wide = on->cuda ? is_wide_access(body, parameter, at, mask) : pattern == LANES_COUNTING;
    bool cached = memory->bytes * 8 < bytes; /* broadcast, so it costs instructions only */
    *(wide ? &sum->wide_bytes : &sum->single_bytes) += cached ? bytes / 4 : bytes;
    sum->widest = !cached && element > sum->widest ? element : sum->widest;
    sum->wide_tables += cached && element >= sizeof(float);
    sum->narrowest = element < sum->narrowest ? element : sum->narrowest;
}

static traffic traffic_with(loop *body, const target *on, int lanes)
{
    traffic sum = {.widest = 1, .narrowest = 8};
    set_lanes(body, lanes);
    FOR_EACH (value, body->values)
        if ((*value)->kind == VALUE_LOAD)
            count_access(&sum, body, on, (*value)->parameter, (*value)->at, (*value)->in[0]);
    FOR_EACH (store, body->stores)
        if (store->kind == STORE_ELEMENT)
            count_access(&sum, body, on, store->parameter, store->at, NULL);
    return sum;
}

/* A GPU thread takes 16 bytes of the widest type, so that each access of a warp is one run. A CPU
 * takes whole vectors of the narrowest, and more where no lanes must be combined afterwards. */
static int most_lanes(loop *body, const target *on)
{
    traffic sample = traffic_with(body, on, 2);
    bool reduces = false;
    FOR_EACH (value, body->values)
        reduces |= (*value)->kind == VALUE_REDUCE;
    if (reduces && sample.wide_tables >= MANY_TABLES && sample.widest < sizeof(float))
        sample.widest = sizeof(float);
    if (on->cuda)
        return sample.widest < 2 ? 8 : WIDEST_ACCESS / (int)sample.widest;
    return !reduces ? 256 : sample.narrowest < 4 || body->lanes_on_rows ? 64 : 16;
}

double choose_lanes(loop *body, const target *on)
{
    int best = 1;
    double least = traffic_with(body, on, 2).single_bytes + traffic_with(body, on, 2).wide_bytes;
    for (int lanes = most_lanes(body, on); lanes > 1; lanes /= 2) {
        if (body->lanes_on_rows && !divides(lanes, body->row_run))
            continue;
        traffic sum = traffic_with(body, on, lanes);
        /* Fewer lanes than a CPU's vector holds are hardly better than none. */
        double cost = sum.single_bytes + (!on->cuda && lanes < 16 ? sum.wide_bytes * 2 / lanes : 0);
        if (cost < least || (!on->cuda && best == 1)) {
            best = lanes;
            least = cost;
        }
    }
    set_lanes(body, best);
    return least;
}
