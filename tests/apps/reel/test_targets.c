/* The workloads' kernels compile with NVRTC for every generation of GPU, with no GPU at hand.
 *
 * usage: test_targets [all | WORKLOAD...]   by default one small workload, for two targets */
#include "apps/reel/workloads/workloads.h"
#include "device/gpu.h"
#include "device/kernels.h"
#include "runtime/step/step.h"
#include "tests/support/support.h"

#include <string.h>

static const char *const targets[] = {"sm_75", "sm_90", "sm_80", "sm_89", "sm_120"};

typedef struct {
    char **names;
    int count;
} choice;

static void compile_for(const workload *chosen, const char *target_name)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    target wanted;
    assert_true(target_named(target_name, &wanted));
    device *compiler = gpu_open_compiler(&wanted, &ctx->error);
    recording recorded = {.tape = reel_tape_new(ctx)};
    chosen->record(&recorded, chosen->settings);
    reel_dtype precision = wanted.sm < 80 ? REEL_F16 : REEL_BF16;
    reel_step *step = reel_compile(
        recorded.tape, &(reel_compile_options){.precision = precision, .target = target_name});
    print_message("%s for %s\n", chosen->name, target_name);
    assert_ok(ctx);

    const program *code = step->variants.items[0]->program;
    kernel_source *sources = NEW_ARRAY(&step->memory, kernel_source, code->kernels.count);
    FOR_EACH (each, code->kernels)
        sources[(*each)->id] =
            (kernel_source){(*each)->name, (*each)->source, (*each)->shared_bytes, (*each)->alone};
    FOR_EACH (each, code->kernels)
        assert_in_range((*each)->shared_bytes, 0, wanted.shared_bytes);
    kernels_compile(compiler, sources, code->kernels.count);
    assert_ok(ctx);
    device_close(compiler);
    reel_close(ctx);
}

static bool is_chosen(const choice *asked, const workload *each)
{
    for (int i = 0; i < asked->count; i++)
        if (strcmp(asked->names[i], "all") == 0 || strcmp(asked->names[i], each->name) == 0)
            return true;
    return asked->count == 0 && each == &mlp_workload;
}

static void kernels_compile_for_each_target(void **state)
{
    const choice *asked = *state;
    int compiled = 0;
    for (const workload *const *each = workloads; *each; each++)
        for (int i = 0; is_chosen(asked, *each) && i < (asked->count ? COUNT_OF(targets) : 2);
             i++) {
            compile_for(*each, targets[i]);
            compiled++;
        }
    assert_true(compiled > 0);
}

int main(int argc, char **argv)
{
    error_slot error = {0};
    target newest;
    target_named("sm_120", &newest);
    device *compiler = gpu_open_compiler(&newest, &error);
    if (!compiler) {
        printf("skipped: %s\n", error.message);
        return TEST_SKIPPED;
    }
    device_close(compiler);
    choice asked = {argv + 1, argc - 1};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(kernels_compile_for_each_target, &asked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
