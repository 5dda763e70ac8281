/* Loading checkpoints. Everything is checked, and all memory is taken, before any variable changes.
 * The values then pass a piece at a time. */
#include "core/encoding.h"
#include "formats/sharded_file.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/variables/coded.h"
#include "runtime/variables/print.h"
#include "runtime/variables/split.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>

/* So much of what has to wait is copied, so that a small file is not needed after the call. */
enum { MOST_COPIED_BYTES = 8 << 20 };

typedef struct {
    const stored_tensor *tensor;
    const char *name;        /* of its variable */
    const char *whole_name;  /* the same, unless it holds the codes or scales of another */
    variable_kind kind;      /* by the file's word */
    variable *into;          /* NULL until it is declared */
    waiting_values *waiting; /* if that has no memory */
    uint64_t scalar;         /* its value, if it has no axes */
} arrival;

typedef struct {
    reel_context *context;
    const char *path;
    const reel_file_options *options;
    arena memory;
    loaded_files *files;
    name_glob only;
    LIST(arrival) arrivals;
    void *room; /* from malloc, for the pieces */
    load_record *record;
    bool before_recording; /* no parameter that it could set has been declared */
} loading;

static bool check_version(const loading *job)
{
    const char *version = tensor_files_metadata(&job->files->contents, VERSION_KEY);
    if (!version || strcmp(version, CHECKPOINT_VERSION) == 0 ||
        (strcmp(version, SHARDED_VERSION) == 0 &&
         tensor_files_metadata(&job->files->contents, SHARDS_KEY)))
        return true;
    return error_set(job->memory.error, REEL_FILE_ERROR,
                     "%s is a checkpoint of version %.20s, and reel " REEL_VERSION
                     " reads only version " CHECKPOINT_VERSION ", and " SHARDED_VERSION
                     " if it is sharded; use a newer reel",
                     job->path, version);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const arrival *)left)->tensor->info.name,
                  ((const arrival *)right)->tensor->info.name);
}

/* In a file that does not say, every tensor counts as a parameter. */
static bool list_arrivals(loading *job)
{
    const tensor_files *contents = &job->files->contents;
    FOR_EACH (tensor, contents->tensors)
        if (!LIST_PUSH(&job->memory, job->arrivals, (arrival){.tensor = *tensor}))
            return false;
    if (job->arrivals.count > 1)
        qsort(job->arrivals.items, job->arrivals.count, sizeof(arrival), compare_names);
    const char *kinds =
        contents->files.count == 1 ? tensor_files_metadata(contents, KINDS_KEY) : NULL;
    bool says = kinds && strlen(kinds) == (size_t)job->arrivals.count;
    for (int i = 0; i < job->arrivals.count; i++)
        job->arrivals.items[i].kind = says && kinds[i] == 's' ? VARIABLE_STATE : VARIABLE_PARAMETER;
    return true;
}

static bool is_wanted(const loading *job, const arrival *each)
{
    variable_kind kind = each->into && !each->into->provisional ? each->into->kind : each->kind;
    return (glob_matches(&job->only, each->name) || glob_matches(&job->only, each->whole_name)) &&
           (kind == VARIABLE_PARAMETER ||
            (kind == VARIABLE_STATE && !job->options->parameters_only));
}

static bool check_fit(const loading *job, const arrival *each)
{
    const reel_tensor_info *info = &each->tensor->info;
    const variable *into = each->into;
    bool converts = dtype_is_real(info->dtype) && dtype_is_real(into->dtype);
    if (each->tensor->supported && (info->dtype == into->dtype || converts) &&
        info->shape.rank == into->shape.rank &&
        memcmp(info->shape.sizes, into->shape.sizes, info->shape.rank * sizeof(int64_t)) == 0)
        return true;
    return error_set(&job->context->error, REEL_INVALID, "reel_load: \"%s\" is %s, but %s in %s",
                     into->name, type_text(into->dtype, &into->shape).text,
                     each->tensor->supported ? type_text(info->dtype, &info->shape).text
                                             : each->tensor->stored_as,
                     job->path);
}

