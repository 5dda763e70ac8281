/* The public calls that look into a file of tensors. */
#include "formats/tensor_files.h"
#include "runtime/context/context.h"

#include <stdlib.h>

struct reel_file {
    reel_context *context;
    arena memory;
    const char *path;
    tensor_files contents;
};

reel_file *reel_file_open(reel_context *ctx, const char *path)
{
    ENTER_OR_RETURN(ctx, NULL);
    if (!context_ok(ctx))
        return NULL;
    reel_file *file = path ? calloc(1, sizeof *file) : NULL;
    if (!file) {
        if (!path)
            error_set(&ctx->error, REEL_INVALID, "the path of the file is NULL");
        error_out_of_memory(&ctx->error);
        return NULL;
    }
    *file = (reel_file){.context = ctx, .memory = {.error = &ctx->error}};
    file->path = arena_string(&file->memory, path);
    if (file->path && tensor_files_open(&file->contents, path, &file->memory) &&
        context_adopt(ctx, OWNED_FILE, file))
        return file;
    reel_file_close(file);
    return NULL;
}

void reel_file_close(reel_file *file)
{
    ENTER_OR_RETURN(file ? file->context : NULL, );
    if (!file)
        return;
    context_disown(file->context, file);
    tensor_files_close(&file->contents);
    arena_release(&file->memory);
    free(file);
}

const char *reel_file_metadata(const reel_file *file, const char *key)
{
    return file && key ? tensor_files_metadata(&file->contents, key) : NULL;
}

int reel_file_tensor_count(const reel_file *file)
{
    return file ? file->contents.tensors.count : 0;
}

const char *reel_file_tensor_name(const reel_file *file, int index)
{
    bool there = index >= 0 && index < reel_file_tensor_count(file);
    return there ? file->contents.tensors.items[index]->info.name : NULL;
}

static const stored_tensor *find(const reel_file *file, const char *name)
{
    return file && name ? tensor_files_find(&file->contents, name) : NULL;
}

bool reel_file_has_tensor(const reel_file *file, const char *name)
{
    return find(file, name) != NULL;
}

static const stored_tensor *find_usable(reel_file *file, const char *name)
{
    if (!file || !context_ok(file->context))
        return NULL;
    const stored_tensor *found = find(file, name);
    if (!found)
        error_set(file->memory.error, REEL_INVALID, "%s has no tensor \"%s\"", file->path,
                  name ? name : "(NULL)");
    else if (!found->supported)
        error_set(file->memory.error, REEL_UNSUPPORTED,
                  "\"%s\" in %s has a dtype that reel lacks, or more than %d axes: it is %s", name,
                  file->path, REEL_MAX_RANK, found->stored_as);
    return context_ok(file->context) ? found : NULL;
}

reel_status reel_file_describe(reel_file *file, const char *name, reel_tensor_info *info)
{
    const stored_tensor *found = find_usable(file, name);
    if (info)
        *info = found ? found->info : (reel_tensor_info){0};
    return file ? reel_error_status(file->context) : REEL_INVALID;
}

reel_status reel_file_read(reel_file *file, const char *name, void *data, size_t bytes)
{
    const stored_tensor *found = find_usable(file, name);
    if (found && check_buffer(file->memory.error, "reel_file_read", &found->info, data, bytes))
        stored_tensor_read(found, found->info.dtype, data, file->memory.error);
    return file ? reel_error_status(file->context) : REEL_INVALID;
}
