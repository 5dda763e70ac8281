/* The public calls on a context's variables. */
#include "core/encoding.h"
#include "runtime/variables/print.h"
#include "runtime/variables/split.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>

static bool is_listed(const variable *which)
{
    return !which->original && !which->whole && which->kind != VARIABLE_PACK &&
           (!which->provisional || variable_has_values(which));
}

/* Moving the cursor changes nothing that a caller can see, so the context may be const. */
static variable_cursor *cursor_of(const reel_context *ctx)
{
    variable_cursor *cursor = &((reel_context *)ctx)->listing;
    if (cursor->revision == ctx->variables.revision)
        return cursor;
    *cursor = (variable_cursor){.revision = ctx->variables.revision};
    FOR_EACH (each, ctx->variables.all)
        cursor->count += is_listed(*each);
    return cursor;
}

int reel_variable_count(const reel_context *ctx)
{
    return ctx ? cursor_of(ctx)->count : 0;
}

const char *reel_variable_name(const reel_context *ctx, int index)
{
    if (index < 0 || index >= reel_variable_count(ctx))
        return NULL;
    variable_cursor *at = cursor_of(ctx);
    variable *const *all = ctx->variables.all.items;
    while (at->index > index)
        at->index -= is_listed(all[--at->place]);
    while (at->index < index || !is_listed(all[at->place]))
        at->index += is_listed(all[at->place++]);
    return all[at->place]->name;
}

bool reel_has_variable(const reel_context *ctx, const char *name)
{
    const variable *found = ctx && name ? variable_find(&ctx->variables, name) : NULL;
    return found && is_listed(found);
}

reel_status reel_store_params(reel_context *ctx, const char *params, reel_storage storage)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (context_ok(ctx) && (unsigned)storage > REEL_IN_4_BITS)
        error_set(&ctx->error, REEL_INVALID, "reel_store_params: %d is not a reel_storage",
                  (int)storage);
    storage_rule rule = {.storage = storage};
    if (!context_ok(ctx) || !glob_parse(&ctx->variables.memory, params, &rule.names))
        return reel_error_status(ctx);
    FOR_EACH (item, ctx->variables.all) {
        const variable *each = *item;
        if (each->kind == VARIABLE_PARAMETER && !each->provisional && !each->whole &&
            glob_matches(&rule.names, each->name) &&
            encoding_for(each, storage) != each->encoding) {
            error_set(&ctx->error, REEL_INVALID,
                      "reel_store_params: \"%s\" is already stored otherwise; call this before "
                      "recording the model",
                      each->name);
            return REEL_INVALID;
        }
    }
    LIST_PUSH(&ctx->variables.memory, ctx->variables.storage_rules, rule);
    return reel_error_status(ctx);
}

static variable *find(reel_context *ctx, const char *call, const char *name)
{
    if (!context_ok(ctx))
        return NULL;
    if (reel_has_variable(ctx, name))
        return variable_find(&ctx->variables, name);
    error_set(&ctx->error, REEL_INVALID, "%s: there is no variable \"%s\"", call,
              name ? name : "(NULL)");
    return NULL;
}

static variable *find_for_copy(reel_context *ctx, const char *call, const char *name,
                               const void *data, size_t bytes)
{
    variable *found = find(ctx, call, name);
    if (!found)
        return NULL;
    reel_tensor_info info = variable_info(found);
    return check_buffer(&ctx->error, call, &info, data, bytes) ? found : NULL;
}

reel_status reel_describe_variable(reel_context *ctx, const char *name, reel_tensor_info *info)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    const variable *found = find(ctx, "reel_describe_variable", name);
    if (info)
        *info = found ? variable_info(found) : (reel_tensor_info){0};
    return reel_error_status(ctx);
}

reel_status reel_read(reel_context *ctx, const char *name, void *data, size_t bytes)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    variable *found = find_for_copy(ctx, "reel_read", name, data, bytes);
    if (found && context_wait(ctx))
        storage_read(ctx, found, data);
    return reel_error_status(ctx);
}

reel_status reel_write(reel_context *ctx, const char *name, const void *data, size_t bytes)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    variable *found = find_for_copy(ctx, "reel_write", name, data, bytes);
    if (found && split_follow_write(ctx, found, data))
        storage_write(ctx, found, data);
    return reel_error_status(ctx);
}

void *reel_variable_pointer(reel_context *ctx, const char *name)
{
    ENTER_OR_RETURN(ctx, NULL);
    variable *found = find(ctx, "reel_variable_pointer", name);
    if (found && found->codes)
        error_set(&ctx->error, REEL_INVALID,
                  "reel_variable_pointer: \"%s\" is stored in blocks; use reel_read and reel_write",
                  name);
    if (!found || found->codes || !storage_provide(ctx, &found, 1))
        return NULL;
    found->storage->version++;
    return found->storage->memory;
}

reel_status reel_print_variable(reel_context *ctx, const char *name, FILE *to)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    variable *found = find(ctx, "reel_print_variable", name);
    if (!found || !storage_provide(ctx, &found, 1))
        return reel_error_status(ctx);
    reel_tensor_info info = variable_info(found);
    void *decoded = found->codes ? malloc(info.bytes) : NULL;
    if (!found->codes)
        print_tensor(ctx, &info, found->storage->memory, to);
    else if (decoded ? storage_read(ctx, found, decoded) : error_out_of_memory(&ctx->error))
        print_tensor(ctx, &info, decoded, to);
    free(decoded);
    return reel_error_status(ctx);
}
