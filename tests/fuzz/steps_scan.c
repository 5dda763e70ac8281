/* The step of a random program that scans. Its carry shrinks errors, so that they stay small. */
#include "tests/fuzz/program.h"

enum { LONGEST = 70, WIDEST_PRODUCT = 33 };

typedef struct {
    reel_tensor *scale, *weight; /* the weight may be NULL */
    bool projects_input, mixes_carry, centres, drops;
    enum { NO_OUTPUT, LAST_CARRY, NEXT_CARRY, SUMMED, INPUT_ALONE, OUTPUT_KINDS } output;
} cell;

static void random_body(reel_scan_values *step, reel_tensor *index, void *user)
{
    const cell *how = user;
    reel_tensor *last = step->carries[0], *x = step->inputs[0], *kept = last;
    x = how->drops ? reel_dropout(x, 0.5) : x;
    x = how->projects_input ? reel_matmul(x, how->weight) : x;
    kept = how->mixes_carry ? reel_linear(kept, how->weight) : kept;
    kept = how->centres ? reel_sub(kept, reel_mean_all(kept)) : kept;
    reel_tensor *sum = reel_add(reel_mul_scalar(kept, 0.25), reel_mul(x, how->scale));
    reel_tensor *next = reel_cast_like(reel_tanh(sum), last);
    reel_tensor *outputs[] = {NULL, last, next, NULL, x};
    outputs[SUMMED] = reel_add(reel_mul(next, reel_mean_all(next)), reel_lt_scalar(index, 2));
    step->carries[0] = next;
    step->outputs[0] = outputs[how->output];
}

void step_scan(program *p, value *x)
{
    const int axis = below(p, rank_of(x));
    if (rank_of(x) == 0 || rank_of(x) > 5 || most_at(x, axis) > LONGEST)
        return;
    x = at_most(p, as_real(p, x), 2);
    reel_shape one_step = {0};
    for (int other = 0; other < rank_of(x); other++)
        if (other != axis)
            one_step.sizes[one_step.rank++] = size_at(x, other);
    const reel_dtype dtype = reel_dtype_of(x->tensor);
    value *start = new_source(p, dtype, one_step);
    const int64_t width = one_step.rank ? one_step.sizes[one_step.rank - 1] : 0;
    cell how = {.scale = new_source(p, dtype, one_in(p, 2) ? one_step : REEL_SCALAR)->tensor};
    if (width > 0 && width <= WIDEST_PRODUCT) {
        value *weight = new_source(p, dtype, REEL_SHAPE(width, width));
        how.weight = reel_div_scalar(weight->tensor, 2.0 * (double)width);
        how.projects_input = one_in(p, 2);
        how.mixes_carry = one_in(p, 2);
    }
    bool has_elements = true;
    for (int other = 0; other < one_step.rank; other++)
        has_elements &= is_fixed(start, other);
    how.centres = one_in(p, 4) && has_elements;
    how.drops = one_in(p, 4);
    how.output = below(p, OUTPUT_KINDS);
    how.output = how.output == SUMMED && !has_elements ? NEXT_CARRY : how.output;
    reel_scan_values values = {.carries = {start->tensor}, .inputs = {x->tensor}};
    reel_scan(&values, random_body, &how,
              &(reel_scan_options){.axis = axis, .reverse = one_in(p, 2)});
    result(p, values.carries[0], inexact(*x->known, 4));
    if (how.output != NO_OUTPUT)
        result(p, values.outputs[0], inexact(*x->known, 4));
}
