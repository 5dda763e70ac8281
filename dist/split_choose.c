/* Derives how every value is divided from the few weights that the user named.
 *
 * Divisions flow forward first: an op follows its first operand that is divided. Then wishes flow
 * back: a value that all its readers want divided alike is made so, which reaches biases, the
 * optimizer's state and the gradient of an embedding. A last sweep forward carries those on. */
#include "dist/split.h"

#include "core/evaluate.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static char *trimmed(char *spelt)
{
    while (isspace((unsigned char)*spelt))
        spelt++;
    for (size_t end = strlen(spelt); end > 0 && isspace((unsigned char)spelt[end - 1]);)
        spelt[--end] = '\0';
    return spelt;
}

/* Moves past a number from `least` to `most`. */
static bool read_number(char **at, int least, int most, int *out)
{
    const char *begin = *at;
    long number = strtol(begin, at, 10);
    *out = (int)number;
    return *at != begin && number >= least && number <= most;
}

static void read_rule(dist_plan *plan, char *spelt)
{
    split_rule rule = {.blocks = 1};
    char *colon = strrchr(spelt, ':'), *at = colon ? colon + 1 : NULL;
    bool valid = at && colon > spelt && read_number(&at, -REEL_MAX_RANK, REEL_MAX_RANK, &rule.axis);
    if (valid && *at == '/') {
        at++;
        valid = read_number(&at, 1, 1 << 20, &rule.blocks);
    }
    if (!valid || *at)
        error_escape(plan->memory->error, REEL_INVALID,
                     "split_weights: \"%s\" is neither GLOB:AXIS nor GLOB:AXIS/BLOCKS", spelt);
    *colon = '\0';
    rule.pattern = trimmed(spelt);
    glob_parse(plan->memory, rule.pattern, &rule.names);
    bool matches = false;
    FOR_EACH (each, plan->variables->all)
        matches |= (*each)->kind == VARIABLE_PARAMETER && glob_matches(&rule.names, (*each)->name);
    if (!matches)
        error_escape(plan->memory->error, REEL_INVALID,
                     "split_weights: \"%s\" matches no parameter", rule.pattern);
    if (plan->mesh.tensor_ranks > 1)
        LIST_PUSH(plan->memory, plan->splits, rule);
}

void dist_read_splits(dist_plan *plan, const char *spelt)
{
    for (char *rest = spelt ? arena_string(plan->memory, spelt) : NULL; rest;) {
        char *rule = trimmed(strsep(&rest, ","));
        if (*rule)
            read_rule(plan, rule);
    }
}

static void apply_rule(dist_plan *plan, const split_rule *rule, variable *weight)
{
    int rank = weight->shape.rank, axis = rule->axis < 0 ? rule->axis + rank : rule->axis;
    if (axis < 0 || axis >= rank)
        error_escape(plan->memory->error, REEL_INVALID, "split_weights: \"%s\" has no axis %d",
                     weight->name, rule->axis);
    int64_t length = weight->shape.sizes[axis];
    int64_t runs = (int64_t)rule->blocks * plan->mesh.tensor_ranks;
    if (length == 0 || length % runs != 0)
        error_escape(plan->memory->error, REEL_INVALID,
                     "split_weights: axis %d of \"%s\" has %" PRId64
                     " positions, which do not make %" PRId64 " equal parts",
                     axis, weight->name, length, runs);
    declare_part(plan, weight, axis, length / runs);
}

static void apply_rules(dist_plan *plan, variable *which)
{
    FOR_EACH (rule, plan->splits)
        if (which->kind == VARIABLE_PARAMETER && !shard_of(plan, which) &&
            glob_matches(&rule->names, which->name))
            apply_rule(plan, rule, which);
}

division division_of_variable(const dist_plan *plan, const variable *which)
{
    const variable *shard = shard_of(plan, which);
    if (!shard || !shard->placement.run)
        return (division){.kind = WHOLE};
    return along(shard->placement.axis, shard->placement.run);
}

/* What the readers of a value want. If they differ, that is the whole. */
typedef struct {
    bool made;
    division how;
} wish;

typedef struct {
    const graph *joint;
    dist_plan *plan;
    int ranks;
    local_way *ways, *wished_ways; /* by id */
    wish *wishes;
    bool *needed_whole; /* by a reader that neither adds it to something, nor passes it to one that
                           does */
} choosing;

static void find_needed_whole(const choosing *pass)
{
    FOR_EACH (output, pass->joint->outputs)
        pass->needed_whole[output->value->id] = true;
    for (int id = pass->joint->nodes.count - 1; id >= 0; id--) {
        const node *op = pass->joint->nodes.items[id];
        for (int i = 0; i < op->in_count; i++)
            pass->needed_whole[op->in[i]->id] |=
                i == 0 && carries_term(op) ? pass->needed_whole[id] : op->op != OP_ADD;
    }
}

