/* Loading checkpoints. Everything is checked and read before any variable changes. */
#include "core/glob.h"
#include "runtime/checkpoint/checkpoint.h"
#include "runtime/checkpoint/file.h"
#include "runtime/variables/print.h"
#include "runtime/variables/split.h"
#include "runtime/variables/storage.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const stored_tensor *tensor;
    variable_kind kind; /* by the file's word */
    variable *into;     /* NULL until it is declared */
    void *values;       /* from malloc */
} arrival;

typedef struct {
    reel_context *context;
    reel_file *file;
    const reel_file_options *options;
    name_glob only;
    LIST(arrival) arrivals;
    load_record *record;
    bool before_recording; /* no parameter that it could set has been declared */
} loading;

static bool check_version(const reel_file *file)
{
    const char *version = reel_file_metadata(file, VERSION_KEY);
    if (!version || strcmp(version, CHECKPOINT_VERSION) == 0)
        return true;
    return error_set(file->memory.error, REEL_FILE_ERROR,
                     "%s is a checkpoint of version %.20s, and reel " REEL_VERSION
                     " reads only version " CHECKPOINT_VERSION "; use a newer reel",
                     file->path, version);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const arrival *)left)->tensor->info.name,
                  ((const arrival *)right)->tensor->info.name);
}

/* In a file that does not say, every tensor counts as a parameter. */
static bool list_arrivals(loading *job)
{
    FOR_EACH (tensor, job->file->contents.tensors)
        if (!LIST_PUSH(&job->file->memory, job->arrivals, (arrival){.tensor = tensor}))
            return false;
    if (job->arrivals.count > 1)
        qsort(job->arrivals.items, job->arrivals.count, sizeof(arrival), compare_names);
    const char *kinds = reel_file_metadata(job->file, KINDS_KEY);
    bool says = kinds && strlen(kinds) == (size_t)job->arrivals.count;
    for (int i = 0; i < job->arrivals.count; i++)
        job->arrivals.items[i].kind = says && kinds[i] == 's' ? VARIABLE_STATE : VARIABLE_PARAMETER;
    return true;
}

static bool is_wanted(const loading *job, const arrival *each)
{
    variable_kind kind = each->into && !each->into->provisional ? each->into->kind : each->kind;
    return glob_matches(&job->only, each->tensor->info.name) &&
           (kind == VARIABLE_PARAMETER ||
            (kind == VARIABLE_STATE && !job->options->parameters_only));
}

static bool check_fit(const loading *job, const arrival *each)
{
    const reel_tensor_info *info = &each->tensor->info;
    const variable *into = each->into;
    if (each->tensor->supported && info->dtype == into->dtype &&
        info->shape.rank == into->shape.rank &&
        memcmp(info->shape.sizes, into->shape.sizes, info->shape.rank * sizeof(int64_t)) == 0)
        return true;
    return error_set(&job->context->error, REEL_INVALID, "reel_load: \"%s\" is %s, but %s in %s",
                     into->name, type_text(into->dtype, &into->shape).text,
                     each->tensor->supported ? type_text(info->dtype, &info->shape).text
                                             : each->tensor->stored_as,
                     job->file->path);
}

/* Keeps the arrivals that are to be loaded. */
static bool choose_arrivals(loading *job)
{
    int kept = 0;
    FOR_EACH (each, job->arrivals) {
        each->into = variable_find(&job->context->variables, each->tensor->info.name);
        if (!is_wanted(job, each))
            continue;
        if (each->into && !check_fit(job, each))
            return false;
        if (each->tensor->supported)
            job->arrivals.items[kept++] = *each;
        else
            context_log(job->context, REEL_LOG_WARNING, "left out \"%s\" of %s, which is %s",
                        each->tensor->info.name, job->file->path, each->tensor->stored_as);
    }
    job->arrivals.count = kept;
    if (kept == 0 && job->options->only && !job->options->allow_missing)
        return error_set(&job->context->error, REEL_INVALID,
                         "reel_load: \"%s\" matches nothing in %s", job->options->only,
                         job->file->path);
    return true;
}

