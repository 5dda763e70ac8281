/* Runs the tree of a template. */
#include "apps/lm/template/builtins.h"
#include "apps/lm/template/syntax.h"

#include <string.h>

/* Each pass of a loop and each call of a macro has its own variables. */
typedef struct scope {
    template_run *run;
    const struct scope *outer;
    value *variables;
} scope;

typedef enum { GO_ON, BREAK, CONTINUE } outcome;

static value *evaluate(const scope *here, const template_node *node);
static outcome execute(const scope *here, const template_node *node, text *out);

static value *child(const scope *here, const template_node *node, int index)
{
    return evaluate(here, node->children.items[index]);
}

static scope scope_inside(const scope *outer)
{
    return (scope){outer->run, outer, value_new(outer->run, VALUE_DICT)};
}

static value *look_up(const scope *here, const char *name)
{
    for (const scope *each = here; each; each = each->outer) {
        value *found = value_find(here->run, each->variables, name);
        if (found)
            return found;
    }
    value *lacking = value_undefined(here->run, name);
    lacking->kind = builtin_exists(name, AS_FUNCTION) ? VALUE_FUNCTION : VALUE_UNDEFINED;
    return lacking;
}

static value *output_of(const scope *here, const template_node *block)
{
    text out = {.memory = &here->run->memory->arena};
    execute(here, block, &out);
    return value_string(here->run, text_string(&out), out.length);
}

static value *call_macro(const scope *here, const template_node *macro, const template_call *call)
{
    while (here->outer)
        here = here->outer;
    scope inner = scope_inside(here);
    const template_node *parameters = macro->children.items[0];
    int used = 0;
    for (int i = 0; i < parameters->children.count; i++) {
        const template_node *parameter = parameters->children.items[i];
        value *given = i < call->given->items.count
                           ? call->given->items.items[i]
                           : value_find(here->run, call->keywords, parameter->name);
        used += given != NULL;
        value_set(here->run, inner.variables, parameter->name,
                  given ? given : child(&inner, parameter, 0));
    }
    if (used < call->given->items.count + call->keywords->items.count)
        template_fail(here->run, "the macro %.100s does not take these arguments", macro->name);
    return output_of(&inner, macro->children.items[1]);
}

static value *evaluate_call(const scope *here, const template_node *node, builtin_use use)
{
    template_run *run = here->run;
    const value *function =
        use == AS_FUNCTION ? value_expect(run, child(here, node, 0), VALUE_FUNCTION) : NULL;
    template_call call = {run, function ? function->string : node->name, value_new(run, VALUE_LIST),
                          value_new(run, VALUE_DICT)};
    for (int i = function != NULL; i < node->children.count; i++) {
        const template_node *argument = node->children.items[i];
        if (argument->kind == NODE_KEYWORD)
            value_set(run, call.keywords, argument->name, child(here, argument, 0));
        else
            value_append(run, call.given, evaluate(here, argument));
    }
    return function && function->macro ? call_macro(here, function->macro, &call)
                                       : builtin_call(&call, use);
}

static value *evaluate_container(const scope *here, const template_node *node)
{
    value *made = value_new(here->run, node->kind == NODE_DICT ? VALUE_DICT : VALUE_LIST);
    made->is_tuple = strcmp(node->name, "tuple") == 0;
    for (int i = 0; i < node->children.count; i++) {
        value *item = child(here, node, i);
        if (node->kind == NODE_DICT)
            value_set(here->run, made, value_expect(here->run, item, VALUE_STRING)->string,
                      child(here, node, ++i));
        else
            value_append(here->run, made, item);
    }
    return made;
}

static value *evaluate_operator(const scope *here, const template_node *node)
{
    value *left = child(here, node, 0);
    bool is_or = strcmp(node->name, "or") == 0;
    if (is_or || strcmp(node->name, "and") == 0)
        return value_is_true(left) == is_or ? left : child(here, node, 1);
    return builtin_operator(here->run, node->name, left, child(here, node, 1));
}

static value *evaluate_by_kind(const scope *here, const template_node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->constant;
    case NODE_VARIABLE:
        return look_up(here, node->name);
    case NODE_LIST:
    case NODE_DICT:
        return evaluate_container(here, node);
    case NODE_INDEX:
    case NODE_SLICE: {
        value **parts = evaluate_container(here, node)->items.items;
        return node->kind == NODE_INDEX ? value_at(here->run, parts[0], parts[1])
                                        : value_slice(here->run, parts[0], parts + 1);
    }
    case NODE_CALL:
        return evaluate_call(here, node, AS_FUNCTION);
    case NODE_METHOD:
        return evaluate_call(here, node, AS_METHOD);
    case NODE_FILTER:
        return evaluate_call(here, node, AS_FILTER);
    case NODE_TEST:
        return evaluate_call(here, node, AS_TEST);
    case NODE_OPERATOR:
        return evaluate_operator(here, node);
    case NODE_NOT:
        return value_boolean(here->run, !value_is_true(child(here, node, 0)));
    case NODE_CHOICE: {
        int chosen = value_is_true(child(here, node, 0)) ? 1 : 2;
        return chosen < node->children.count ? child(here, node, chosen)
                                             : value_undefined(here->run, "an if without else");
    }
    default: {
        scope inner = scope_inside(here);
        return output_of(&inner, node);
    }
    }
}

