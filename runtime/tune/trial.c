/* Checks and times one candidate at a time.
 *
 * Guard zones hold NaN in every real dtype: a stray write changes them, and a stray read spoils the
 * result. Checks run on multiples of 1/8, whose products add up exactly in any order, so that an
 * epilogue's thresholds fall alike in all candidates. Timing runs on full mantissas, since a card's
 * power, and with it its clock, depends on the data. */
#include "runtime/tune/trial.h"

#include <math.h>
#include <string.h>

#include "core/clock.h"
#include "core/random.h"

enum { GUARD_BYTES = 1 << 16, GUARD_BYTE = 0xff, STAGING_BYTES = 4 << 20, LINE_BYTES = 64 };
enum { PATTERN_ELEMENTS = 32749 }; /* a prime, so that no stride meets the same values again */
enum { MOST_REPEATS = 16, ROUNDS = 5 };
static const double tolerance = 0.03; /* of the largest magnitude nearby */
static const double round_seconds = 1.5e-3;

/* One candidate under test. */
typedef struct {
    testbed *bed;
    const candidate *entrant;
    guarded *buffers; /* by id */
} trial;

static char *inside(const guarded *memory)
{
    return memory->block + GUARD_BYTES;
}

static bool reserve(device *on, guarded *memory, size_t bytes)
{
    if (!memory->block)
        *memory =
            (guarded){device_allocate(on, MEMORY_DEVICE, bytes + (size_t)2 * GUARD_BYTES), bytes};
    return memory->block != NULL;
}

static void release(device *on, guarded *memory)
{
    device_release(on, MEMORY_DEVICE, memory->block, memory->bytes + (size_t)2 * GUARD_BYTES);
    memory->block = NULL;
}

bool testbed_open(testbed *self)
{
    const size_table *sizes = self->match->candidates.items[0].code->sizes;
    self->dims = NEW_ARRAY(&self->memory, int64_t, size_dim_count(sizes));
    self->operands = NEW_ARRAY(&self->memory, guarded, self->match->operand_count);
    self->expected = NEW_ARRAY(&self->memory, guarded, self->match->operand_count);
    if (!self->dims || !self->operands || !self->expected)
        return false;
    for (int dim = 0; dim < size_dim_count(sizes); dim++)
        self->dims[dim] = size_dim_at(sizes, dim).most;
    self->staging = device_allocate(self->on, MEMORY_PINNED, (size_t)2 * STAGING_BYTES);
    return self->staging != NULL;
}

void testbed_close(testbed *self)
{
    for (int i = 0; self->operands && self->expected && i < self->match->operand_count; i++) {
        release(self->on, &self->operands[i]);
        release(self->on, &self->expected[i]);
    }
    device_release(self->on, MEMORY_PINNED, self->staging, (size_t)2 * STAGING_BYTES);
    arena_release(&self->memory);
}

static bool copy_now(device *on, void *to, const void *from, size_t bytes)
{
    return on->does->copy(on, to, from, bytes, on->stream) && on->does->finish(on, on->stream);
}

static bool fill_with_pattern(testbed *bed, const guarded *memory, reel_dtype dtype, int operand,
                              bool coarse)
{
    device *on = bed->on;
    size_t filled = PATTERN_ELEMENTS * dtype_bytes(dtype);
    filled = filled < memory->bytes ? filled : memory->bytes;
    unsigned long long seed = random_seed(0, (unsigned long long)operand);
    for (size_t i = 0; i < filled / dtype_bytes(dtype); i++) {
        double value = 2 * random_uniform(seed, i) - 1;
        scalar element = scalar_cast((scalar){.real = dtype == REEL_BOOL ? value > 0
                                                      : coarse           ? round(8 * value) / 8
                                                                         : value},
                                     REEL_F64, dtype);
        scalar_store(bed->staging, dtype, (int64_t)i, element);
    }
    bool ok = copy_now(on, inside(memory), bed->staging, filled);
    for (; ok && filled < memory->bytes; filled *= 2) {
        size_t rest = memory->bytes - filled;
        ok = on->does->copy(on, inside(memory) + filled, inside(memory),
                            rest < filled ? rest : filled, on->stream);
    }
    return ok;
}

/* Integers are 0, which is in range as an index, and so are a candidate's own counters. */
static bool fill(trial *self, const buffer *which, bool coarse)
{
    device *on = self->bed->on;
    const guarded *memory = &self->buffers[which->id];
    int operand = self->entrant->operand_of[which->id];
    if (!on->does->fill(on, memory->block, GUARD_BYTE, memory->bytes + (size_t)2 * GUARD_BYTES,
                        on->stream))
        return false;
    if (which->kind == BUFFER_TEMPORARY)
        return true;
    if (operand >= 0 && (dtype_is_real(which->dtype) || which->dtype == REEL_BOOL))
        return fill_with_pattern(self->bed, memory, which->dtype, operand, coarse);
    return on->does->fill(on, inside(memory), 0, memory->bytes, on->stream);
}

