/* A layer is found by its name, so a misspelt one is a new layer with its starting values. */
#include "runtime/step/untrained.h"

#include "runtime/variables/storage.h"

static bool is_weight(const variable *which)
{
    const variable *whole = variable_whole(which);
    return whole->kind == VARIABLE_PARAMETER && !whole->bookkeeping;
}

/* Getting its starting values gives a variable its first version. */
static bool was_set(const variable *which)
{
    const variable *whole = variable_whole(which);
    return whole->first_values || (which->storage && which->storage->version > 1) ||
           (whole->storage && whole->storage->last_load);
}

static bool trains(const reel_step *step)
{
    FOR_EACH (each, step->compiled.variants)
        for (int when = 0; when < PHASE_COUNT; when++)
            FOR_EACH (written, (*each)->effects[when].writes)
                if (is_weight(*written))
                    return true;
    return false;
}

/* A training step vouches for all its parameters, even before it has run, and for frozen ones. */
static void note_training_steps(const reel_context *ctx, map *vouched)
{
    for (const owned *entry = ctx->owns; entry; entry = entry->next) {
        const reel_step *step = entry->object;
        if (entry->kind != OWNED_STEP || !trains(step))
            continue;
        FOR_EACH (each, step->compiled.variables)
            if (is_weight(*each))
                map_set(vouched, (const void *)each, sizeof(variable *), *each);
    }
}

static bool any_weight_was_set(const reel_context *ctx)
{
    FOR_EACH (each, ctx->variables.all)
        if (is_weight(*each) && was_set(*each))
            return true;
    return false;
}

static int count_untrained(const reel_step *step, const map *vouched, const variable **first)
{
    int count = 0;
    FOR_EACH (each, step->compiled.variables)
        if (is_weight(*each) && !was_set(*each) &&
            !map_find(vouched, (const void *)each, sizeof(variable *)) && count++ == 0)
            *first = variable_whole(*each);
    return count;
}

void warn_of_untrained(const reel_step *step)
{
    reel_context *ctx = step->context;
    arena memory = {.error = &ctx->error};
    map vouched = {.memory = &memory};
    const variable *first = NULL;
    if (!ctx->options.log || trains(step) || !count_untrained(step, &vouched, &first))
        return;
    note_training_steps(ctx, &vouched);
    int count = count_untrained(step, &vouched, &first);
    if (count > 0 && (vouched.count > 0 || any_weight_was_set(ctx)))
        context_log(ctx, REEL_LOG_WARNING,
                    "nothing has trained or loaded the parameter \"%s\"%s, so it has its starting "
                    "values; is its name, or its scope, misspelt?",
                    first->name, count > 1 ? " and others that this step reads" : "");
    arena_release(&memory);
}
