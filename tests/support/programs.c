/* Assertions on what the code generator made. */
#include "tests/support/programs.h"

#include "device/gpu.h"
#include "device/kernels.h"
#include "runtime/step/step.h"

static bool overlap(const buffer *a, const buffer *b)
{
    return a == b || (a->kind == BUFFER_TEMPORARY && b->kind == BUFFER_TEMPORARY &&
                      a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes);
}

static bool conflict(const launch *a, const launch *b)
{
    FOR_EACH (first, a->uses)
        FOR_EACH (second, b->uses)
            if ((first->writes || second->writes) && overlap(first->buffer, second->buffer))
                return true;
    return false;
}

static bool verify_lifetimes(const program *code, error_slot *error)
{
    FOR_EACH (a, code->buffers)
        for (buffer *const *b = code->buffers.items; b < a; b++)
            if (overlap(*a, *b) && (*a)->first_launch <= (*b)->last_launch &&
                (*b)->first_launch <= (*a)->last_launch)
                return error_set(error, REEL_INTERNAL,
                                 "buffers %d and %d overlap while both are alive", (*b)->id,
                                 (*a)->id);
    return true;
}

/* Fails if two launches that touch the same bytes, one of them writing, are not ordered. */
static bool program_verify(const program *code, arena *memory)
{
    bool *precedes = NEW_ARRAY(memory, bool, code->launches.count);
    if (!precedes)
        return false;
    FOR_EACH (each, code->launches) {
        const launch *later = *each;
        for (int id = 0; id <= later->id; id++)
            precedes[id] = id == later->id;
        for (int id = later->id; id >= 0; id--) {
            const launch *earlier = code->launches.items[id];
            if (!precedes[id] && conflict(earlier, later))
                return error_set(memory->error, REEL_INTERNAL,
                                 "launches %d and %d touch the same memory in no fixed order", id,
                                 later->id);
            for (int i = 0; precedes[id] && i < earlier->after.count; i++)
                precedes[earlier->after.items[i]->id] = true;
        }
    }
    return verify_lifetimes(code, memory->error);
}

void assert_compiled_without_races(reel_step *step)
{
    assert_true(step->compiled.variants.count > 0);
    FOR_EACH (each, step->compiled.variants) {
        if (!(*each)->program)
            fail_msg("the step is interpreted");
        else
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
        LIST_PUSH(&memory, sources, kernel_source_of(code));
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