static bool run_on_fresh_data(trial *self, executor *runner, bool coarse)
{
    FOR_EACH (each, self->entrant->code->buffers) {
        if (!fill(self, *each, coarse))
            return false;
        /* The executor holds these itself. */
        if ((*each)->kind != BUFFER_DATA && (*each)->kind != BUFFER_FAULTS)
            executor_bind(runner, *each, inside(&self->buffers[(*each)->id]));
    }
    device *on = self->bed->on;
    return executor_run(runner, ALL_PHASES, self->bed->dims) && on->does->finish(on, on->stream);
}

static bool guards_hold(testbed *bed, const guarded *memory, const buffer *which)
{
    const char *zones[] = {memory->block, inside(memory) + memory->bytes};
    for (int side = 0; side < COUNT_OF(zones); side++) {
        if (!copy_now(bed->on, bed->staging, zones[side], GUARD_BYTES))
            return false;
        if (bed->staging[0] != (char)GUARD_BYTE ||
            memcmp(bed->staging, bed->staging + 1, GUARD_BYTES - 1) != 0)
            return error_set(bed->on->error, REEL_INTERNAL, "it wrote %s \"%s\"",
                             side ? "past the end of" : "before the start of", which->name);
    }
    return true;
}

/* Equal lines can only raise the largest magnitude, so a first look may skip them. */
static bool within_tolerance(const char *got, const char *expected, reel_dtype dtype, size_t bytes,
                             bool skips_equal)
{
    double largest = 0, worst = 0;
    for (size_t start = 0; start < bytes; start += LINE_BYTES) {
        size_t length = bytes - start < LINE_BYTES ? bytes - start : LINE_BYTES;
        if (skips_equal && memcmp(got + start, expected + start, length) == 0)
            continue;
        for (int64_t i = 0; i < (int64_t)(length / dtype_bytes(dtype)); i++) {
            double a = scalar_load(got + start, dtype, i).real;
            double b = scalar_load(expected + start, dtype, i).real;
            if (isfinite(a) && isfinite(b)) {
                largest = fabs(b) > largest ? fabs(b) : largest;
                worst = fabs(a - b) > worst ? fabs(a - b) : worst;
            } else if (a != b && !(isnan(a) && isnan(b))) {
                return false;
            }
        }
    }
    return worst <= tolerance * largest;
}

static bool close_enough(const char *got, const char *expected, reel_dtype dtype, size_t bytes)
{
    return memcmp(got, expected, bytes) == 0 ||
           (dtype_is_real(dtype) && (within_tolerance(got, expected, dtype, bytes, true) ||
                                     within_tolerance(got, expected, dtype, bytes, false)));
}

/* In the part of a buffer that starts `done` bytes in. */
static void clear_padding(const buffer *which, char *part, size_t done, size_t bytes)
{
    size_t pitch = (size_t)size_most(which->pitch) * dtype_bytes(which->dtype);
    if (pitch == 0)
        return;
    size_t used =
        (size_t)size_most(which->shape.sizes[which->shape.rank - 1]) * dtype_bytes(which->dtype);
    for (size_t row = done / pitch * pitch; row < done + bytes; row += pitch)
        for (size_t at = row + used; at < row + pitch; at++)
            if (at >= done && at < done + bytes)
                part[at - done] = 0;
}

static bool agrees(testbed *bed, const guarded *got, const guarded *expected, const buffer *which)
{
    char *first = bed->staging, *second = bed->staging + STAGING_BYTES;
    for (size_t done = 0; done < got->bytes; done += STAGING_BYTES) {
        size_t bytes = got->bytes - done < STAGING_BYTES ? got->bytes - done : STAGING_BYTES;
        if (!copy_now(bed->on, first, inside(got) + done, bytes) ||
            !copy_now(bed->on, second, inside(expected) + done, bytes))
            return false;
        clear_padding(which, first, done, bytes);
        clear_padding(which, second, done, bytes);
        if (!close_enough(first, second, which->dtype, bytes))
            return error_set(bed->on->error, REEL_INTERNAL,
                             "it disagrees with the reference on \"%s\"", which->name);
    }
    return true;
}

static bool is_written(const program *code, const buffer *which)
{
    FOR_EACH (each, code->launches)
        FOR_EACH (use, (*each)->uses)
            if (use->buffer == which && use->writes)
                return true;
    return false;
}

/* The reference may write more than others, such as a product that they never store. */
static bool check_buffer(trial *self, const buffer *which, bool is_reference)
{
    testbed *bed = self->bed;
    const guarded *memory = &self->buffers[which->id];
    int operand = self->entrant->operand_of[which->id];
    if (!guards_hold(bed, memory, which))
        return false;
    if (operand < 0 || !is_written(self->entrant->code, which))
        return true;
    guarded *expected = &bed->expected[operand];
    if (is_reference)
        return reserve(bed->on, expected, which->bytes) &&
               copy_now(bed->on, inside(expected), inside(memory), which->bytes);
    return !expected->block || agrees(bed, memory, expected, which);
}

