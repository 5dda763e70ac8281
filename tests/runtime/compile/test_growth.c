/* What a step costs the host must grow no faster than the step. The linker sends some of the
 * library's calls here, so that bytes and work are counted, and nothing is timed. */
#include "cudagraphs/executor.h"
#include "tests/runtime/models.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

void *__real_calloc(size_t count, size_t bytes);
void __real_free(void *memory);
void *__real_mmap(void *address, size_t bytes, int access, int flags, int file, off_t offset);
int __real_munmap(void *address, size_t bytes);
void __real_executor_bind(executor *self, const buffer *which, void *address);
bool __real_executor_check_faults(executor *self);

/* Arenas take their blocks from calloc and mmap. */
static atomic_long held, peak, taken, binds, fault_checks;

static void take(size_t bytes)
{
    taken += (long)bytes;
    held += (long)bytes;
    peak = held > peak ? held : peak;
}

void *__wrap_calloc(size_t count, size_t bytes)
{
    void *memory = __real_calloc(count, bytes);
    take(malloc_usable_size(memory));
    return memory;
}

void __wrap_free(void *memory)
{
    held -= (long)malloc_usable_size(memory);
    __real_free(memory);
}

void *__wrap_mmap(void *address, size_t bytes, int access, int flags, int file, off_t offset)
{
    take(bytes);
    return __real_mmap(address, bytes, access, flags, file, offset);
}

int __wrap_munmap(void *address, size_t bytes)
{
    held -= (long)bytes;
    return __real_munmap(address, bytes);
}

void __wrap_executor_bind(executor *self, const buffer *which, void *address)
{
    binds++;
    __real_executor_bind(self, which, address);
}

bool __wrap_executor_check_faults(executor *self)
{
    fault_checks++;
    return __real_executor_check_faults(self);
}

/* AddressSanitizer's gaps make everything in an arena larger. */
#ifdef __SANITIZE_ADDRESS__
enum { KIB = 1536 };
#else
enum { KIB = 1024 };
#endif

typedef struct {
    char text[24];
} numbered;

static numbered name_of(int number)
{
    numbered name;
    snprintf(name.text, sizeof name.text, "n%d", number);
    return name;
}

static reel_context *open_cpu(void)
{
    return reel_open(&(reel_options){.device = "cpu"});
}

static void assert_bytes_a_parameter(const reel_minimize_options *options, long most_at_peak,
                                     long most_kept)
{
    enum { PARAMETERS = 1500 };
    reel_context *ctx = open_cpu();
    held = peak = 0;
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(16, 32));
    for (int i = 0; i < PARAMETERS; i++)
        x = reel_add(
            x, reel_param(tape, name_of(i).text, REEL_F32, REEL_SHAPE(32), reel_init_normal(0, 1)));
    reel_minimize(reel_mean_all(reel_square(x)), reel_adamw(reel_scalar(tape, 1e-3), NULL),
                  options);
    long recorded = held;
    reel_compile(tape, &(reel_compile_options){.target = "cpu"});
    assert_ok(ctx);
    print_message("a parameter takes %ld bytes on the tape, %ld at the peak and %ld in the step\n",
                  recorded / PARAMETERS, peak / PARAMETERS, (held - recorded) / PARAMETERS);
    assert_in_range(peak / PARAMETERS, KIB, most_at_peak);
    assert_in_range((held - recorded) / PARAMETERS, 1, most_kept);
    reel_close(ctx);
}

static void a_parameter_takes_little_host_memory(void **state)
{
    (void)state;
    assert_bytes_a_parameter(NULL, 46L * KIB, 6L * KIB);
    assert_bytes_a_parameter(&(reel_minimize_options){.clip_norm = 1, .accumulate = 2}, 58L * KIB,
                             11L * KIB);
}

/* The bytes that arenas take stand for the compiler's work. */
static void assert_refused_within(int compiles, int64_t batch, size_t budget, const char *advice)
{
    reel_context *ctx = open_cpu();
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *x = reel_input(tape, "x", REEL_F32, REEL_SHAPE(batch, 32));
    for (int i = 0; i < 100; i++)
        x = reel_tanh(reel_nn_linear(x, name_of(i).text, 32, NULL));
    reel_minimize(reel_mean_all(reel_square(x)), reel_adamw(reel_scalar(tape, 1e-3), NULL), NULL);
    taken = 0;
    reel_compile(tape, &(reel_compile_options){.target = "cpu"});
    long one = taken;
    taken = 0;
    assert_null(
        reel_compile(tape, &(reel_compile_options){.memory_budget = budget, .target = "cpu"}));
    print_message("refusing took %.1f times the work of compiling\n", (double)taken / (double)one);
    assert_in_range(taken, one, compiles * one);
    assert_fails_with(ctx, advice);
    reel_close(ctx);
}

static void an_impossible_budget_is_refused_after_few_plans(void **state)
{
    (void)state;
    assert_refused_within(4, 16, 300000, "the gradients alone need more");
    assert_refused_within(4, 65536, 4 << 20, "use a smaller batch");
}

static void binding_every_input_binds_every_buffer_once(void **state)
{
    (void)state;
    enum { INPUTS = 64, ROOM = 256 };
    reel_context *ctx = open_cpu();
    reel_tape *tape = reel_tape_new(ctx);
    reel_tensor *sum = reel_scalar(tape, 0);
    for (int i = 0; i < INPUTS; i++)
        sum = reel_add(sum, reel_input(tape, name_of(i).text, REEL_F32, REEL_SCALAR));
    reel_output(sum, "sum");
    reel_step *step = reel_compile(tape, NULL);
    static _Alignas(ROOM) float memory[INPUTS][ROOM / sizeof(float)];
    binds = 0;
    for (int i = 0; i < INPUTS; i++) {
        memory[i][0] = (float)i;
        reel_bind_input(step, name_of(i).text, memory[i], ROOM);
    }
    reel_run(step);
    assert_close(fetch_float(step, "sum"), INPUTS * (INPUTS - 1) / 2.0, 0);
    assert_in_range(binds, INPUTS, 2 * INPUTS);
    reel_close(ctx);
}

static void a_wait_looks_only_at_the_steps_that_have_run(void **state)
{
    (void)state;
    reel_context *ctx = open_cpu();
    reel_tape *tape = record_line(ctx, 1);
    reel_step *steps[8];
    for (int i = 0; i < COUNT_OF(steps); i++)
        steps[i] = reel_compile(tape, NULL);
    fault_checks = 0;
    for (int i = 0; i < COUNT_OF(steps); i++) {
        feed_c(steps[i], 1);
        reel_run(steps[i]);
        assert_close(fetch_float(steps[i], "loss"), -i, 0);
        reel_wait(ctx);
    }
    assert_int_equal(fault_checks, COUNT_OF(steps));
    reel_close(ctx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_parameter_takes_little_host_memory),
        cmocka_unit_test(an_impossible_budget_is_refused_after_few_plans),
        cmocka_unit_test(binding_every_input_binds_every_buffer_once),
        cmocka_unit_test(a_wait_looks_only_at_the_steps_that_have_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
