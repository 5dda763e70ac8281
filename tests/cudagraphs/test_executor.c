/* The executor, on programs made by hand. */
#include "tests/cudagraphs/handmade.h"

#include <string.h>

#include "core/random.h"
#include "cudagraphs/state.h"

static const executor_options replayed = {.replay = true};
static const int64_t whole = MOST_ELEMENTS;

static uint32_t element(handmade *self, const buffer *source, int at)
{
    uint32_t values[MOST_ELEMENTS];
    handmade_read(self, source, values);
    return values[at];
}

/* Neighbouring blocks read each other's elements, so any missing edge changes the result. */
static void random_programs_keep_their_order(void **state)
{
    enum { BUFFERS = 24, LAUNCHES = 300, RUNS = 3, SHIFT = 1531 };
    static uint32_t expected[BUFFERS][MOST_ELEMENTS], actual[MOST_ELEMENTS];
    handmade *self = *state;
    for (int i = 0; i < BUFFERS; i++)
        handmade_buffer(self, i % 2 ? BUFFER_TEMPORARY : BUFFER_VARIABLE);
    buffer **all = self->code.buffers.items;
    const kernel *mix = handmade_kernel(self, "out[i] = 3 * x[i] + y[(i + 1531) % a.length] + i");
    for (unsigned i = 0; i < LAUNCHES; i++) {
        unsigned out = random_bits(1, i) % BUFFERS;
        unsigned y = (out + 1 + random_bits(3, i) % (BUFFERS - 1)) % BUFFERS;
        handmade_launch(self, mix, all[out], all[random_bits(2, i) % BUFFERS], all[y])->bytes =
            random_bits(4, i) % 20000000;
    }
    for (int run = 0; run < RUNS; run++) {
        FOR_EACH (each, self->code.launches) {
            const buffer_use *uses = (*each)->uses.items;
            const uint32_t *x = expected[uses[1].buffer->id], *y = expected[uses[2].buffer->id];
            for (uint32_t i = 0; i < MOST_ELEMENTS; i++)
                expected[uses[0].buffer->id][i] = 3 * x[i] + y[(i + SHIFT) % MOST_ELEMENTS] + i;
        }
    }
    const executor_options modes[] = {{0}, replayed, {.synchronous = true}};
    for (int mode = 0; mode < COUNT_OF(modes); mode++) {
        handmade_start(self, modes[mode]);
        assert_well(self);
        for (int run = 0; run < RUNS; run++)
            executor_run(self->running, ALL_PHASES, &whole);
        for (int i = 0; i < BUFFERS; i++) {
            handmade_read(self, all[i], actual);
            assert_memory_equal(actual, expected[i], sizeof actual);
        }
    }
}

static void branches_take_lanes_and_chains_keep_theirs(void **state)
{
    handmade *self = *state;
    buffer *a = handmade_buffer(self, BUFFER_VARIABLE), *b = handmade_buffer(self, BUFFER_VARIABLE);
    const kernel *add = handmade_kernel(self, "out[i] += 1");
    for (int i = 0; i < 3; i++) {
        handmade_launch(self, add, a, a, a);
        handmade_launch(self, add, b, b, b);
    }
    handmade_launch(self, add, a, b, b)->call = &(node){.op = OP_ALL_REDUCE};
    const int expected[] = {0, 1, 0, 1, 0, 1, COLLECTIVE_LANE};
    assert_memory_equal(lanes_assign(&self->code, COMPUTE_LANES, &self->memory), expected,
                        sizeof expected);
}

static buffer *start_counting(handmade *self)
{
    buffer *counts = handmade_buffer(self, BUFFER_VARIABLE);
    const kernel *add = handmade_kernel(self, "out[i] = 10 * out[i] + x[0]");
    for (int i = 0; i < PHASE_COUNT; i++) {
        static const uint32_t digits[PHASE_COUNT][MOST_ELEMENTS] = {{1}, {2}, {3}};
        buffer *digit = handmade_buffer(self, BUFFER_DATA);
        digit->data = digits[i];
        handmade_launch(self, add, counts, digit, digit)->phase = (phase)i;
    }
    handmade_start(self, replayed);
    assert_well(self);
    return counts;
}

static void phases_run_apart(void **state)
{
    handmade *self = *state;
    const buffer *counts = start_counting(self);
    executor_run(self->running, 1 << PHASE_UPDATE, &whole);
    executor_run(self->running, 1 << PHASE_FORWARD | 1 << PHASE_BACKWARD, &whole);
    executor_run(self->running, ALL_PHASES, &whole);
    executor_run_launch(self->running, self->code.launches.items[1], &whole);
    assert_int_equal(element(self, counts, MOST_ELEMENTS - 1), 3121232);
}

