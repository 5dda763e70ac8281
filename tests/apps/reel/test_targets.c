/* Whole models, planned for every generation of GPU with no GPU at hand: their launches do not
 * race, their large accesses are coalesced, and NVRTC compiles their kernels.
 *
 * usage: test_targets              compiles one small workload for every target
 *        test_targets WORKLOAD...  the same for these
 *        test_targets all          compiles each form of kernel that any workload has, once */
#include "apps/reel/workloads/workloads.h"
#include "runtime/step/step.h"
#include "tests/support/programs.h"

#include <ctype.h>
#include <string.h>

static const char *const targets[] = {"sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120"};

static reel_step *plan(const workload *model, const char *target_name, size_t budget)
{
    reel_context *ctx = reel_open(&(reel_options){.device = "cpu"});
    recording recorded = {.context = ctx, .tape = reel_tape_new(ctx)};
    model->record(&recorded, model->settings);
    reel_dtype precision = strcmp(target_name, "sm_75") == 0 ? REEL_F16 : REEL_BF16;
    reel_compile_options options = {
        .precision = precision, .target = target_name, .memory_budget = budget};
    reel_step *step = reel_compile(recorded.tape, &options);
    print_message("%s for %s\n", model->name, target_name);
    assert_ok(ctx);
    return step;
}

static void check_plan(const workload *model, const char *target_name, size_t budget)
{
    reel_step *step = plan(model, target_name, budget);
    assert_compiled_without_races(step);
    FOR_EACH (each, step->compiled.variants.items[0]->program->launches)
        if ((*each)->scattered_bytes > 0)
            fail_msg("%s is not coalesced", (*each)->origin);
    reel_close(step->context);
}

/* Only sm_90 has matmuls with epilogues; the other cards plan much as sm_80 does. */
static void no_plan_has_a_race_or_a_scattered_access(void **state)
{
    (void)state;
    for (const workload *const *each = workloads; *each; each++) {
        check_plan(*each, "sm_90", 0);
        check_plan(*each, "sm_80", 0);
        check_plan(*each, "cpu", 0);
    }
    check_plan(workload_named("gpt2"), "sm_90", (size_t)3 << 29);
}

static bool is_new(map *forms, const char *form)
{
    bool known = map_find(forms, form, strlen(form));
    map_set(forms, form, strlen(form), forms);
    return !known;
}

/* A kernel has a new form if a line of it is new, but for its name and numbers; or if it is a
 * template that is new to the target, or that takes new resources. */
static bool is_new_form(map *forms, const kernel *code, const char *target_name)
{
    const size_t name_length = strlen(code->name);
    const char *stem = arena_printf(forms->memory, "%.*s",
                                    (int)(strrchr(code->name, '_') - code->name), code->name);
    const bool is_template = code->alone || code->family;
    bool found =
        is_new(forms, arena_printf(forms->memory, "%s %s", is_template ? stem : "", target_name));
    if (is_template)
        found |= is_new(forms, arena_printf(forms->memory, "%s %d %zu", stem, code->threads,
                                            code->shared_bytes));
    text line = {.memory = forms->memory};
    for (const char *at = code->source; *at; at++) {
        if (strncmp(at, code->name, name_length) == 0) {
            at += name_length - 1;
        } else if (*at == '\n') {
            found |= is_new(forms, text_string(&line));
            line = (text){.memory = forms->memory};
        } else if (!isdigit((unsigned char)*at)) {
            text_append(&line, at, 1);
        }
    }
    return found;
}

/* With `forms`, it leaves out the kernels whose form is there. */
static void compile_for(const workload *model, const char *target_name, map *forms)
{
    reel_step *step = plan(model, target_name, 0);
    const program *planned = step->compiled.variants.items[0]->program;
    kernel_list chosen = {0};
    FOR_EACH (each, planned->kernels)
        if (!forms || is_new_form(forms, *each, target_name))
            LIST_PUSH(&step->memory, chosen, *each);
    print_message("%d of %d kernels\n", chosen.count, planned->kernels.count);
    assert_nvrtc_compiles(&planned->target, &chosen);
    reel_close(step->context);
}

static void named_workloads_compile(void **state)
{
    skip_without_nvrtc();
    for (char *const *name = *state; *name; name++) {
        assert_non_null(workload_named(*name));
        for (int i = 0; i < COUNT_OF(targets); i++)
            compile_for(workload_named(*name), targets[i], NULL);
    }
}

/* Each workload begins with another target, so that the targets share the forms they all have. */
static void every_form_of_kernel_compiles(void **state)
{
    (void)state;
    skip_without_nvrtc();
    error_slot error = {0};
    arena memory = {.error = &error};
    map forms = {.memory = &memory};
    for (int number = 0; workloads[number]; number++)
        for (int i = 0; i < COUNT_OF(targets); i++)
            compile_for(workloads[number], targets[(number + i) % COUNT_OF(targets)], &forms);
    arena_release(&memory);
    assert_true(error_ok(&error));
}

int main(int argc, char **argv)
{
    char *smallest[] = {"mlp", NULL};
    const struct CMUnitTest usual[] = {
        cmocka_unit_test(no_plan_has_a_race_or_a_scattered_access),
        cmocka_unit_test_prestate(named_workloads_compile, argc > 1 ? argv + 1 : smallest),
    };
    const struct CMUnitTest all[] = {cmocka_unit_test(every_form_of_kernel_compiles)};
    if (argc > 1 && strcmp(argv[1], "all") == 0)
        return cmocka_run_group_tests(all, NULL, NULL);
    return cmocka_run_group_tests(usual, NULL, NULL);
}
