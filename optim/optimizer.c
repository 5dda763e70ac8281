/* Making and joining optimizers. */
#include "optim/optimizer.h"

static reel_optimizer *with_groups(reel_tape *tape, const parameter_group *groups, int count)
{
    reel_optimizer made = {.tape = tape, .groups = groups, .group_count = count};
    reel_optimizer *kept = arena_copy(tape_memory(tape), &made, sizeof made);
    return tape_ready(tape) ? kept : NULL;
}

reel_optimizer *optimizer_new(reel_tape *tape, parameter_group group)
{
    if (!tape_ready(tape))
        return NULL;
    arena *memory = tape_memory(tape);
    glob_parse(memory, group.pattern, &group.params);
    group.pattern = group.pattern ? arena_string(memory, group.pattern) : NULL;
    return with_groups(tape, arena_copy(memory, &group, sizeof group), 1);
}

reel_optimizer *reel_custom_optimizer(reel_tape *tape, reel_update_rule *rule,
                                      const reel_custom_optimizer_options *options)
{
    reel_custom_optimizer_options chosen = OPTIONS(reel_custom_optimizer_options, options);
    parameter_group group = {.kind = "custom_optimizer",
                             .pattern = chosen.params,
                             .rule = rule,
                             .user = chosen.user,
                             .counts_updates = true};
    return tape_require(tape, rule != NULL, group.kind, "the rule is NULL")
               ? optimizer_new(tape, group)
               : NULL;
}

reel_optimizer *reel_optimizer_join(reel_optimizer *first, reel_optimizer *rest)
{
    const reel_optimizer *either = first ? first : rest;
    reel_tape *tape = either ? either->tape : NULL;
    bool joinable = first && rest && first->tape == rest->tape;
    if (!tape_require(tape, joinable, "optimizer_join", "it needs two optimizers of one tape") ||
        !joinable)
        return NULL;
    int count = first->group_count + rest->group_count;
    parameter_group *groups = NEW_ARRAY(tape_memory(tape), parameter_group, count);
    for (int i = 0; groups && i < count; i++)
        groups[i] =
            i < first->group_count ? first->groups[i] : rest->groups[i - first->group_count];
    return with_groups(tape, groups, count);
}

reel_tensor *reel_grad_norm(reel_optimizer *optimizer)
{
    if (!optimizer || !tape_require(optimizer->tape, optimizer->grad_norm != NULL, "grad_norm",
                                    "call reel_minimize first"))
        return NULL;
    return reel_clone(optimizer->grad_norm);
}