/* Fails if it is a part of a variable that this context stores otherwise. */
static bool check_encoding(const loading *job, const arrival *each, encoding saved)
{
    const variable *whole = variable_find(&job->context->variables, each->whole_name);
    return saved == ENCODING_NONE || !whole || whole->provisional || whole->encoding == saved ||
           encoding_mismatch(&job->context->error, whole->name, saved);
}

/* Keeps the arrivals that are to be loaded. */
static bool choose_arrivals(loading *job)
{
    const reel_file_options *options = job->options;
    int kept = 0, prefixed = 0;
    FOR_EACH (each, job->arrivals) {
        const char *stored_name = each->tensor->info.name;
        if (!has_prefix(stored_name, options->file_prefix))
            continue;
        prefixed++;
        each->name =
            name_moved(&job->memory, stored_name, options->file_prefix, options->variable_prefix);
        if (!each->name)
            return false;
        size_t length = 0;
        encoding saved = encoding_of_part(each->name, &length);
        each->whole_name =
            saved ? arena_printf(&job->memory, "%.*s", (int)length, each->name) : each->name;
        if (!each->whole_name)
            return false;
        each->into = variable_find(&job->context->variables, each->name);
        if (!is_wanted(job, each))
            continue;
        if ((each->into && !check_fit(job, each)) || !check_encoding(job, each, saved))
            return false;
        if (each->tensor->supported)
            job->arrivals.items[kept++] = *each;
        else
            context_log(job->context, REEL_LOG_WARNING, "left out \"%s\" of %s, which is %s",
                        each->tensor->info.name, job->path, each->tensor->stored_as);
    }
    job->arrivals.count = kept;
    if (prefixed == 0 && options->file_prefix && options->file_prefix[0])
        return error_set(&job->context->error, REEL_INVALID,
                         "reel_load: no name in %s begins with \"%s\"", job->path,
                         options->file_prefix);
    if (kept == 0 && job->options->only && !job->options->allow_missing)
        return error_set(&job->context->error, REEL_INVALID,
                         "reel_load: \"%s\" matches nothing in %s", job->options->only, job->path);
    return true;
}

static bool ends_with_parts(const char *whole, const char *end)
{
    size_t length = strlen(whole), end_length = strlen(end);
    return length > end_length && whole[length - end_length - 1] == '.' &&
           strcmp(whole + length - end_length, end) == 0;
}

/* Whether one name is the other under a prefix. */
static bool differ_in_prefix(const char *first, const char *second)
{
    return ends_with_parts(first, second) || ends_with_parts(second, first);
}

/* `similar` is NULL, or a name in the file that differs only in its prefix. */
static bool lacks(reel_context *ctx, const char *call, const char *path, const char *missing,
                  const char *similar)
{
    if (!similar)
        return error_set(&ctx->error, REEL_INVALID,
                         "%s: %s lacks the parameter \"%s\"; load with allow_missing if it is new",
                         call, path, missing);
    bool longer = strlen(similar) > strlen(missing);
    int extra = abs((int)strlen(similar) - (int)strlen(missing));
    return error_set(
        &ctx->error, REEL_INVALID,
        "%s: %s lacks the parameter \"%s\", but has \"%s\"; load with the %s \"%.*s\", "
        "or with allow_missing if it is new",
        call, path, missing, similar, longer ? "file_prefix" : "variable_prefix", extra,
        longer ? similar : missing);
}

static bool file_lacks(const loading *job, const variable *missing)
{
    const char *similar = NULL;
    FOR_EACH (tensor, job->files->contents.tensors)
        if (!similar && differ_in_prefix((*tensor)->info.name, missing->name) &&
            !variable_find(&job->context->variables, (*tensor)->info.name))
            similar = (*tensor)->info.name;
    return lacks(job->context, "reel_load", job->path, missing->name, similar);
}

static bool is_reached(const map *reached, const variable *which)
{
    return which && map_find(reached, (const void *)&which, sizeof(variable *));
}

