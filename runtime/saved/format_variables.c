/* The variables of a saved step: what a tape would have declared, without their values. */
#include "runtime/saved/format.h"

#include "runtime/variables/coded.h"
#include "runtime/variables/storage.h"

#include <reel/tape.h>
#include <string.h>

/* A declaration, with other variables as their places in the file; -1 for none. */
typedef struct {
    variable declared;
    int position, original, split_from, witness;
    number_list elements;
    bool counts_draws;
    /* A variable that starts from a model's file waits for a checkpoint. If checkpoints leave it
     * out, its first values are here. */
    enum { STARTS_ITSELF, STARTS_FROM_CHECKPOINT, STARTS_FROM_HERE } start;
    const void *values;
} entry;

typedef struct {
    first_values base;
    const void *values;
    size_t bytes;
} held_values;

static bool read_held(const first_values *source, void *dense, error_slot *error)
{
    (void)error;
    const held_values *held = (const held_values *)source;
    memcpy(dense, held->values, held->bytes);
    return true;
}

static int place_of(const step_file *file, const variable *known)
{
    variable **found = map_find(&file->variable_places, (const void *)&known, sizeof(variable *));
    return found ? (int)(found - file->variables.items) : -1;
}

variable *code_variable(step_file *file, variable *known)
{
    int place = place_of(file, known);
    return file->variables.items[code_integer(&file->bytes, place, 0, file->variables.count - 1)];
}

static void reach(map *reached, variable *each)
{
    if (!each || map_find(reached, (const void *)&each, sizeof(variable *)))
        return;
    map_set(reached, (const void *)&each, sizeof(variable *), each);
    variable *const related[] = {each->position, each->original, each->split_from, each->witness,
                                 each->pack};
    for (int i = 0; i < COUNT_OF(related); i++)
        reach(reached, related[i]);
    FOR_EACH (element, each->elements)
        reach(reached, *element);
}

/* In the context's order, in which an original comes before its copy and elements before a pack. */
static void list_variables(step_file *file)
{
    const compiled_step *compiled = &file->step->compiled;
    map reached = {.memory = file->scratch};
    FOR_EACH (each, compiled->variables)
        reach(&reached, *each);
    FOR_EACH (cycle, compiled->cycles)
        reach(&reached, cycle->position);
    FOR_EACH (each, file->step->context->variables.all)
        if (map_find(&reached, (const void *)each, sizeof(variable *)))
            LIST_PUSH(file->scratch, file->variables, *each);
    file->variable_places.memory = file->scratch;
    FOR_EACH (each, file->variables)
        map_set(&file->variable_places, (const void *)each, sizeof(variable *), (void *)each);
}

static entry describe(const step_file *file, const variable *each)
{
    entry made = {*each,
                  .position = place_of(file, each->position),
                  .original = place_of(file, each->original),
                  .split_from = place_of(file, each->split_from),
                  .witness = place_of(file, each->witness),
                  .counts_draws = is_random_counter(each)};
    FOR_EACH (element, each->elements)
        LIST_PUSH(file->scratch, made.elements, place_of(file, *element));
    if (each->first_values && each->kind == VARIABLE_TRANSIENT) {
        void *values = arena_array(file->scratch, variable_bytes(each), 1);
        if (!each->first_values->read(each->first_values, values, file->scratch->error))
            error_unwind(file->scratch->error);
        made.start = STARTS_FROM_HERE;
        made.values = values;
    } else if (each->first_values || (each->storage && each->storage->starts_from_checkpoint) ||
               (each->whole && !starts_as_zeros(each->whole))) {
        made.start = STARTS_FROM_CHECKPOINT;
    }
    return made;
}

static void code_declaration(codec *bytes, variable *declared)
{
    CODE_STRING(bytes, declared->name);
    CODE_CHOICE(bytes, declared->kind, VARIABLE_PARAMETER, VARIABLE_STATE, VARIABLE_TRANSIENT,
                VARIABLE_COPY, VARIABLE_PACK);
    shape sizes = shape_of_constants(&declared->shape);
    code_tensor_type(bytes, &declared->dtype, &sizes);
    declared->shape.rank = sizes.rank;
    for (int axis = 0; axis < sizes.rank; axis++) {
        declared->shape.sizes[axis] = sizes.sizes[axis].constant;
        codec_require(bytes, size_is_constant(sizes.sizes[axis]) && sizes.sizes[axis].constant >= 0,
                      "a variable without a size");
    }
    codec_require(bytes, size_most(shape_elements(&sizes)) <= REEL_MAX_ELEMENTS,
                  "a variable that is too large");
    CODE_CHOICE(bytes, declared->init.kind, INIT_DEFAULT, INIT_CONSTANT, INIT_NORMAL, INIT_UNIFORM,
                INIT_ORTHOGONAL);
    CODE_REAL(bytes, declared->init.a);
    CODE_REAL(bytes, declared->init.b);
    codec_require(bytes, declared->init.kind != INIT_ORTHOGONAL || sizes.rank >= 2,
                  "an orthogonal start for what is no matrix");
    if (CODE_FLAG(bytes, declared->has_zero_row))
        CODE_INTEGER(bytes, declared->zero_row, 0, declared->shape.sizes[0] - 1);
    CODE_FLAG(bytes, declared->bookkeeping);
}

