/* Opening and closing a context, its error, and what it owns. */
#include "runtime/context/context.h"

#include "autograd/tape.h"
#include "import/module.h"
#include "runtime/context/ranks.h"
#include "runtime/step/step.h"
#include "runtime/variables/print.h"
#include "runtime/variables/storage.h"

#include <reel/file.h>
#include <reel/tape.h>
#include <stdarg.h>
#include <stdlib.h>

const char *reel_version(void)
{
    return REEL_VERSION;
}

void context_log(const reel_context *ctx, reel_log_level level, const char *format, ...)
{
    if (!ctx->options.log)
        return;
    char message[sizeof ctx->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ctx->options.log(level, message, ctx->options.log_user);
}

static void log_warning(void *ctx, const char *message)
{
    context_log(ctx, REEL_LOG_WARNING, "%s", message);
}

bool check_reserved(error_slot *error, const char *call, const uint64_t *reserved, int count)
{
    for (int i = 0; i < count; i++)
        if (reserved[i])
            return error_set(error, REEL_INVALID,
                             "%s: the options' reserved room is not zero; they are uninitialised, "
                             "or meant for a newer reel than " REEL_VERSION,
                             call);
    return true;
}

bool check_buffer(error_slot *error, const char *call, const reel_tensor_info *info,
                  const void *data, size_t bytes)
{
    if (bytes != info->bytes)
        return error_set(error, REEL_INVALID, "%s: \"%s\" is %s, which takes %zu bytes, not %zu",
                         call, info->name, type_text(info->dtype, &info->shape).text, info->bytes,
                         bytes);
    if (!data && bytes)
        return error_set(error, REEL_INVALID, "%s: the data for \"%s\" is NULL", call, info->name);
    return true;
}

static bool open_device(reel_context *ctx, device_opener *open, const reel_options *options,
                        const launcher *started)
{
    if (!CHECK_RESERVED(&ctx->error, "reel_open", options))
        return false;
    if (!(options->rank_timeout_seconds >= 0))
        return error_set(&ctx->error, REEL_INVALID,
                         "reel_open: rank_timeout_seconds cannot be negative");
    const char *name = ranks_choose_device(started, options->device, &(device_name){{0}});
    ctx->device = open(name, &ctx->error, (warning_log){log_warning, ctx});
    if (!ctx->device)
        return false;
    ctx->own_stream = ctx->device->stream;
    if (ctx->device->target.cuda && options->stream)
        ctx->device->stream = options->stream;
    return true;
}

static void close_device(reel_context *ctx)
{
    if (!ctx->device)
        return;
    ranks_leave(ctx);
    ctx->device->stream = ctx->own_stream;
    device_close(ctx->device);
    ctx->device = NULL;
}

reel_context *context_open_with(device_opener *open, const reel_options *options)
{
    reel_context *ctx = calloc(1, sizeof *ctx);
    if (!ctx)
        return NULL;
    options = options ? options : &(const reel_options){0};
    ctx->options = *options;
    ctx->options.device = NULL;
    ctx->rank_count = 1;
    variable_table_init(&ctx->variables, &ctx->error);
    launcher started = {.rank_count = 1};
    if (!(options->alone || options->planned_ranks || launcher_read(&started, &ctx->error)) ||
        !open_device(ctx, open, options, &started) || !ranks_join(ctx, &started))
        close_device(ctx);
    return ctx;
}

reel_context *reel_open(const reel_options *options)
{
    return context_open_with(
        options && options->without_compiler ? device_open_without_compiler : device_open, options);
}

static void close_module(reel_context *ctx, reel_module *module)
{
    context_disown(ctx, module);
    module_free(module);
}

void reel_close(reel_context *ctx)
{
    if (!ctx || visit_begin(&ctx->error).refused)
        return;
    while (ctx->owns) {
        void *object = ctx->owns->object;
        if (ctx->owns->kind == OWNED_TAPE)
            reel_tape_free(object);
        else if (ctx->owns->kind == OWNED_STEP)
            reel_step_free(object);
        else if (ctx->owns->kind == OWNED_FILE)
            reel_file_close(object);
        else
            close_module(ctx, object);
    }
    storage_release_all(ctx);
    close_device(ctx);
    arena_release(&ctx->variables.memory);
    free(ctx);
}

const char *reel_error(const reel_context *ctx)
{
    if (!ctx)
        return "out of memory: there is no context";
    if (ctx->error.collided)
        return TWO_THREADS_MESSAGE;
    return error_ok(&ctx->error) ? NULL : ctx->error.message;
}

reel_status reel_error_status(const reel_context *ctx)
{
    if (!ctx)
        return REEL_OUT_OF_MEMORY;
    return ctx->error.collided ? REEL_INVALID : ctx->error.status;
}

void reel_clear_error(reel_context *ctx)
{
    ENTER_OR_RETURN(ctx, );
    if (!ctx || !ctx->device)
        return;
    ctx->error.collided = false;
    ctx->error.status = REEL_OK;
    ctx->error.message[0] = '\0';
}

bool context_adopt(reel_context *ctx, int kind, void *object)
{
    owned *entry = malloc(sizeof *entry);
    if (!entry)
        return error_out_of_memory(&ctx->error);
    *entry = (owned){.next = ctx->owns, .object = object, .kind = kind};
    ctx->owns = entry;
    return true;
}

void context_disown(reel_context *ctx, const void *object)
{
    owned **link = &ctx->owns;
    while (*link && (*link)->object != object)
        link = &(*link)->next;
    owned *entry = *link;
    if (entry)
        *link = entry->next;
    free(entry);
}

void context_note_run(reel_context *ctx, reel_step *step)
{
    if (step->unchecked)
        return;
    step->unchecked = true;
    step->next_unchecked = ctx->unchecked;
    ctx->unchecked = step;
}

void context_forget_runs(reel_context *ctx, reel_step *step)
{
    if (!step->unchecked)
        return;
    reel_step **link = &ctx->unchecked;
    while (*link != step)
        link = &(*link)->next_unchecked;
    *link = step->next_unchecked;
    step->unchecked = false;
}

bool context_wait(reel_context *ctx)
{
    if (!context_ok(ctx) || !ctx->device->does->finish(ctx->device, ctx->device->stream))
        return false;
    while (ctx->unchecked) {
        step_check_faults(ctx->unchecked);
        context_forget_runs(ctx, ctx->unchecked);
    }
    return context_ok(ctx);
}

reel_status reel_wait(reel_context *ctx)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    context_wait(ctx);
    return reel_error_status(ctx);
}

