/* Which calls of reel_minimize are one optimizer.
 *
 * Calls under one name that train a common parameter are, on whichever tapes: they go on with the
 * same accumulation and loss scale, as when a model is unfrozen or its batch changes shape. A call
 * that has no parameter in common with the earlier ones, such as a critic's beside an actor's, is
 * another optimizer. It keeps those two under the name of its first parameter. */
#include "optim/optimizer.h"

#include <string.h>

/* What a context knows of one name. */
typedef struct {
    map prefixes; /* of its optimizer's state, by parameter */
    bool has_several, is_scheduled, warned;
} name_users;

static name_users *users_of(reel_tape *tape, const char *name)
{
    variable_table *table = tape_variables(tape);
    name_users *users = map_find(&table->optimizers, name, strlen(name));
    if (users)
        return users;
    users = NEW(&table->memory, name_users);
    if (!users || !map_set(&table->optimizers, name, strlen(name), users))
        return NULL;
    users->prefixes.memory = &table->memory;
    return users;
}

/* Only the user knows whether a schedule is meant to run on from one optimizer to the next. */
static void warn_of_shared_schedule(reel_tape *tape, name_users *users, const char *name)
{
    if (!users->has_several || !users->is_scheduled || users->warned)
        return;
    users->warned = true;
    tape_warn(tape,
              "optimizers with no parameter in common share the name \"%s\", so "
              "reel_update_count counts the updates of them all; for a schedule of its own, give "
              "each a name in reel_minimize_options",
              name);
}

void note_count_is_read(reel_tape *tape, const char *name)
{
    name_users *users = users_of(tape, name);
    if (!users)
        return;
    users->is_scheduled = true;
    warn_of_shared_schedule(tape, users, name);
}

static char *prefix_for(const name_users *users, const trainee *one)
{
    const char *param = reel_name_of(one->param);
    return map_find(&users->prefixes, param, strlen(param));
}

static char *new_prefix(reel_tape *tape, name_users *users, const char *name, const char *first)
{
    variable_table *table = tape_variables(tape);
    /* A checkpoint may tell of an earlier optimizer that this process has not recorded. */
    const char *saved = arena_printf(tape_memory(tape), "%s.%s.loss_scale_streak", name, first);
    bool is_first = !users->prefixes.count && saved && !variable_find(table, saved);
    users->has_several |= users->prefixes.count > 0;
    return is_first ? arena_string(&table->memory, "") : arena_printf(&table->memory, "%s.", first);
}

const char *choose_state_prefix(reel_tape *tape, const char *name, const trainee *trainees,
                                int count)
{
    name_users *users = users_of(tape, name);
    if (!users)
        return NULL;
    char *prefix = NULL;
    for (int i = 0; !prefix && i < count; i++)
        prefix = prefix_for(users, &trainees[i]);
    if (!prefix)
        prefix = new_prefix(tape, users, name, reel_name_of(trainees[0].param));
    for (int i = 0; prefix && i < count; i++) {
        const char *param = reel_name_of(trainees[i].param);
        if (!prefix_for(users, &trainees[i]))
            map_set(&users->prefixes, param, strlen(param), prefix);
    }
    warn_of_shared_schedule(tape, users, name);
    return prefix;
}

reel_tensor *optimizer_scalar(reel_tape *tape, const char *prefix, const char *name,
                              reel_dtype dtype, double start)
{
    variable wanted = {
        .name = name, .kind = VARIABLE_STATE, .dtype = dtype, .init = reel_init_constant(start)};
    variable *kept = tape_declare_own(tape, wanted, NULL);
    if (kept && prefix[0]) {
        wanted.name = arena_printf(tape_memory(tape), "%s%s", prefix, name);
        kept = tape_declare_own(tape, wanted, kept);
    }
    return tape_variable_tensor(tape, kept);
}
