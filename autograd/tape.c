/* A tape's life, its mode and its scopes. */
#include "autograd/record.h"
#include "core/visit.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Thread_local bool thread_lost_an_output;

reel_tape *tape_new(const tape_setup *setup)
{
    thread_lost_an_output = false;
    reel_tape *tape = calloc(1, sizeof *tape);
    if (!tape) {
        error_out_of_memory(setup->error);
        return NULL;
    }
    tape->memory.error = setup->error;
    tape->setup = *setup;
    tape->training = true;
    map empty = {.memory = &tape->memory};
    tape->input_names = tape->output_names = tape->tensor_by_variable = empty;
    tape->token_by_size = tape->size_by_token = tape->update_owners = empty;
    tape->inlined_in_masks = empty;

    size_table *sizes = size_table_new(setup->error);
    tape->scope = sizes ? NEW(&tape->memory, scope) : NULL;
    tape->graph = tape->scope ? graph_new(&tape->memory, sizes) : NULL;
    if (!tape->graph) {
        if (sizes)
            size_table_release(sizes);
        arena_release(&tape->memory);
        free(tape);
        return NULL;
    }
    *tape->scope = (scope){.path = "", .prefix = ""};
    return tape;
}

void tape_free(reel_tape *tape)
{
    if (!tape)
        return;
    if (tape->random_counter)
        tape->random_counter->holders--;
    size_table_release(tape->graph->sizes);
    arena_release(&tape->memory);
    free(tape);
}

reel_context *tape_context(const reel_tape *tape)
{
    return tape->setup.context;
}

arena *tape_memory(reel_tape *tape)
{
    return &tape->memory;
}

variable_table *tape_variables(reel_tape *tape)
{
    return tape->setup.variables;
}

void tape_warn(reel_tape *tape, const char *format, ...)
{
    char message[sizeof tape->setup.error->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (tape->setup.warn)
        tape->setup.warn(tape->setup.context, message);
}

bool tape_ready(reel_tape *tape)
{
    if (!tape)
        return false;
    bool ready = !visit_is_disturbed(tape->setup.error) && error_ok(tape->setup.error);
    tape->failed |= !ready;
    return ready;
}

reel_status tape_status(reel_tape *tape)
{
    if (tape_ready(tape))
        return REEL_OK;
    return tape && !tape->setup.error->collided ? tape->setup.error->status : REEL_INVALID;
}

void reel_tape_set_training(reel_tape *tape, bool training)
{
    if (tape)
        tape->training = training;
}

bool reel_tape_is_training(const reel_tape *tape)
{
    return tape && tape->training;
}

void reel_tape_set_autocast(reel_tape *tape, bool enabled)
{
    if (tape)
        tape->graph->without_autocast = !enabled;
}

bool reel_tape_is_autocast(const reel_tape *tape)
{
    return tape && !tape->graph->without_autocast;
}

static void enter_scope(const call *op, const char *name)
{
    reel_tape *tape = op->tape;
    const scope top = {.path = "", .prefix = ""};
    const scope *within = name[0] == '/' ? &top : tape->scope;
    name += name[0] == '/';
    if (!call_require(op, strlen(within->prefix) + strlen(name) < REEL_MAX_NAME,
                      "with its scopes, a name may have at most %d bytes", REEL_MAX_NAME))
        return;
    scope inner = {within->path, within->prefix, tape->scope};
    if (name[0]) {
        inner.path =
            arena_printf(&tape->memory, "%s%s%s", within->path, within->path[0] ? "/" : "", name);
        inner.prefix = arena_printf(&tape->memory, "%s%s.", within->prefix, name);
    }
    scope *kept = arena_copy(&tape->memory, &inner, sizeof inner);
    if (!tape_ready(tape))
        return;
    tape->scope = kept;
    tape->graph->scope = kept->path;
}

reel_status reel_scope_begin(reel_tape *tape, const char *format, ...)
{
    call op = call_on(tape, "scope_begin");
    if (!call_require(&op, format != NULL, "the name is NULL"))
        return tape_status(tape);
    char name[REEL_MAX_NAME + 2] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    enter_scope(&op, name);
    return tape_status(tape);
}

reel_status reel_scope_end(reel_tape *tape)
{
    if (tape && tape->scope->outer) {
        tape->scope = tape->scope->outer;
        tape->graph->scope = tape->scope->path;
    } else {
        tape_require(tape, false, "scope_end", "no scope is open");
    }
    return tape_status(tape);
}