/* A tied parameter needs only one of its names. */
static bool check_complete(loading *job)
{
    map reached = {.memory = &job->memory};
    FOR_EACH (each, job->arrivals)
        if (each->into && !map_set(&reached, (void *)&each->into, sizeof each->into, each))
            return false;
    job->before_recording = true;
    FOR_EACH (each, job->context->variables.all) {
        bool has_blocks = is_reached(&reached, (*each)->codes);
        if (has_blocks != is_reached(&reached, (*each)->scales))
            return error_set(job->memory.error, REEL_FILE_ERROR,
                             "reel_load: %s has only one of \"%s\" and \"%s\"", job->path,
                             (*each)->codes->name, (*each)->scales->name);
        if ((*each)->kind != VARIABLE_PARAMETER || (*each)->provisional || (*each)->whole ||
            !has_prefix((*each)->name, job->options->variable_prefix) ||
            !glob_matches(&job->only, (*each)->name))
            continue;
        job->before_recording = false;
        if (!job->options->allow_missing && !has_blocks && !is_reached(&reached, *each))
            return file_lacks(job, *each);
    }
    return true;
}

static bool has_place(const variable *into)
{
    return into && (variable_has_memory(into) || variable_shard(into));
}

static bool take_memory(loading *job)
{
    error_slot *error = &job->context->error;
    size_t room = 1, copied = 0;
    FOR_EACH (each, job->arrivals) {
        const stored_tensor *tensor = each->tensor;
        reel_dtype dtype = each->into ? each->into->dtype : tensor->info.dtype;
        if (tensor->info.shape.rank == 0 &&
            !stored_tensor_read(tensor, dtype, &each->scalar, error))
            return false;
        if (has_place(each->into)) {
            room = stored_tensor_room(tensor) > room ? stored_tensor_room(tensor) : room;
            continue;
        }
        bool copies = tensor->values.bytes <= MOST_COPIED_BYTES - copied;
        copied += copies ? tensor->values.bytes : 0;
        each->waiting = waiting_new(tensor, copies ? NULL : job->files, error);
        if (!each->waiting)
            return false;
    }
    job->room = malloc(room);
    return job->room || error_out_of_memory(error);
}

/* A provisional variable stays unseen until it has values. */
static bool declare_variables(loading *job)
{
    FOR_EACH (each, job->arrivals) {
        const reel_tensor_info *info = &each->tensor->info;
        if (!each->into)
            each->into =
                variable_declare(&job->context->variables, &(variable){.name = each->name,
                                                                       .kind = each->kind,
                                                                       .dtype = info->dtype,
                                                                       .shape = info->shape,
                                                                       .provisional = true});
        if (!each->into || !storage_of(job->context, each->into))
            return false;
    }
    return true;
}

static bool make_promise(loading *job)
{
    if (!job->before_recording || job->options->allow_missing)
        return true;
    arena *memory = &job->context->variables.memory;
    const char *prefix = job->options->variable_prefix;
    load_promise promise = {.path = arena_string(memory, job->path),
                            .prefix = arena_string(memory, prefix ? prefix : "")};
    return promise.path && promise.prefix &&
           glob_parse(memory, job->options->only, &promise.only) &&
           LIST_PUSH(memory, job->context->promises, promise);
}

static bool make_record(loading *job)
{
    job->record = NEW(&job->context->variables.memory, load_record);
    if (!job->record)
        return false;
    FOR_EACH (tensor, job->files->contents.tensors) {
        const char *last_part = strrchr((*tensor)->info.name, '.');
        job->record->splits_state |= last_part && strcmp(last_part, UPDATE_COUNT_SUFFIX) == 0;
    }
    return true;
}

/* A variable that is stored in blocks may be loaded as itself or as its parts; the last wins. */
static void forget_other_form(const variable *into)
{
    variable *const others[] = {into->whole, into->codes, into->scales};
    for (int i = 0; i < COUNT_OF(others); i++)
        if (others[i] && others[i]->storage)
            waiting_drop(&others[i]->storage->loaded);
}