static void sizes_change_and_instances_stay_bounded(void **state)
{
    handmade *self = *state;
    const buffer *counts = start_counting(self);
    for (const int64_t *length = (const int64_t[]){0, 257, 1, 257, -1}; *length >= 0; length++)
        executor_run(self->running, 1 << PHASE_FORWARD, length);
    assert_int_equal(element(self, counts, 0), 111);
    assert_int_equal(element(self, counts, 256), 11);
    assert_int_equal(element(self, counts, 257), 0);

    const instance *first = self->running->instances;
    executor_run(self->running, ALL_PHASES, &whole);
    executor_run(self->running, ALL_PHASES, &(int64_t){257});
    assert_ptr_equal(self->running->instances, first);
    for (int64_t length = 0; length < 1000; length++)
        executor_run(self->running, ALL_PHASES, &length);
    assert_well(self);
    int kept = 0;
    for (const instance *each = self->running->instances; each; each = each->next)
        kept++;
    assert_in_range(kept, 16, 64);
}

static void a_replay_follows_a_new_address(void **state)
{
    handmade *self = *state;
    const buffer *spare = handmade_buffer(self, BUFFER_VARIABLE), *counts = start_counting(self);
    void *own = executor_address(self->running, counts);
    executor_run(self->running, ALL_PHASES, &whole);
    executor_bind(self->running, counts, executor_address(self->running, spare));
    executor_run(self->running, ALL_PHASES, &whole);
    executor_bind(self->running, counts, own);
    executor_run(self->running, ALL_PHASES, &whole);
    assert_int_equal(element(self, counts, 7), 123123);
    assert_int_equal(element(self, spare, 7), 123);

    executor_bind(self->running, counts, NULL);
    assert_false(executor_run(self->running, ALL_PHASES, &whole));
    assert_contains(self->error.message, "is missing");
}

static void a_bad_index_is_reported_once(void **state)
{
    handmade *self = *state;
    const node check = {.scope = "block3", .is.check = {self->length, "embedding"}};
    LIST_PUSH(&self->memory, self->code.checks, &check);
    buffer *out = handmade_buffer(self, BUFFER_OUTPUT), *ids = handmade_buffer(self, BUFFER_INPUT);
    handmade_launch(self, handmade_kernel(self, "out[i] = checked_index(x[i], a.length, (i64 *)y)"),
                    out, ids, handmade_buffer(self, BUFFER_FAULTS));
    handmade_start(self, replayed);
    handmade_write(self, ids, (const uint32_t[MOST_ELEMENTS]){2, 3});
    executor_run(self->running, ALL_PHASES, &(int64_t){3});
    assert_int_equal(element(self, out, 1), 0);
    assert_false(executor_check_faults(self->running));
    assert_string_equal(self->error.message,
                        "block3: embedding: index 3 is out of range for size 3");

    self->error.status = REEL_OK;
    executor_run(self->running, ALL_PHASES, &(int64_t){4});
    assert_int_equal(element(self, out, 1), 3);
    assert_true(executor_check_faults(self->running));
}

static void timing_runs_each_launch_as_often_as_asked(void **state)
{
    handmade *self = *state;
    const buffer *counts = start_counting(self);
    double times[PHASE_COUNT] = {0};
    executor_time_launches(self->running, &whole, 3, times);
    assert_int_equal(element(self, counts, 0), 123123123);
    for (int i = 0; i < PHASE_COUNT; i++)
        assert_true(times[i] > 0);
}

static void a_kernel_that_does_not_compile_is_named(void **state)
{
    handmade *self = *state;
    handmade_kernel(self, "out[i] = undeclared")->alone = true;
    assert_false(handmade_start(self, replayed));
    assert_contains(self->error.message, "kernel handmade_0");
    assert_contains(self->error.message, "undeclared");
}

/* It leaves the process without its GPU, so it runs alone, and only when asked. */
static void a_device_fault_names_its_kernel(void **state)
{
    skip_without_gpu();
    handmade *self = *state;
    buffer *out = handmade_buffer(self, BUFFER_OUTPUT);
    handmade_launch(self, handmade_kernel(self, "out[i] = 1"), out, out, out);
    handmade_launch(self, handmade_kernel(self, "out[i + (1LL << 40)] = 1"), out, out, out);
    handmade_start(self, (executor_options){.synchronous = true});
    assert_false(executor_run(self->running, ALL_PHASES, &whole));
    assert_contains(self->error.message, "kernel handmade_1 (by/hand): cuda:0: an illegal memory");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, handmade_set_up, handmade_tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(random_programs_keep_their_order),
        TEST(branches_take_lanes_and_chains_keep_theirs),
        TEST(phases_run_apart),
        TEST(sizes_change_and_instances_stay_bounded),
        TEST(a_replay_follows_a_new_address),
        TEST(a_bad_index_is_reported_once),
        TEST(timing_runs_each_launch_as_often_as_asked),
        TEST(a_kernel_that_does_not_compile_is_named),
    };
    const struct CMUnitTest fatal[] = {TEST(a_device_fault_names_its_kernel)};
    if (argc > 1 && strcmp(argv[1], "--fault") == 0)
        return cmocka_run_group_tests(fatal, NULL, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
