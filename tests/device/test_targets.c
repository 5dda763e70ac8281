/* NVRTC compiles the workloads' kernels for every generation of GPU, with no GPU.
 *
 * usage: test_targets [TARGET...]   every workload for these; by default one small one for two */
#include "tests/support/support.h"

#include "apps/reel/workloads/workloads.h"
#include "device/gpu.h"
#include "device/kernels.h"
#include "runtime/step.h"

typedef struct {
    const char *const *targets;
    const workload *const *workloads;
} sweep;

static void compile_kernels(device *compiler, const program *code, arena *memory)
{
    kernel_source *sources = NEW_ARRAY(memory, kernel_source, code->kernels.count);
    assert_true(code->kernels.count > 0);
    FOR_EACH (each, code->kernels) {
        assert_true((*each)->shared_bytes <= compiler->target.shared_bytes);
        sources[(*each)->id] = (kernel_source){(*each)->name, (*each)->source, 0, (*each)->alone};
    }
    kernels_compile(compiler, sources, code->kernels.count);
}

/* It is planned for what this NVRTC can build, which may be an older card than the one named. */
static void compile_workload(device *compiler, const workload *chosen)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording recorded = {.tape = reel_tape_new(ctx)};
    chosen->record(&recorded, chosen->settings);
    int sm = compiler->target.sm;
    char name[16];
    snprintf(name, sizeof name, "sm_%d", sm);
    reel_step *step = reel_compile(
        recorded.tape,
        &(reel_compile_options){.target = name, .precision = sm < 80 ? REEL_F16 : REEL_BF16});
    assert_ok(ctx);
    FOR_EACH (each, step->variants)
        compile_kernels(compiler, (*each)->program, &step->memory);
    if (!error_ok(compiler->error))
        fail_msg("%s for %s: %s", chosen->name, name, compiler->error->message);
    reel_close(ctx);
}

static void kernels_compile_for_each_target(void **state)
{
    const sweep *asked = *state;
    for (const char *const *name = asked->targets; *name; name++) {
        error_slot error = {0};
        target wanted;
        assert_true(target_named(*name, &wanted));
        device *compiler = gpu_open_compiler(&wanted, &error);
        if (!compiler) {
            print_message("%s\n", error.message);
            skip();
        }
        for (const workload *const *each = asked->workloads; *each; each++)
            compile_workload(compiler, *each);
        device_close(compiler);
    }
}

int main(int argc, char **argv)
{
    const sweep all = {(const char *const *)argv + 1, workloads};
    const sweep few = {(const char *const[]){"sm_75", "sm_90a", NULL},
                       (const workload *const[]){&mlp_workload, NULL}};
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(kernels_compile_for_each_target,
                                                                 (void *)(argc > 1 ? &all : &few))};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
