/* Writing checkpoints. */
#include "core/encoding.h"
#include "formats/sharded_file.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/context/ranks.h"
#include "runtime/variables/shards.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

enum { PIECE_BYTES = 16 << 20 };

typedef struct {
    reel_context *context;
    const char *path;
    const reel_file_options *options;
    arena memory;
    name_glob only;
    LIST(variable *) chosen;
    LIST(reel_metadata) metadata;
    LIST(reel_tensor_info) tensors; /* of the file at `path` */
    char *piece;                    /* host memory, unless the device's own is */
    sharded_save shards;            /* with the number 0 if rank 0 writes everything */
    bool replaced;                  /* the file at `path` */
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
    if (each->codes || (each->provisional && !variable_has_values(each)))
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
        if (is_saved(*each, job->options) && is_chosen_name(job, whole_of(*each)->name) &&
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
    LIST_PUSH(
        &job->memory, job->metadata,
        (reel_metadata){VERSION_KEY, job->shards.number ? SHARDED_VERSION : CHECKPOINT_VERSION});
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

static const char *name_in_file(saving *job, const variable *saved)
{
    return name_moved(&job->memory, saved->name, job->options->variable_prefix,
                      job->options->file_prefix);
}

static bool is_in_rank_files(const saving *job, const variable *saved)
{
    return job->shards.number && variable_shard(saved);
}

static bool list_tensors(saving *job)
{
    sort_chosen(job, compare_for_layout);
    FOR_EACH (each, job->chosen)
        if (!is_in_rank_files(job, *each))
            LIST_PUSH(&job->memory, job->tensors,
                      (reel_tensor_info){.name = name_in_file(job, *each),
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

static bool write_memory(const saving *job, const char *memory, size_t bytes, atomic_file *to)
{
    if (!job->piece)
        return atomic_file_write(to, memory, bytes);
    device *on = job->context->device;
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t count = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        if (!on->does->copy(on, job->piece, memory + done, count, on->stream) ||
            !on->does->finish(on, on->stream) || !atomic_file_write(to, job->piece, count))
            return false;
    }
    return true;
}

static bool write_variable(const saving *job, variable *saved, atomic_file *to)
{
    reel_context *ctx = job->context;
    if (saved->storage && saved->storage->loaded)
        return sink_fill((piece_sink){take_into_file, to}, saved->dtype,
                         &saved->storage->loaded->tensor, NULL, &ctx->error);
    return storage_provide(ctx, &saved, 1) &&
           write_memory(job, saved->storage->memory, variable_bytes(saved), to);
}

/* Rank 0 writes, and the others help with what is sharded, where they learn if it has failed. */
static void write_file(saving *job)
{
    reel_context *ctx = job->context;
    bool writes = ctx->rank == 0;
    safetensors_header header = {job->tensors.items, job->tensors.count, job->metadata.items,
                                 job->metadata.count};
    atomic_file file = {.error = &ctx->error};
    if (writes && context_ok(ctx))
        safetensors_begin(&file, job->path, &header, &job->memory);
    bool all_know = false;
    for (int i = 0; i < job->chosen.count && !all_know; i++) {
        variable *next = job->chosen.items[i];
        const variable *shard = variable_shard(next);
        if (shard && !is_in_rank_files(job, next))
            all_know =
                !shard_stream(ctx, shard, (piece_sink){writes ? take_into_file : NULL, &file});
        else if (!shard && writes && context_ok(ctx))
            write_variable(job, next, &file);
    }
    job->replaced = atomic_file_end(&file);
    if (writes && job->replaced)
        sharded_remove(job->path, job->shards.number, true);
    if (!all_know)
        ranks_agree(ctx, "reel_save");
}

/* Each shard is written once, however many names it has. */
static bool write_rank_file(saving *job)
{
    reel_context *ctx = job->context;
    LIST(reel_tensor_info) held = {0};
    LIST(tensor_window) places = {0};
    map seen = {.memory = &job->memory};
    sort_chosen(job, compare_for_layout);
    FOR_EACH (each, job->chosen) {
        const variable *shard = variable_shard(*each);
        if (!shard || shard->placement.is_spare ||
            map_find(&seen, (const void *)&shard, sizeof shard))
            continue;
        map_set(&seen, (const void *)&shard, sizeof shard, *each);
        tensor_window own = storage_window(ctx, *each);
        reel_shape length = REEL_SHAPE((int64_t)(own.part.bytes / dtype_bytes(own.dtype)));
        LIST_PUSH(&job->memory, places, own);
        LIST_PUSH(&job->memory, held,
                  (reel_tensor_info){variable_whole(shard)->name, own.dtype, length,
                                     .bytes = own.part.bytes});
    }
    const char *path = sharded_prepare_rank_file(job->shards, ctx->rank, &job->memory);
    atomic_file file = {.error = &ctx->error};
    bool whole =
        path && safetensors_begin(&file, path,
                                  &(safetensors_header){held.items, .tensor_count = held.count},
                                  &job->memory);
    for (int i = 0; whole && i < places.count; i++)
        whole = write_memory(job, places.items[i].memory, places.items[i].part.bytes, &file);
    return atomic_file_end(&file);
}

static bool list_rank_files(saving *job)
{
    LIST(sharded_tensor) listed = {0};
    FOR_EACH (each, job->chosen) {
        if (!is_in_rank_files(job, *each))
            continue;
        comb part = storage_window(job->context, *each).part;
        LIST_PUSH(&job->memory, listed,
                  (sharded_tensor){name_in_file(job, *each),
                                   variable_whole(variable_shard(*each))->name, (*each)->shape,
                                   part.tooth ? (int)(part.period / part.tooth) : 1,
                                   (int64_t)(part.tooth / dtype_bytes((*each)->dtype))});
    }
    const char *index = context_ok(job->context)
                            ? sharded_index(job->shards, listed.items, listed.count, &job->memory)
                            : NULL;
    return index && LIST_PUSH(&job->memory, job->metadata, (reel_metadata){SHARDS_KEY, index});
}

/* The ranks' files come first, under a new number, so that the earlier checkpoint stays whole until
 * the file that lists them replaces it. */
static bool write_shards(saving *job)
{
    reel_context *ctx = job->context;
    bool any = false;
    FOR_EACH (each, job->chosen)
        any |= variable_shard(*each) != NULL;
    if (!any || !job->options->sharded)
        return true;
    uint64_t number = 0;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        error_set(&ctx->error, REEL_FILE_ERROR, "reel_save: the system gives no random numbers");
    size_t least = (number >> 2) + 1;
    if (!ranks_agree_on(ctx, "reel_save of shards", 0, &least))
        return false;
    job->shards = (sharded_save){job->path, least, ctx->rank_count};
    write_rank_file(job);
    return ranks_agree(ctx, "reel_save");
}

static void write_checkpoint(saving *job)
{
    reel_context *ctx = job->context;
    if (ctx->device->target.cuda)
        job->piece = NEW_ARRAY(&job->memory, char, PIECE_BYTES);
    add_tied_names(job);
    if (write_shards(job)) {
        if (list_metadata(job) && list_tensors(job) && job->shards.number && ctx->rank == 0)
            list_rank_files(job);
        write_file(job);
    }
    if (ctx->rank == 0 && job->shards.number && !job->replaced)
        sharded_remove(job->path, job->shards.number, false);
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
    else if (CHECK_RESERVED(&ctx->error, "reel_save", job.options) && choose_variables(&job))
        write_checkpoint(&job);
    arena_release(&job.memory);
    return reel_error_status(ctx);
}