static void leave_waiting(arrival *each)
{
    variable *into = each->into;
    forget_other_form(into);
    waiting_drop(&into->storage->loaded);
    into->storage->loaded = each->waiting;
    each->waiting = NULL;
    if (into->provisional) {
        into->dtype = each->tensor->info.dtype;
        into->takes_any_float = dtype_is_real(into->dtype);
    }
}

/* Only a failure of the device or of the disk can stop this half-way. */
static bool commit(loading *job)
{
    reel_context *ctx = job->context;
    FOR_EACH (each, job->arrivals) {
        split_note_load(each->into, job->record, &each->scalar);
        if (each->waiting) {
            leave_waiting(each);
            continue;
        }
        const variable *shard = variable_shard(each->into);
        (shard ? shard : each->into)->storage->version++;
        if (!(each->into->codes
                  ? coded_load(ctx, each->into, each->tensor)
                  : window_fill(storage_window(ctx, each->into), each->tensor, job->room)))
            return false;
    }
    FOR_EACH (each, job->arrivals)
        split_hand_down(ctx, each->into);
    return context_ok(ctx) && ctx->device->does->finish(ctx->device, ctx->device->stream);
}

/* Gives memory to the declared variables whose values are still in the file, so that the file is
 * not needed for them later. What ranks may shard must wait, and so does what does not fit.
 */
static void settle_declared(loading *job)
{
    reel_context *ctx = job->context;
    LIST(variable *) due = {0};
    FOR_EACH (each, job->arrivals) {
        const waiting_values *waiting = each->into->storage->loaded;
        if (waiting && waiting->source && !each->into->provisional && ctx->rank_count == 1)
            LIST_PUSH(&job->memory, due, each->into);
    }
    if (context_ok(ctx))
        storage_provide(ctx, due.items, due.count);
    if (reel_error_status(ctx) == REEL_OUT_OF_MEMORY)
        reel_clear_error(ctx);
}

reel_status reel_load(reel_context *ctx, const char *path, const reel_file_options *options)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (!context_wait(ctx))
        return reel_error_status(ctx);
    loading job = {.context = ctx,
                   .path = path,
                   .options = options ? options : &(const reel_file_options){0},
                   .memory = {.error = &ctx->error}};
    if (!path)
        error_set(&ctx->error, REEL_INVALID, "the path of the file is NULL");
    else if (CHECK_RESERVED(&ctx->error, "reel_load", job.options))
        job.files = loaded_files_open(path, &ctx->error);
    if (job.files && check_version(&job) && glob_parse(&job.memory, job.options->only, &job.only) &&
        list_arrivals(&job) && choose_arrivals(&job) && check_complete(&job) && take_memory(&job) &&
        declare_variables(&job) && make_record(&job) && make_promise(&job) && commit(&job))
        settle_declared(&job);
    ctx->variables.revision++;
    FOR_EACH (each, job.arrivals)
        waiting_drop(&each->waiting);
    free(job.room);
    loaded_files_release(job.files);
    arena_release(&job.memory);
    return reel_error_status(ctx);
}

static bool promise_lacks(const reel_step *step, const load_promise *promise,
                          const variable *missing)
{
    const char *similar = NULL;
    FOR_EACH (each, step->context->variables.all)
        if (!similar && (*each)->provisional && differ_in_prefix((*each)->name, missing->name))
            similar = (*each)->name;
    return lacks(step->context, step->recipe ? "reel_compile" : "reel_load_step", promise->path,
                 missing->name, similar);
}

bool keep_load_promises(reel_step *step)
{
    reel_context *ctx = step->context;
    bool has_parameters = false;
    FOR_EACH (each, step->compiled.variables) {
        const variable *held = variable_whole(*each), *whole = whole_of(held);
        if (whole->kind != VARIABLE_PARAMETER)
            continue;
        has_parameters = true;
        FOR_EACH (promise, ctx->promises)
            if (!variable_has_values(held) && !variable_has_values(whole) &&
                has_prefix(whole->name, promise->prefix) &&
                glob_matches(&promise->only, whole->name))
                return promise_lacks(step, promise, whole);
    }
    if (has_parameters)
        ctx->promises.count = 0;
    return true;
}
