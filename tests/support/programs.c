/* Assertions on what the code generator made. */
#include "tests/support/programs.h"

#include "device/gpu.h"
#include "device/kernels.h"
#include "runtime/step/step.h"

void assert_compiled_without_races(reel_step *step)
{
    assert_true(step->compiled.variants.count > 0);
    FOR_EACH (each, step->compiled.variants) {
        if (!(*each)->program)
            fail_msg("the step is interpreted");
        program_verify((*each)->program, &step->memory);
    }
    assert_ok(step->context);
}

void skip_without_nvrtc(void)
{
    error_slot absence = {0};
    arena memory = {.error = &absence};
    bool found = gpu_describe_library(GPU_NVRTC, &(text){.memory = &memory}, &absence);
    arena_release(&memory);
    if (found)
        return;
    print_message("%s\n", absence.message);
    skip_for_lack_of("NVRTC");
}

void assert_nvrtc_compiles(const target *card, const kernel_list *kernels)
{
    error_slot error = {0};
    arena memory = {.error = &error};
    LIST(kernel_source) sources = {0};
    FOR_EACH (each, *kernels) {
        const kernel *code = *each;
        assert_in_range(code->shared_bytes, 0, card->shared_bytes);
        LIST_PUSH(&memory, sources,
                  (kernel_source){code->name, code->source, code->shared_bytes, code->alone});
    }
    device *compiler = gpu_open_compiler(card, &error);
    if (compiler) {
        /* An older NVRTC would build for another card without a word. */
        assert_int_equal(compiler->target.sm, card->sm);
        kernels_compile(compiler, sources.items, sources.count);
        device_close(compiler);
    }
    arena_release(&memory);
    if (!error_ok(&error))
        fail_msg("sm_%d: %s", card->sm, error.message);
}
