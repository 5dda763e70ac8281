/* Each parameter's own count of updates, which is PyTorch's `step`.
 *
 * The counts are scalar variables, stored side by side in packs. A step advances a whole pack, and
 * Adam corrects its bias for a whole pack, so a thousand counts cost what one does. The counts that
 * one reel_minimize declares first make one pack. */
#include "optim/optimizer.h"

typedef struct {
    variable *pack;
    int64_t *increments; /* 1 for the parameters that this step updates */
    reel_tensor *next;
} advance;

static variable *declare_count(reel_tape *tape, const reel_tensor *param, variable *whole)
{
    const char *name =
        arena_printf(tape_memory(tape), "%s" UPDATE_COUNT_SUFFIX, reel_name_of(param));
    return tape_declare_own(
        tape, (variable){.name = name, .kind = VARIABLE_STATE, .dtype = REEL_I64}, whole);
}

static bool pack_new_counts(reel_tape *tape, trainee *trainees, int count, variable *whole)
{
    LIST(variable *) loose = {0};
    for (trainee *one = trainees; one < trainees + count; one++) {
        if (!one->group->counts_updates)
            continue;
        one->own_count = declare_count(tape, one->param, whole);
        if (!one->own_count ||
            (!one->own_count->pack && !LIST_PUSH(tape_memory(tape), loose, one->own_count)))
            return false;
    }
    return !loose.count || variable_pack(tape_variables(tape), loose.items, loose.count);
}

static advance *advance_for(arena *memory, map *advances, variable *pack)
{
    advance *found = map_find(advances, (const void *)&pack, sizeof(variable *));
    if (found)
        return found;
    advance made = {pack, NEW_ARRAY(memory, int64_t, pack->elements.count), NULL};
    found = made.increments ? arena_copy(memory, &made, sizeof made) : NULL;
    return found && map_set(advances, (const void *)&pack, sizeof(variable *), found) ? found
                                                                                      : NULL;
}

static reel_tensor *increments_of(reel_tape *tape, const advance *step)
{
    int count = step->pack->elements.count;
    for (int i = 0; i < count; i++)
        if (!step->increments[i])
            return reel_constant(tape, REEL_I64, REEL_SHAPE(count), step->increments,
                                 count * sizeof *step->increments);
    return reel_int(tape, 1);
}

bool advance_counts(reel_tape *tape, trainee *trainees, int count, variable *whole)
{
    arena *memory = tape_memory(tape);
    map advances = {.memory = memory};
    if (!pack_new_counts(tape, trainees, count, whole))
        return tape_ready(tape);
    for (trainee *one = trainees; one < trainees + count; one++) {
        advance *step =
            one->own_count ? advance_for(memory, &advances, one->own_count->pack) : NULL;
        if (step)
            step->increments[one->own_count->first] = 1;
    }
    for (trainee *one = trainees; one < trainees + count && tape_ready(tape); one++) {
        if (!one->own_count)
            continue;
        advance *step = advance_for(memory, &advances, one->own_count->pack);
        if (!step->next) {
            reel_tensor *counts = tape_variable_tensor(tape, step->pack);
            step->next = reel_add(counts, increments_of(tape, step));
            reel_copy_(counts, step->next);
        }
        one->counts = step->next;
    }
    return tape_ready(tape);
}