static value *evaluate(const scope *here, const template_node *node)
{
    here->run->line = node->line;
    template_descend(here->run);
    value *result = evaluate_by_kind(here, node);
    here->run->depth--;
    return result;
}

static void assign(const scope *here, const template_node *target, value *item)
{
    if (target->kind == NODE_VARIABLE) {
        value *owner = target->children.count
                           ? value_expect(here->run, child(here, target, 0), VALUE_NAMESPACE)
                           : here->variables;
        value_set(here->run, owner, target->name, item);
        return;
    }
    const value *parts = value_elements(here->run, item);
    if (parts->items.count != target->children.count)
        template_fail(here->run, "%d values do not fit %d names", parts->items.count,
                      target->children.count);
    for (int i = 0; i < parts->items.count; i++)
        assign(here, target->children.items[i], parts->items.items[i]);
}

static value *loop_variable(template_run *run, const value *elements, int index)
{
    int count = elements->items.count;
    value *loop = value_new(run, VALUE_DICT);
    value_set(run, loop, "index0", value_integer(run, index));
    value_set(run, loop, "index", value_integer(run, index + 1));
    value_set(run, loop, "first", value_boolean(run, index == 0));
    value_set(run, loop, "last", value_boolean(run, index == count - 1));
    value_set(run, loop, "length", value_integer(run, count));
    value_set(run, loop, "revindex0", value_integer(run, count - index - 1));
    value_set(run, loop, "revindex", value_integer(run, count - index));
    if (index > 0)
        value_set(run, loop, "previtem", elements->items.items[index - 1]);
    if (index < count - 1)
        value_set(run, loop, "nextitem", elements->items.items[index + 1]);
    return loop;
}

static void execute_loop(const scope *here, const template_node *node, text *out)
{
    template_run *run = here->run;
    const value *all = value_elements(run, child(here, node, 1));
    value *elements = value_new(run, VALUE_LIST);
    scope trial = scope_inside(here);
    FOR_EACH (element, all->items) {
        assign(&trial, node->children.items[0], *element);
        if (value_is_true(child(&trial, node, 2)))
            value_append(run, elements, *element);
    }
    bool has_finished_a_pass = false; /* one that a jump cuts short does not count in Jinja */
    outcome last = GO_ON;
    for (int i = 0; i < elements->items.count && last != BREAK; i++) {
        scope pass = scope_inside(here);
        assign(&pass, node->children.items[0], elements->items.items[i]);
        value_set(run, pass.variables, "loop", loop_variable(run, elements, i));
        size_t start = out->length;
        last = execute(&pass, node->children.items[3], out);
        byte_range *turn = elements->items.items[i]->turn;
        if (turn && out == run->output && out->length > start)
            *turn = (byte_range){start, out->length};
        has_finished_a_pass |= last == GO_ON;
    }
    scope otherwise = scope_inside(here);
    if (!has_finished_a_pass)
        execute(&otherwise, node->children.items[4], out);
}

/* A macro sees only the outermost variables, so it must be defined among them. */
static void define_macro(const scope *here, const template_node *node)
{
    if (here->outer)
        template_fail(here->run, "a macro inside a loop or a macro is not supported");
    value *function = value_new(here->run, VALUE_FUNCTION);
    function->macro = node;
    value_set(here->run, here->variables, node->name, function);
}

static outcome execute(const scope *here, const template_node *node, text *out)
{
    template_descend(here->run);
    outcome result = GO_ON;
    switch (node->kind) {
    case NODE_PRINT: {
        const value *printed = value_printed(here->run, child(here, node, 0));
        template_write(here->run, out, printed->string, printed->length);
        break;
    }
    case NODE_IF: {
        int branch = 0;
        while (branch < node->children.count && !value_is_true(child(here, node, branch)))
            branch += 2;
        if (branch < node->children.count)
            result = execute(here, node->children.items[branch + 1], out);
        break;
    }
    case NODE_FOR:
        execute_loop(here, node, out);
        break;
    case NODE_SET:
        assign(here, node->children.items[0], child(here, node, 1));
        break;
    case NODE_MACRO:
        define_macro(here, node);
        break;
    case NODE_BREAK:
    case NODE_CONTINUE:
        result = node->kind == NODE_BREAK ? BREAK : CONTINUE;
        break;
    default:
        for (int i = 0; i < node->children.count && result == GO_ON; i++)
            result = execute(here, node->children.items[i], out);
    }
    here->run->depth--;
    return result;
}

typedef struct {
    template_run run;
    const template_node *tree;
    const json_t *variables;
    byte_range *turns;
    text out;
} rendering;

static void render_whole(void *data)
{
    rendering *job = data;
    scope outermost = {&job->run, NULL, value_from_json(&job->run, job->variables)};
    const value *messages =
        job->turns ? value_find(&job->run, outermost.variables, "messages") : NULL;
    for (int i = 0; messages && i < messages->items.count; i++)
        messages->items.items[i]->turn = &job->turns[i];
    job->run.output = &job->out;
    execute(&outermost, job->tree, &job->out);
}

const char *template_render(pool *memory, const template_node *tree, const json_t *variables,
                            byte_range *turns)
{
    pool scratch = pool_beside(memory);
    rendering job = {
        {.memory = &scratch, .line = 1}, tree, variables, turns, {.memory = &memory->arena}};
    bool rendered = error_guard(memory->error, render_whole, &job);
    pool_free(&scratch);
    return rendered ? text_string(&job.out) : NULL;
}