static bool lacks(reel_context *ctx, const char *call, const char *path, const variable *missing)
{
    return error_set(&ctx->error, REEL_INVALID,
                     "%s: %s lacks the parameter \"%s\"; load with allow_missing if it is new",
                     call, path, missing->name);
}

static bool check_complete(loading *job)
{
    job->before_recording = true;
    FOR_EACH (each, job->context->variables.all) {
        if ((*each)->kind != VARIABLE_PARAMETER || (*each)->provisional ||
            !glob_matches(&job->only, (*each)->name))
            continue;
        job->before_recording = false;
        if (!job->options->allow_missing && !reel_file_has_tensor(job->file, (*each)->name))
            return lacks(job->context, "reel_load", job->file->path, *each);
    }
    return true;
}

static bool read_values(loading *job)
{
    FOR_EACH (each, job->arrivals) {
        each->values = malloc(each->tensor->info.bytes + 1);
        if (!each->values)
            return error_out_of_memory(&job->context->error);
        if (!stored_tensor_read(each->tensor, each->tensor->info.dtype, each->values,
                                &job->context->error))
            return false;
    }
    return true;
}

/* A provisional variable stays unseen until it has values. */
static bool declare_variables(loading *job)
{
    FOR_EACH (each, job->arrivals) {
        const reel_tensor_info *info = &each->tensor->info;
        if (!each->into)
            each->into =
                variable_declare(&job->context->variables, &(variable){.name = info->name,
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
    load_promise promise = {.path = arena_string(memory, job->file->path)};
    return promise.path && glob_parse(memory, job->options->only, &promise.only) &&
           LIST_PUSH(memory, job->context->promises, promise);
}

static bool make_record(loading *job)
{
    job->record = NEW(&job->context->variables.memory, load_record);
    if (!job->record)
        return false;
    FOR_EACH (tensor, job->file->contents.tensors) {
        const char *last_part = strrchr(tensor->info.name, '.');
        job->record->splits_state |= last_part && strcmp(last_part, UPDATE_COUNT_SUFFIX) == 0;
    }
    return true;
}

/* Only a failure of the device itself can stop this half-way. */
static void commit(loading *job)
{
    FOR_EACH (each, job->arrivals) {
        variable_storage *storage = each->into->storage;
        split_note_load(each->into, job->record, each->values);
        if (storage->memory || storage->shard) {
            storage_write(job->context, each->into, each->values);
        } else {
            free(storage->loaded);
            storage->loaded = each->values;
            each->values = NULL;
        }
    }
    FOR_EACH (each, job->arrivals)
        split_hand_down(job->context, each->into);
}

reel_status reel_load(reel_context *ctx, const char *path, const reel_file_options *options)
{
    loading job = {.context = ctx, .options = options ? options : &(const reel_file_options){0}};
    if (context_wait(ctx) && CHECK_RESERVED(&ctx->error, "reel_load", job.options))
        job.file = reel_file_open(ctx, path);
    if (job.file && check_version(job.file) &&
        glob_parse(&job.file->memory, job.options->only, &job.only) && list_arrivals(&job) &&
        choose_arrivals(&job) && check_complete(&job) && read_values(&job) &&
        declare_variables(&job) && make_record(&job) && make_promise(&job))
        commit(&job);
    FOR_EACH (each, job.arrivals)
        free(each->values);
    reel_file_close(job.file);
    return reel_error_status(ctx);
}

bool keep_load_promises(reel_step *step)
{
    reel_context *ctx = step->context;
    bool has_parameters = false;
    FOR_EACH (each, step->compiled.variables) {
        if ((*each)->kind != VARIABLE_PARAMETER)
            continue;
        has_parameters = true;
        FOR_EACH (promise, ctx->promises)
            if (!variable_has_values(*each) && glob_matches(&promise->only, (*each)->name))
                return lacks(ctx, step->recipe ? "reel_compile" : "reel_load_step", promise->path,
                             *each);
    }
    if (has_parameters)
        ctx->promises.count = 0;
    return true;
}
