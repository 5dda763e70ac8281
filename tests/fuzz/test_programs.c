/* Random programs, compiled for the test device, against the interpreter.
 *
 *     test_programs [FIRST_SEED [COUNT]]
 *
 * A failure names its seed, and REEL_DUMP=FOLDER with a count of 1 shows that program alone. */
#include "core/dtype.h"
#include "core/random.h"
#include "tests/fuzz/generator.h"
#include "tests/support/programs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { BATCH = 25, RUNS = 3, USUAL_COUNT = 200 };
enum { EXPECTED, ACTUAL, SIDES };

typedef struct {
    uint64_t first, count;
} seeds;

typedef struct {
    reel_context *ctx;
    reel_step *step;
    batch programs;
} side;

/* They depend on the seed's batch alone, so that one program can be run again by itself. */
static reel_compile_options options_for(uint64_t seed)
{
    static const reel_compile_options choices[] = {
        {.mode = REEL_DEFAULT},
        {.precision = REEL_BF16},
        {.separate_phases = true, .checks = REEL_CHECK_BOUNDS},
        {.mode = REEL_NO_GRAPH, .deterministic = true},
    };
    return choices[seed / BATCH % COUNT_OF(choices)];
}

static reel_tensor_info describe(const side *on, const port *which)
{
    reel_tensor_info info = {0};
    if (which->kind == PORT_VARIABLE)
        reel_describe_variable(on->ctx, which->name, &info);
    else
        (which->kind == PORT_INPUT ? reel_describe_input
                                   : reel_describe_output)(on->step, which->name, &info);
    return info;
}

static void run_side(const side *on, uint64_t seed, int run)
{
    /* First at the bounds, then anywhere, then at 0 or 1. */
    for (int dim = 0; dim < DIM_COUNT && run > 0; dim++)
        reel_resize(on->step, dim_names[dim],
                    random_bits(seed / BATCH, (2 * run) + dim) % (run == 1 ? dim_bounds[dim] : 2));
    FOR_EACH (each, on->programs.ports) {
        if (each->kind == PORT_OUTPUT)
            continue;
        reel_tensor_info info = describe(on, each);
        void *data = arena_array(on->programs.memory, info.bytes, 1);
        for (int64_t i = 0; i < (int64_t)(info.bytes / dtype_bytes(info.dtype)); i++) {
            scalar element = {.real = port_value(each, info.dtype, run, i)};
            scalar_store(data, info.dtype, i, scalar_cast(element, REEL_F64, info.dtype));
        }
        if (each->kind == PORT_INPUT)
            reel_feed(on->step, each->name, data, info.bytes);
        else
            reel_write(on->ctx, each->name, data, info.bytes);
    }
    reel_run(on->step);
    reel_wait(on->ctx);
}

static double *fetch(const side *on, const port *which, int64_t *count)
{
    reel_tensor_info info = describe(on, which);
    void *data = arena_array(on->programs.memory, info.bytes, 1);
    if (which->kind == PORT_OUTPUT)
        reel_fetch(on->step, which->name, data, info.bytes);
    else
        reel_read(on->ctx, which->name, data, info.bytes);
    *count = (int64_t)(info.bytes / dtype_bytes(info.dtype));
    double *values = NEW_ARRAY(on->programs.memory, double, *count);
    for (int64_t i = 0; i < *count; i++)
        values[i] = scalar_cast(scalar_load(data, info.dtype, i), info.dtype, REEL_F64).real;
    return values;
}

/* Rounding errors are relative to the values that went in, not to what is left after they cancel.
 */
static double tolerance_of(const precision *known, const double *expected, int64_t count)
{
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(expected[i]) ? fmax(largest, fabs(expected[i])) : largest;
    if (known->exact)
        return 0;
    return known->coarse ? (0x1p-5 * largest) + (0x1p-9 * known->bound)
                         : (0x1p-14 * largest) + (0x1p-17 * known->bound);
}

static bool agrees(const side *sides, const port *which, int run)
{
    int64_t counts[SIDES];
    const double *expected = fetch(&sides[EXPECTED], which, &counts[EXPECTED]);
    const double *actual = fetch(&sides[ACTUAL], which, &counts[ACTUAL]);
    assert_int_equal(counts[ACTUAL], counts[EXPECTED]);
    double tolerance = tolerance_of(which->known, expected, counts[EXPECTED]);
    for (int64_t i = 0; i < counts[EXPECTED]; i++)
        if (!is_close(actual[i], expected[i], 0) && !(fabs(actual[i] - expected[i]) <= tolerance)) {
            print_error("seed %" PRIu64 ", run %d: %s[%" PRId64 "] is %.9g, not %.9g within %g\n",
                        which->seed, run, which->name, i, actual[i], expected[i], tolerance);
            return false;
        }
    return true;
}

static bool without_error(const side *sides, seeds range)
{
    for (int i = 0; i < SIDES; i++)
        if (reel_error(sides[i].ctx)) {
            print_error("seed %" PRIu64 " and the next %" PRIu64 ", %s: %s\n", range.first,
                        range.count - 1, i == ACTUAL ? "compiled" : "interpreted",
                        reel_error(sides[i].ctx));
            return false;
        }
    return true;
}

static int count_differences(seeds range)
{
    error_slot error = {0};
    arena memory = {.error = &error};
    reel_compile_options options[SIDES] = {[ACTUAL] = options_for(range.first)};
    options[EXPECTED] = (reel_compile_options){REEL_EAGER, .precision = options[ACTUAL].precision};
    side sides[SIDES] = {{.ctx = reel_open(&(reel_options){.device = "cpu", .seed = 1})},
                         {.ctx = test_open(1)}};
    for (int i = 0; i < SIDES; i++) {
        reel_tape *tape = reel_tape_new(sides[i].ctx);
        sides[i].programs = batch_start(&memory, tape, options[i].precision != REEL_F32);
        for (uint64_t seed = range.first; seed < range.first + range.count; seed++)
            batch_add_program(&sides[i].programs, seed);
        sides[i].step = reel_compile(tape, &options[i]);
    }
    int differences = !without_error(sides, range);
    if (!differences)
        assert_compiled_without_races(sides[ACTUAL].step);
    for (int run = 0; run < RUNS && !differences; run++) {
        for (int i = 0; i < SIDES; i++)
            run_side(&sides[i], range.first, run);
        if (!without_error(sides, range)) {
            differences++;
            break;
        }
        FOR_EACH (each, sides[EXPECTED].programs.ports)
            differences += each->kind != PORT_INPUT && !agrees(sides, each, run);
    }
    for (int i = 0; i < SIDES; i++)
        reel_close(sides[i].ctx);
    arena_release(&memory);
    return differences;
}

static void compiled_code_agrees_with_the_interpreter(void **state)
{
    const seeds *all = *state;
    int differences = 0;
    for (uint64_t first = all->first, end = first + all->count; first < end;) {
        uint64_t stop = (first / BATCH + 1) * BATCH < end ? (first / BATCH + 1) * BATCH : end;
        differences += count_differences((seeds){first, stop - first});
        first = stop;
    }
    assert_int_equal(differences, 0);
}

int main(int argc, char **argv)
{
    seeds all = {argc > 1 ? strtoull(argv[1], NULL, 10) : 0,
                 argc > 2 ? strtoull(argv[2], NULL, 10) : USUAL_COUNT};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(compiled_code_agrees_with_the_interpreter, &all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
