/* Writing checkpoints. */
#include "core/glob.h"
#include "formats/safetensors.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/context/ranks.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 16 << 20 };

typedef struct {
    reel_context *context;
    const char *path;
    const reel_file_options *options;
    arena memory;
    name_glob only;
    LIST(variable *) chosen;
    LIST(reel_metadata) metadata;
    LIST(reel_tensor_info) tensors;
} saving;

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(variable *const *)left)->name, (*(variable *const *)right)->name);
}

/* Wider elements come first, so that every tensor is aligned in a mapped file. */
static int compare_for_layout(const void *left, const void *right)
{
    size_t a = dtype_bytes((*(variable *const *)left)->dtype);
    size_t b = dtype_bytes((*(variable *const *)right)->dtype);
    if (a != b)
        return a > b ? -1 : 1;
    return compare_names(left, right);
}

static void sort_chosen(saving *job, int (*compare)(const void *, const void *))
{
    if (job->chosen.count > 1)
        qsort(job->chosen.items, job->chosen.count, sizeof(variable *), compare);
}

static bool is_saved(const variable *each, const reel_file_options *options)
{
    if (each->provisional && !variable_has_values(each))
        return false;
    return each->kind == VARIABLE_PARAMETER ||
           (each->kind == VARIABLE_STATE && !options->parameters_only);
}

/* Between updates the sums of gradients are a third of the file, and no step will read them. */
static bool is_between_updates(reel_context *ctx)
{
    const variable *checked = NULL;
    FOR_EACH (each, ctx->variables.all) {
        int64_t position = 0;
        if (!(*each)->position || (*each)->position == checked)
            continue;
        checked = (*each)->position;
        if (!storage_read(ctx, (*each)->position, &position) || position != 0)
            return false;
    }
    return true;
}

static bool is_chosen_name(const saving *job, const char *name)
{
    return has_prefix(name, job->options->variable_prefix) && glob_matches(&job->only, name);
}

static bool choose_variables(saving *job)
{
    if (!glob_parse(&job->memory, job->options->only, &job->only))
        return false;
    bool sums_are_spent = is_between_updates(job->context);
    FOR_EACH (each, job->context->variables.all)
        if (is_saved(*each, job->options) && is_chosen_name(job, (*each)->name) &&
            !(sums_are_spent && (*each)->position) && !LIST_PUSH(&job->memory, job->chosen, *each))
            return false;
    const char *prefix = job->options->variable_prefix;
    if (prefix && prefix[0] && job->chosen.count == 0)
        return error_set(job->memory.error, REEL_INVALID,
                         "reel_save: no variable to save begins with \"%s\"", prefix);
    if (job->options->only && job->chosen.count == 0)
        return error_set(job->memory.error, REEL_INVALID, "reel_save: \"%s\" matches no variable",
                         job->options->only);
    return context_ok(job->context);
}

/* A state dict has a tied weight under each of its names, and the format lets no two share bytes.
 */
static bool add_tied_names(saving *job)
{
    FOR_EACH (tied, job->context->variables.tied) {
        if (!is_saved(tied->original, job->options) || !is_chosen_name(job, tied->name) ||
            !storage_of(job->context, tied->original))
            continue;
        variable *renamed = arena_copy(&job->memory, tied->original, sizeof *renamed);
        if (renamed && LIST_PUSH(&job->memory, job->chosen, renamed))
            renamed->name = tied->name;
    }
    return error_ok(job->memory.error);
}

static bool list_metadata(saving *job)
{
    sort_chosen(job, compare_names);
    char *kinds = NEW_ARRAY(&job->memory, char, job->chosen.count + 1);
    for (int i = 0; kinds && i < job->chosen.count; i++)
        kinds[i] = job->chosen.items[i]->kind == VARIABLE_PARAMETER ? 'p' : 's';
    LIST_PUSH(&job->memory, job->metadata, (reel_metadata){VERSION_KEY, CHECKPOINT_VERSION});
    LIST_PUSH(&job->memory, job->metadata, (reel_metadata){KINDS_KEY, kinds});
    for (int i = 0; i < job->options->metadata_count; i++) {
        const reel_metadata *entry = job->options->metadata ? &job->options->metadata[i] : NULL;
        if (!entry || !entry->key || !entry->value)
            return error_set(job->memory.error, REEL_INVALID,
                             "reel_save: metadata entry %d has no key or no value", i);
        if (strncmp(entry->key, RESERVED_PREFIX, strlen(RESERVED_PREFIX)) == 0)
            return error_set(job->memory.error, REEL_INVALID,
                             "reel_save: the metadata key \"%s\" is reserved", entry->key);
        LIST_PUSH(&job->memory, job->metadata, *entry);
    }
    return error_ok(job->memory.error);
}

