/* A saved step's target, options, dims, cycles, ports, machine code and variants. */
#include "device/cpu/levels.h"
#include "runtime/saved/format.h"

enum { MOST_SM = 9999 };

/* Of a target, running needs only this much. */
void code_target(step_file *file)
{
    codec *bytes = &file->bytes;
    target *built = &file->built_for;
    CODE_INTEGER(bytes, built->sm, 0, MOST_SM);
    CODE_FLAG(bytes, built->dependent_launch);
    built->cuda = built->sm > 0;
    if (built->cuda)
        return;
    const char *level = code_string(bytes, built->level ? built->level->name : NULL);
    built->level = cpu_level_named(level);
    if (!built->level)
        error_escape(bytes->memory->error, REEL_UNSUPPORTED,
                     "%s is for the CPU level \"%.40s\", which reel " REEL_VERSION " does not know",
                     bytes->path, level);
}

static void code_options(codec *bytes, reel_compile_options *options)
{
    CODE_CHOICE(bytes, options->mode, REEL_DEFAULT, REEL_EAGER, REEL_NO_GRAPH, REEL_MAX_AUTOTUNE);
    CODE_CHOICE(bytes, options->precision, REEL_F32, REEL_BF16, REEL_F16, REEL_FP8);
    CODE_FLAG(bytes, options->deterministic);
    CODE_FLAG(bytes, options->tf32);
    CODE_FLAG(bytes, options->separate_phases);
}

/* Kernels take all the dims of the table, even those that the tape added after compiling. */
static void code_dims(codec *bytes, compiled_step *compiled)
{
    if (bytes->reads && !(compiled->sizes = size_table_new(bytes->memory->error)))
        error_unwind(bytes->memory->error);
    bytes->sizes = compiled->sizes;
    int count = code_count(bytes, size_dim_count(compiled->sizes));
    for (int i = 0; i < count; i++) {
        size_dim dim = bytes->reads ? (size_dim){0} : size_dim_at(compiled->sizes, i);
        CODE_STRING(bytes, dim.name);
        CODE_INTEGER(bytes, dim.most, 0, INT64_MAX);
        if (bytes->reads)
            size_new_dim(compiled->sizes, dim.name, dim.most);
    }
    CODE_INTEGER(bytes, compiled->dim_count, 0, count);
}

static void code_cycles(step_file *file, compiled_step *compiled)
{
    CODE_LIST(&file->bytes, compiled->cycles);
    FOR_EACH (cycle, compiled->cycles) {
        CODE_INTEGER(&file->bytes, cycle->length, 1, INT32_MAX);
        cycle->position = code_variable(file, cycle->position);
        cycle->name = cycle->position->name;
        codec_require(&file->bytes,
                      cycle->position->dtype == REEL_I64 && cycle->position->shape.rank == 0,
                      "a position that is no i64 scalar");
    }
}

static void code_ports(codec *bytes, port_type_list *ports)
{
    CODE_LIST(bytes, *ports);
    FOR_EACH (each, *ports) {
        CODE_STRING(bytes, each->name);
        code_tensor_type(bytes, &each->dtype, &each->shape);
    }
}

static void code_binaries(codec *bytes, binary_list *binaries)
{
    CODE_LIST(bytes, *binaries);
    FOR_EACH (each, *binaries) {
        CODE_INTEGER(bytes, each->bytes, 1, INT64_MAX);
        each->data = code_bytes(bytes, each->data, each->bytes);
        /* A loader may need them aligned. */
        if (bytes->reads)
            each->data = arena_copy(bytes->memory, each->data, each->bytes);
    }
}

static void code_numbers(codec *bytes, number_list *numbers, int limit)
{
    CODE_LIST(bytes, *numbers);
    FOR_EACH (each, *numbers)
        CODE_INTEGER(bytes, *each, 0, limit - 1);
}

static void code_variable_list(step_file *file, variable_list *variables)
{
    CODE_LIST(&file->bytes, *variables);
    FOR_EACH (each, *variables)
        *each = code_variable(file, *each);
}

static void code_variant(step_file *file, compiled_variant *each)
{
    const compiled_step *compiled = &file->step->compiled;
    for (phase_effects *in = each->effects; in < each->effects + PHASE_COUNT; in++) {
        code_numbers(&file->bytes, &in->inputs, compiled->inputs.count);
        code_numbers(&file->bytes, &in->outputs, compiled->outputs.count);
        code_variable_list(file, &in->reads);
        code_variable_list(file, &in->writes);
    }
    each->program = code_program(file, each->program);
}

static const cycle_place *code_places(codec *bytes, const cycle_place *given, int count)
{
    cycle_place *places =
        bytes->reads ? NEW_ARRAY(bytes->memory, cycle_place, count) : (cycle_place *)given;
    for (int i = 0; i < count; i++) {
        CODE_FLAG(bytes, places[i].first);
        CODE_FLAG(bytes, places[i].last);
    }
    return places;
}

static void code_variants(step_file *file, compiled_step *compiled)
{
    codec *bytes = &file->bytes;
    CODE_LIST(bytes, compiled->variants);
    codec_require(bytes, compiled->variants.count > 0, "no variant");
    FOR_EACH (each, compiled->variants) {
        CODE_NEW(bytes, *each);
        (*each)->places = code_places(bytes, (*each)->places, compiled->cycles.count);
        code_variant(file, *each);
    }
    if (compiled->copies.count > 0) {
        CODE_NEW(bytes, compiled->refresh);
        code_variant(file, compiled->refresh);
    }
    bool calibrates = compiled->calibration != NULL;
    if (compiled->options.precision == REEL_FP8 && CODE_FLAG(bytes, calibrates)) {
        CODE_NEW(bytes, compiled->calibration);
        code_variant(file, compiled->calibration);
    }
}

static void code_held_variables(step_file *file, compiled_step *compiled)
{
    variable_list held = compiled->variables;
    code_variable_list(file, &held);
    if (!file->bytes.reads)
        return;
    compiled->variables = held;
    FOR_EACH (each, held)
        (*each)->holders++;
    FOR_EACH (each, held)
        if ((*each)->kind == VARIABLE_COPY)
            LIST_PUSH(&compiled->memory, compiled->copies, *each);
}

void code_step(step_file *file)
{
    codec *bytes = &file->bytes;
    compiled_step *compiled = &file->step->compiled;
    code_options(bytes, &compiled->options);
    code_dims(bytes, compiled);
    code_ports(bytes, &compiled->inputs);
    code_ports(bytes, &compiled->outputs);
    code_binaries(bytes, &file->code->binaries);
    code_variables(file);
    code_held_variables(file, compiled);
    code_cycles(file, compiled);
    code_variants(file, compiled);
}