static bool check(trial *self, bool is_reference, executor *runner)
{
    if (!run_on_fresh_data(self, runner, true))
        return false;
    FOR_EACH (each, self->entrant->code->buffers)
        if (!check_buffer(self, *each, is_reference))
            return false;
    return true;
}

/* The launches `repeats` times over, each after the one before, as they would be in a step. */
static program *chain(arena *memory, const program *once, int repeats)
{
    program *all = NEW(memory, program);
    launch *copies = NEW_ARRAY(memory, launch, repeats * once->launches.count);
    launch **order = NEW_ARRAY(memory, launch *, repeats * once->launches.count);
    if (!all || !copies || !order)
        return NULL;
    *all = *once;
    all->launches.items = order;
    all->launches.count = repeats * once->launches.count;
    for (int id = 0; id < all->launches.count; id++) {
        order[id] = &copies[id];
        copies[id] = *once->launches.items[id % once->launches.count];
        copies[id].id = id;
        copies[id].after.items = id ? &order[id - 1] : NULL;
        copies[id].after.count = id > 0;
    }
    return all;
}

static bool time_run(testbed *bed, executor *runner, double *seconds)
{
    double start = clock_seconds();
    bool ok = executor_run(runner, ALL_PHASES, bed->dims) &&
              bed->on->does->finish(bed->on, bed->on->stream);
    *seconds = clock_seconds() - start;
    return ok;
}

static double median(double *times, int count)
{
    for (int i = 1; i < count; i++) {
        for (int j = i; j > 0 && times[j] < times[j - 1]; j--) {
            double larger = times[j - 1];
            times[j - 1] = times[j];
            times[j] = larger;
        }
    }
    return times[count / 2];
}

/* Runs are queued back to back, so that the host's share in starting them drops out. */
static bool time_rounds(testbed *bed, executor *runner, int runs, double *milliseconds)
{
    device *on = bed->on;
    device_event *marks[ROUNDS + 1] = {NULL};
    bool ok = true;
    for (int round = 0; round <= ROUNDS && ok; round++) {
        for (int run = 0; run < runs && ok; run++)
            ok = executor_run(runner, ALL_PHASES, bed->dims);
        ok = ok && (marks[round] = on->does->event_new(on, true)) &&
             on->does->record(on, marks[round], on->stream);
    }
    ok = ok && on->does->reached(on, marks[ROUNDS], true);
    double times[ROUNDS] = {0};
    for (int round = 0; round < ROUNDS && ok; round++)
        times[round] = on->does->elapsed_ms(on, marks[round], marks[round + 1]) / runs;
    for (int round = 0; round <= ROUNDS; round++)
        on->does->event_free(on, marks[round]);
    *milliseconds = median(times, ROUNDS);
    return ok;
}

static int times_within(double seconds, double each, int most)
{
    return each * most < seconds ? most : each < seconds ? (int)(seconds / each) : 1;
}

static bool measure(trial *self, double seconds_once, double *microseconds)
{
    testbed *bed = self->bed;
    int repeats = times_within(round_seconds, seconds_once, MOST_REPEATS);
    const program *code = chain(&bed->memory, self->entrant->code, repeats);
    executor *runner = code ? executor_new(bed->on, code, &bed->options, bed->dims) : NULL;
    double milliseconds = 0;
    bool ok =
        runner && run_on_fresh_data(self, runner, false) &&
        time_rounds(bed, runner, times_within(round_seconds, seconds_once * repeats, MOST_REPEATS),
                    &milliseconds);
    executor_free(runner);
    *microseconds = 1e3 * milliseconds / repeats;
    return ok;
}

static bool reserve_buffers(trial *self)
{
    FOR_EACH (each, self->entrant->code->buffers) {
        int id = (*each)->id, operand = self->entrant->operand_of[id];
        guarded *memory = operand < 0 ? &self->buffers[id] : &self->bed->operands[operand];
        if (!reserve(self->bed->on, memory, (*each)->bytes))
            return false;
        self->buffers[id] = *memory;
    }
    return true;
}

bool testbed_try(testbed *self, int number, double *microseconds)
{
    const candidate *entrant = &self->match->candidates.items[number];
    trial work = {self, entrant, NEW_ARRAY(&self->memory, guarded, entrant->code->buffers.count)};
    const program *once =
        work.buffers && reserve_buffers(&work) ? chain(&self->memory, entrant->code, 1) : NULL;
    executor *runner = once ? executor_new(self->on, once, &self->options, self->dims) : NULL;
    double seconds = 0;
    bool ok = runner && check(&work, number == self->match->reference, runner) &&
              time_run(self, runner, &seconds);
    executor_free(runner);
    ok = ok && measure(&work, seconds, microseconds);
    for (int id = 0; work.buffers && id < entrant->code->buffers.count; id++)
        if (entrant->operand_of[id] < 0)
            release(self->on, &work.buffers[id]);
    return ok;
}