static bool list_tensors(saving *job)
{
    sort_chosen(job, compare_for_layout);
    FOR_EACH (each, job->chosen)
        LIST_PUSH(&job->memory, job->tensors,
                  (reel_tensor_info){.name = name_moved(&job->memory, (*each)->name,
                                                        job->options->variable_prefix,
                                                        job->options->file_prefix),
                                     .dtype = (*each)->dtype,
                                     .shape = (*each)->shape,
                                     .bytes = variable_bytes(*each)});
    return error_ok(job->memory.error);
}

static bool take_into_file(void *file, size_t offset, const void *piece, size_t bytes)
{
    (void)offset;
    return atomic_file_write(file, piece, bytes);
}

/* `piece` is host memory of PIECE_BYTES, or NULL if the device's own memory is the host's. */
static bool write_variable(reel_context *ctx, variable *saved, atomic_file *to, char *piece)
{
    size_t bytes = variable_bytes(saved);
    if (saved->storage && saved->storage->gathered)
        return atomic_file_write(to, saved->storage->gathered, bytes);
    if (saved->storage && saved->storage->loaded)
        return sink_fill((piece_sink){take_into_file, to}, saved->dtype,
                         &saved->storage->loaded->tensor, NULL, &ctx->error);
    if (!storage_provide(ctx, &saved, 1))
        return false;
    const char *memory = saved->storage->memory;
    if (!piece)
        return atomic_file_write(to, memory, bytes);
    device *on = ctx->device;
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t count = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        if (!on->does->copy(on, piece, memory + done, count, on->stream) ||
            !on->does->finish(on, on->stream) || !atomic_file_write(to, piece, count))
            return false;
    }
    return true;
}

static bool write_file(saving *job)
{
    char *piece =
        job->context->device->target.cuda ? NEW_ARRAY(&job->memory, char, PIECE_BYTES) : NULL;
    if (!add_tied_names(job) || !list_metadata(job) || !list_tensors(job))
        return false;
    safetensors_header header = {job->tensors.items, job->tensors.count, job->metadata.items,
                                 job->metadata.count};
    atomic_file file;
    bool whole = safetensors_begin(&file, job->path, &header, &job->memory);
    for (int i = 0; whole && i < job->chosen.count; i++)
        whole = write_variable(job->context, job->chosen.items[i], &file, piece);
    return atomic_file_end(&file);
}

/* Rank 0 takes in the sharded variables first, so that its writing can fail without the others. */
static bool gather_shards(const saving *job)
{
    reel_context *ctx = job->context;
    FOR_EACH (each, job->chosen) {
        if (!variable_shard(*each))
            continue;
        void **whole = &(*each)->storage->gathered;
        if (ctx->rank == 0 && !(*whole = malloc(variable_bytes(*each))))
            error_out_of_memory(&ctx->error);
        if (!storage_read(ctx, *each, *whole))
            return false;
    }
    return true;
}

static void forget_gathered(const saving *job)
{
    FOR_EACH (each, job->chosen) {
        if (variable_shard(*each)) {
            free((*each)->storage->gathered);
            (*each)->storage->gathered = NULL;
        }
    }
}

reel_status reel_save(reel_context *ctx, const char *path, const reel_file_options *options)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (!context_wait(ctx))
        return reel_error_status(ctx);
    saving job = {.context = ctx,
                  .path = path,
                  .options = options ? options : &(const reel_file_options){0},
                  .memory = {.error = &ctx->error}};
    if (!path)
        error_set(&ctx->error, REEL_INVALID, "reel_save: the path is NULL");
    else if (CHECK_RESERVED(&ctx->error, "reel_save", job.options) && choose_variables(&job) &&
             gather_shards(&job)) {
        if (ctx->rank == 0)
            write_file(&job);
        ranks_agree(ctx, "reel_save");
    }
    forget_gathered(&job);
    arena_release(&job.memory);
    return reel_error_status(ctx);
}