/* A term that is summed over the ranks anyway, as a residual stream is, is better added whole. */
static bool may_add_terms_of(const choosing *pass, const node *value)
{
    if (!has_terms(pass->ways[value->id].result))
        return node_is_constant(value, 0);
    while (is_carried_term(value, pass->ways[value->id]))
        value = value->in[0];
    return !pass->needed_whole[value->id];
}

static local_way way_with_terms(const choosing *pass, const node *op)
{
    const division partial = {.kind = PARTIAL};
    bool carries = carries_term(op) && has_terms(pass->ways[op->in[0]->id].result);
    bool adds =
        op->op == OP_ADD && may_add_terms_of(pass, op->in[0]) && may_add_terms_of(pass, op->in[1]);
    if (!carries && !adds)
        return (local_way){0};
    local_way way = {partial, NEW_ARRAY(pass->joint->memory, division, op->in_count)};
    for (int i = 0; i < (adds ? 2 : 1); i++)
        way.operands[i] = partial;
    return way;
}

static local_way way_from_operands(const choosing *pass, const node *op)
{
    if (op->op == OP_VARIABLE)
        return (local_way){.result = division_of_variable(pass->plan, op->is.variable)};
    if (op->op == OP_RESULT)
        return (local_way){
            .result = division_of_result(op->in[0], op->is.number, pass->ways[op->in[0]->id])};
    local_way best = way_with_terms(pass, op);
    for (int i = 0; i < op->in_count && best.result.kind != DIVIDED; i++) {
        division given = pass->ways[op->in[i]->id].result;
        local_way way = given.kind == DIVIDED || given.kind == ROUTED
                            ? way_to_take(op, i, given, pass->ranks)
                            : best;
        best = way.operands ? way : best;
    }
    return best.operands ? best : pass->wished_ways[op->id];
}

static void sweep_forward(const choosing *pass)
{
    FOR_EACH (each, pass->joint->nodes)
        pass->ways[(*each)->id] = way_from_operands(pass, *each);
}

static void wish_for(const choosing *pass, const node *value, division how)
{
    wish *its = &pass->wishes[value->id];
    *its =
        (wish){true, !its->made || division_equal(its->how, how) ? how : (division){.kind = WHOLE}};
}

/* An earlier step or variant that reads a variable has settled how it is held. */
static bool is_undecided(const dist_plan *plan, const variable *which)
{
    return which->holders == 0 && !which->original && !which->elements.count &&
           !shard_of(plan, which);
}

/* A norm, or an optimizer's next state, is as well made from parts as from the whole. */
static bool takes_anything(const choosing *pass, const node *op)
{
    return (node_class(op) == CLASS_REDUCTION && node_elements(op) == 1) ||
           (node_class(op) == CLASS_POINTWISE && !pass->wishes[op->id].made);
}

static void pass_wishes_on(const choosing *pass, const node *op)
{
    wish own = pass->wishes[op->id];
    local_way way = pass->ways[op->id];
    if (op->op == OP_VARIABLE && own.how.kind == DIVIDED &&
        is_undecided(pass->plan, op->is.variable))
        declare_part(pass->plan, op->is.variable, own.how.axis, own.how.run);
    if (op->op == OP_RESULT) {
        if (own.made)
            wish_for(pass, op->in[0],
                     op->in[0]->op == OP_ATTENTION ? own.how : (division){.kind = WHOLE});
        return;
    }
    if (!way.operands)
        way = pass->wished_ways[op->id] = way_to_make(op, own.how, pass->ranks);
    for (int i = 0; i < op->in_count && (way.operands || !takes_anything(pass, op)); i++)
        wish_for(pass, op->in[i], way.operands ? way.operands[i] : (division){.kind = WHOLE});
}

static void sweep_back(const choosing *pass)
{
    FOR_EACH (output, pass->joint->outputs) {
        const variable *written = output->variable;
        if (!written)
            wish_for(pass, output->value, (division){.kind = WHOLE});
        else if (!is_undecided(pass->plan, written))
            wish_for(pass, output->value, division_of_variable(pass->plan, written));
    }
    for (int id = pass->joint->nodes.count - 1; id >= 0; id--)
        pass_wishes_on(pass, pass->joint->nodes.items[id]);
}

const local_way *choose_ways(const graph *joint, dist_plan *plan)
{
    int count = joint->nodes.count;
    choosing pass = {joint,
                     plan,
                     plan->mesh.tensor_ranks,
                     NEW_ARRAY(joint->memory, local_way, count),
                     NEW_ARRAY(joint->memory, local_way, count),
                     NEW_ARRAY(joint->memory, wish, count),
                     NEW_ARRAY(joint->memory, bool, count)};
    FOR_EACH (each, joint->nodes)
        if ((*each)->op == OP_VARIABLE)
            apply_rules(plan, (*each)->is.variable);
    find_needed_whole(&pass);
    /* The second round finds the state of the parameters that the first one reached. */
    for (int round = 0; round < 2; round++) {
        sweep_forward(&pass);
        memset(pass.wishes, 0, (size_t)count * sizeof *pass.wishes);
        sweep_back(&pass);
    }
    sweep_forward(&pass);
    return pass.ways;
}