static void code_entry(codec *bytes, entry *each, int place, int count)
{
    code_declaration(bytes, &each->declared);
    CODE_FLAG(bytes, each->counts_draws);
    CODE_CHOICE(bytes, each->start, STARTS_ITSELF, STARTS_FROM_CHECKPOINT, STARTS_FROM_HERE);
    if (each->start == STARTS_FROM_HERE)
        each->values = code_bytes(bytes, each->values, variable_bytes(&each->declared));
    CODE_INTEGER(bytes, each->position, -1, count - 1);
    CODE_INTEGER(bytes, each->split_from, -1, count - 1);
    CODE_INTEGER(bytes, each->witness, -1, count - 1);
    if (each->declared.kind == VARIABLE_COPY)
        CODE_INTEGER(bytes, each->original, 0, place - 1);
    if (each->declared.kind != VARIABLE_PACK)
        return;
    CODE_LIST(bytes, each->elements);
    codec_require(bytes, each->elements.count > 0, "an empty pack");
    FOR_EACH (element, each->elements)
        CODE_INTEGER(bytes, *element, 0, place - 1);
}

static _Noreturn void refuse_clash(const step_file *file, const char *name)
{
    error_escape(file->scratch->error, REEL_INVALID,
                 "reel_load_step: this context keeps \"%s\" otherwise than %s does; load the step "
                 "before recording another optimizer for the same parameters",
                 name, file->bytes.path);
}

/* Kernels find each element at its place in the pack, so a pack that is there must be the same. */
static variable *declare_pack(step_file *file, const entry *each)
{
    variable_list elements = {NEW_ARRAY(file->scratch, variable *, each->elements.count),
                              .count = each->elements.count};
    for (int i = 0; i < elements.count; i++)
        elements.items[i] = file->variables.items[each->elements.items[i]];
    const variable *pack = elements.items[0]->pack;
    for (int i = 0; i < elements.count; i++) {
        const variable *element = elements.items[i];
        codec_require(&file->bytes,
                      element->shape.rank == 0 && element->dtype == each->declared.dtype,
                      "a pack of other things than scalars");
        if (element->pack != pack ||
            (pack && (pack->elements.count != elements.count || element->first != i)))
            refuse_clash(file, element->name);
    }
    if (!pack)
        variable_pack(&file->step->context->variables, elements.items, elements.count);
    return elements.items[0]->pack;
}

static void choose_start(reel_context *ctx, const entry *each, variable *declared)
{
    if (variable_has_values(declared) || declared->first_values)
        return;
    arena *memory = &ctx->variables.memory;
    if (each->start == STARTS_FROM_CHECKPOINT) {
        storage_of(ctx, declared)->starts_from_checkpoint = true;
    } else if (each->start == STARTS_FROM_HERE) {
        size_t bytes = variable_bytes(declared);
        held_values held = {{read_held}, arena_copy(memory, each->values, bytes), bytes};
        declared->first_values = arena_copy(memory, &held, sizeof held);
    }
}

static variable *declare(step_file *file, entry *each)
{
    reel_context *ctx = file->step->context;
    variable *wanted = &each->declared;
    if (wanted->kind == VARIABLE_PACK)
        return declare_pack(file, each);
    if (wanted->kind == VARIABLE_COPY)
        wanted->original = file->variables.items[each->original];
    if (each->counts_draws)
        wanted->init = random_counter_start(ctx->options.seed, wanted->name);
    variable *declared = variable_declare(&ctx->variables, wanted);
    if (declared && declared->original != wanted->original)
        refuse_clash(file, wanted->name);
    return declared;
}

static void relate(step_file *file, const entry *each, variable *declared)
{
    variable *const *all = file->variables.items;
    choose_start(file->step->context, each, declared);
    if (each->position >= 0)
        declared->position = all[each->position];
    if (each->witness >= 0 && !declared->witness)
        declared->witness = all[each->witness];
    if (each->split_from >= 0 && !declared->split_from) {
        LIST_PUSH(&file->step->context->variables.memory, all[each->split_from]->parts, declared);
        declared->split_from = all[each->split_from];
    }
}

static void code_tied_names(step_file *file)
{
    variable_table *table = &file->step->context->variables;
    LIST(tied_name) names = {0};
    FOR_EACH (tied, table->tied)
        if (place_of(file, tied->original) >= 0)
            LIST_PUSH(file->scratch, names, *tied);
    CODE_LIST(&file->bytes, names);
    FOR_EACH (tied, names) {
        CODE_STRING(&file->bytes, tied->name);
        tied->original = code_variable(file, tied->original);
        if (file->bytes.reads && !variable_tie(table, tied->original, tied->name))
            error_unwind(file->scratch->error);
    }
}

void code_variables(step_file *file)
{
    codec *bytes = &file->bytes;
    if (!bytes->reads)
        list_variables(file);
    int count = code_count(bytes, file->variables.count);
    entry *entries = NEW_ARRAY(file->scratch, entry, count);
    for (int i = 0; i < count; i++) {
        if (!bytes->reads)
            entries[i] = describe(file, file->variables.items[i]);
        code_entry(bytes, &entries[i], i, count);
    }
    for (int i = 0; bytes->reads && i < count; i++) {
        variable *declared = declare(file, &entries[i]);
        if (!declared)
            error_unwind(file->scratch->error);
        LIST_PUSH(file->scratch, file->variables, declared);
    }
    for (int i = 0; bytes->reads && i < count; i++)
        relate(file, &entries[i], file->variables.items[i]);
    code_tied_names(file);
}
