/* An operand for each channel is indexed by the low digits of the position, and one for each sample
 * and channel by the high digits too. */
#include "inductor/loops/channels.h"

#include "core/integers.h"
#include "inductor/loops/lanes.h"

enum { MOST_CHANNELS = 16384, FEWEST_ROWS = 16 };

/* After how many elements the atom repeats; 0 if it does not, or only after too many. */
static int64_t period_of(const loop_value *atom)
{
    if (atom->kind != VALUE_DIGIT || !atom->wraps || atom->at->count != 1 ||
        atom->at->terms[0].atom->kind != VALUE_COLUMN)
        return 0;
    const size period = size_mul(atom->divisor, atom->extent);
    return size_is_constant(period) && period.constant <= MOST_CHANNELS ? period.constant : 0;
}

bool find_channels(const loop *flat, domain *space)
{
    int64_t channels = 0;
    size sample = flat->columns;
    FOR_EACH (each, flat->values) {
        const loop_value *load = *each;
        if (load->kind != VALUE_LOAD ||
            flat->parameters.items[load->parameter].bytes * FEWEST_ROWS >
                (double)size_most(flat->columns) * sizeof(float))
            continue;
        for (int i = 0; i < load->at->count; i++) {
            const loop_value *atom = load->at->terms[i].atom;
            channels = larger(channels, period_of(atom));
            if (atom->kind == VALUE_DIGIT && !atom->wraps && load->at->count > 1 &&
                size_divides(atom->divisor, sample, NULL))
                sample = atom->divisor;
        }
    }
    *space = (domain){.elements = flat->columns, .width = size_of(channels), .step = size_of(1)};
    size rows, samples;
    if (!channels || !size_divides(space->width, flat->columns, &space->rows))
        return false;
    if (size_divides(space->width, sample, &rows) && size_most(rows) >= FEWEST_ROWS &&
        size_divides(sample, flat->columns, &samples) && size_is_constant(samples))
        space->segments = samples.constant;
    return size_most(space->rows) >= FEWEST_ROWS;
}

int count_column_loads(const loop *body)
{
    int count = 0;
    FOR_EACH (value, body->values)
        count += (*value)->kind == VALUE_LOAD && (*value)->by_column && !(*value)->by_row;
    return count;
}

/* Roughly, with those that make an address or divide. */
static int instructions_of(const loop_value *value)
{
    return value->kind == VALUE_LOAD || value->kind == VALUE_DIGIT ? 4 : 1;
}

bool has_laborious_rows(const loop *body, const target *on)
{
    enum { HIDDEN_INSTRUCTIONS = 3 }; /* for each byte, which the wait for memory hides */
    if (!on->cuda || !fills_device(body, on) || size_most(body->rows) == 1)
        return false;
    double for_row = 0, for_lanes = 0, bytes = 0;
    FOR_EACH (each, body->values) {
        const loop_value *value = *each;
        const int times =
            value->lanes == LANES_VARY && !is_wide_load(body, value) ? body->lanes : 1;
        for_row += value->by_row && !value->by_column ? instructions_of(value) : 0;
        for_lanes += value->by_column ? times * instructions_of(value) : 0;
    }
    FOR_EACH (each, body->parameters)
        bytes += each->bytes;
    bytes *= body->lanes / (double)size_most(size_mul(body->rows, body->columns));
    return for_row > for_lanes && for_row + for_lanes > HIDDEN_INSTRUCTIONS * bytes;
}