reel_status reel_describe_device(reel_context *ctx, reel_device_info *info)
{
    ENTER_OR_RETURN(ctx, REEL_INVALID);
    if (info)
        *info = (reel_device_info){0};
    if (!context_ok(ctx))
        return reel_error_status(ctx);
    if (!info) {
        error_set(&ctx->error, REEL_INVALID, "reel_describe_device: info is NULL");
        return REEL_INVALID;
    }
    device *on = ctx->device;
    *info = (reel_device_info){
        .name = on->model,
        .cuda = on->target.cuda,
        .has_bf16 = !on->target.cuda || on->target.has_bf16,
        .sm = on->target.sm,
        .processors = on->target.processors,
        .memory_bytes = on->total_bytes,
        .peak_flops = on->peaks.half_flops,
        .peak_flops_f32 = on->peaks.single_flops,
        .peak_bandwidth = on->peaks.bytes,
        .free_bytes = on->does->free_bytes(on),
        .stream = on->target.cuda ? on->stream : NULL,
    };
    return reel_error_status(ctx);
}

reel_tape *reel_tape_new(reel_context *ctx)
{
    ENTER_OR_RETURN(ctx, NULL);
    if (!context_ok(ctx))
        return NULL;
    reel_tape *tape = tape_new(&(tape_setup){.context = ctx,
                                             .warn = log_warning,
                                             .error = &ctx->error,
                                             .variables = &ctx->variables,
                                             .seed = ctx->options.seed,
                                             .mesh = context_mesh(ctx)});
    if (tape && !context_adopt(ctx, OWNED_TAPE, tape)) {
        tape_free(tape);
        return NULL;
    }
    return tape;
}

reel_module *reel_module_open(reel_context *ctx, const char *path)
{
    ENTER_OR_RETURN(ctx, NULL);
    if (context_ok(ctx) && !path)
        error_set(&ctx->error, REEL_INVALID, "reel_module_open: the path is NULL");
    reel_module *module = context_ok(ctx) ? module_open(path, &ctx->variables, &ctx->error) : NULL;
    if (module && !context_adopt(ctx, OWNED_MODULE, module)) {
        module_free(module);
        return NULL;
    }
    return module;
}

void reel_tape_free(reel_tape *tape)
{
    ENTER_OR_RETURN(tape ? tape_context(tape) : NULL, );
    if (!tape)
        return;
    context_disown(tape_context(tape), tape);
    tape_free(tape);
}
