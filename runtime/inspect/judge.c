/* Judging what one launch wrote: for NaNs, and against the interpreter. */
#include "runtime/inspect/judge.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Past this the interpreter takes minutes, which is too long just to name an op. */
static const double most_flops_to_retrace = 1e10;

typedef struct {
    reel_step *step;
    const launch *done;
    const probe *its;
    void *const *copies;
    arena memory;
    void **answers; /* of the interpretation under way */
} hearing;

static int64_t count_of(const hearing *self, const node *value)
{
    return size_evaluate(shape_elements(value->shape), self->step->dims.items);
}

static double element(const void *elements, reel_dtype dtype, int64_t at)
{
    scalar value = scalar_load(elements, dtype, at);
    return dtype_is_real(dtype) ? value.real : (double)value.integer;
}

static const char *description(hearing *self, const node *value)
{
    text out = {.memory = &self->memory};
    if (value->op == OP_INPUT)
        text_printf(&out, "the input \"%s\"", value->is.name);
    else if (value->op == OP_VARIABLE)
        text_printf(&out, "the variable \"%s\"", value->is.variable->name);
    else
        node_describe(value->op == OP_RESULT ? value->in[0] : value, &out);
    return text_string(&out);
}

static const void *operand_copy(void *user, const node *input)
{
    return ((hearing *)user)->copies[strtol(input->is.name, NULL, 10)];
}

static void *answer_place(void *user, const graph_output *output)
{
    hearing *self = user;
    return self->answers[output - self->its->piece->outputs.items];
}

/* What the plain path makes of the launch's operands, for each result. */
static void **interpret(hearing *self, bool wide, bool stop_at_nan)
{
    self->answers = NEW_ARRAY(&self->memory, void *, self->its->results.count);
    for (int i = 0; i < self->its->results.count; i++) {
        const node *value = self->its->results.items[i].value;
        self->answers[i] =
            arena_array(&self->memory, (size_t)count_of(self, value), dtype_bytes(value->dtype));
    }
    interpreter *machine =
        interpreter_new(self->its->piece, &(interpreter_options){.wide = wide,
                                                                 .stop_at_nan = stop_at_nan,
                                                                 .user = self,
                                                                 .source = operand_copy,
                                                                 .destination = answer_place});
    bool ran =
        machine && interpreter_run(machine, self->step->dims.items, PHASE_FORWARD, PHASE_UPDATE);
    if (machine)
        interpreter_free(machine);
    if (!ran)
        error_unwind(self->memory.error);
    return self->answers;
}

static int64_t first_nan(const hearing *self, const node *value)
{
    int64_t count = dtype_is_real(value->dtype) ? count_of(self, value) : 0;
    for (int64_t at = 0; at < count; at++)
        if (isnan(scalar_load(self->copies[value->id], value->dtype, at).real))
            return at;
    return -1;
}

static _Noreturn void report_nan(hearing *self, const node *result)
{
    FOR_EACH (each, self->its->operands)
        if (first_nan(self, *each) >= 0)
            error_escape(self->memory.error, REEL_INVALID,
                         "%s already holds a NaN, at element %" PRId64, description(self, *each),
                         first_nan(self, *each));
    /* The kernel may hold many ops. The interpreter stops at the one that is to blame. */
    if (self->its->interpretable && self->done->flops <= most_flops_to_retrace)
        interpret(self, false, true);
    error_escape(self->memory.error, REEL_INVALID,
                 "%s: the first NaN appears here, at element %" PRId64, description(self, result),
                 first_nan(self, result));
}

static double largest_operand(const hearing *self)
{
    double largest = 0;
    FOR_EACH (each, self->its->operands) {
        int64_t count = dtype_is_real((*each)->dtype) ? count_of(self, *each) : 0;
        for (int64_t at = 0; at < count; at++) {
            double magnitude = fabs(element(self->copies[(*each)->id], (*each)->dtype, at));
            largest = isfinite(magnitude) && magnitude > largest ? magnitude : largest;
        }
    }
    return largest;
}

typedef struct {
    double relative, absolute;
} tolerance;

/* Rounding alone must never fail the check. The gap between the interpreter's own two precisions
 * shows how much these ops magnify it, and a sum may cancel down to its terms' rounding. */
static tolerance tolerance_for(const hearing *self, const node *value, const void *rounded,
                               const void *wide, double largest_term)
{
    if (!dtype_is_real(value->dtype))
        return (tolerance){0};
    double relative = value->dtype == REEL_F64 ? 1e-5 : 1e-4;
    if (self->its->narrow || self->step->compiled.options.tf32)
        relative = 0x1p-6;
    double squares = 0;
    double gap = 0;
    int64_t count = count_of(self, value);
    for (int64_t at = 0; at < count; at++) {
        double exact = element(wide, value->dtype, at);
        double difference = fabs(element(rounded, value->dtype, at) - exact);
        if (isfinite(difference)) {
            squares += exact * exact;
            gap = fmax(gap, difference);
        }
    }
    double typical = sqrt(squares / (double)(count + 1));
    return (tolerance){relative, relative * typical + 4 * gap + 1e-5 * largest_term};
}

static bool agrees(double got, double expected, tolerance within)
{
    return got == expected || (isnan(got) && isnan(expected)) ||
           (isfinite(expected) &&
            fabs(got - expected) <= within.relative * fabs(expected) + within.absolute);
}

static void compare(hearing *self)
{
    void **rounded = interpret(self, false, false);
    void **wide = interpret(self, true, false);
    double largest_term = self->its->sums ? largest_operand(self) : 0;
    for (int i = 0; i < self->its->results.count; i++) {
        const node *value = self->its->results.items[i].value;
        tolerance within = tolerance_for(self, value, rounded[i], wide[i], largest_term);
        int64_t count = count_of(self, value);
        for (int64_t at = 0; at < count; at++) {
            double got = element(self->copies[value->id], value->dtype, at);
            double expected = element(rounded[i], value->dtype, at);
            if (!agrees(got, expected, within) &&
                !agrees(got, element(wide[i], value->dtype, at), within))
                error_escape(self->memory.error, REEL_INTERNAL,
                             "%s: element %" PRId64 " is %.9g, but the plain path gives %.9g",
                             description(self, value), at, got, expected);
        }
    }
}

static void hear(void *data)
{
    hearing *self = data;
    unsigned checks = self->step->compiled.options.checks;
    if (checks & REEL_CHECK_COMPARE && self->its->interpretable && self->its->results.count)
        compare(self);
    FOR_EACH (each, self->its->results)
        if (checks & REEL_CHECK_NAN && first_nan(self, each->value) >= 0)
            report_nan(self, each->value);
}

bool judge(reel_step *step, const launch *done, const probe *its, void *const *copies)
{
    hearing self = {.step = step,
                    .done = done,
                    .its = its,
                    .copies = copies,
                    .memory = {.error = step->memory.error}};
    bool sound = error_guard(step->memory.error, hear, &self);
    arena_release(&self.memory);
    return sound;
}
