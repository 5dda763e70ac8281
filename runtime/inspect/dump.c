/* A step's explanation as a folder of files. */
#include "runtime/inspect/explain.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    const reel_step *step;
    const char *folder;
    arena memory;
    text contents; /* of the next file */
} dump;

static _Noreturn void fail(dump *job, const char *path)
{
    error_escape(job->memory.error, REEL_FILE_ERROR, "cannot write %s: %s", path, strerror(errno));
}

static void make_folders(dump *job, const char *folder)
{
    char *path = arena_printf(&job->memory, "%s/", folder);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) != 0 && errno != EEXIST)
            fail(job, path);
        *slash = '/';
    }
}

static void write_contents(dump *job, const char *name)
{
    const char *path = arena_printf(&job->memory, "%s/%s", job->folder, name);
    FILE *file = fopen(path, "we");
    if (!file)
        fail(job, path);
    bool whole = fputs(text_string(&job->contents), file) != EOF;
    if (fclose(file) != 0 || !whole)
        fail(job, path);
    arena_release(job->contents.memory);
    job->contents = (text){.memory = job->contents.memory};
}

static void write_program(dump *job, const program *code)
{
    program_dump(code, &job->contents);
    write_contents(job, "program.txt");
    make_folders(job, arena_printf(&job->memory, "%s/kernels", job->folder));
    const text *comments = explain_kernels(code, &job->memory);
    FOR_EACH (each, code->kernels) {
        text_printf(&job->contents, "%s%s\n", text_string(&comments[(*each)->id]), (*each)->source);
        write_contents(job, arena_printf(&job->memory, "kernels/%s.%s", (*each)->name,
                                         code->target.cuda ? "cu" : "c"));
    }
}

static void write_dump(void *data)
{
    dump *job = data;
    const compiled_step *compiled = &job->step->compiled;
    const compiled_variant *shown = compiled->variants.items[0];
    job->contents.memory = arena_child(&job->memory);
    make_folders(job, job->folder);
    for (int i = 0; i < compiled->stages.count; i++) {
        explain_stage(&compiled->stages.items[i], &job->contents);
        write_contents(job,
                       arena_printf(&job->memory, "%d-%s.txt", i, compiled->stages.items[i].pass));
    }
    explain_cut(job->step, &job->contents);
    write_contents(job, "saved.txt");
    if (shown->program)
        write_program(job, shown->program);
    explain_as_json(job->step, &job->contents);
    write_contents(job, "step.json");
    explain_as_html(job->step, &job->contents);
    write_contents(job, "index.html");
}

reel_status reel_dump(reel_step *step, const char *folder)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    if (!step_ok(step))
        return step_status(step);
    dump job = {.step = step, .folder = folder, .memory = {.error = step->memory.error}};
    if (folder && *folder)
        error_guard(job.memory.error, write_dump, &job);
    else
        error_set(job.memory.error, REEL_INVALID, "reel_dump: the folder has no name");
    arena_release(&job.memory);
    return step_status(step);
}

void dump_if_asked(reel_step *step)
{
    reel_context *ctx = step->context;
    const char *parent = getenv("REEL_DUMP");
    if (!parent || !*parent || ctx->rank != 0)
        return;
    const char *folder = arena_printf(&step->memory, "%s/step-%d", parent, ++ctx->dumps);
    if (!folder)
        return;
    if (reel_dump(step, folder) == REEL_OK) {
        context_log(ctx, REEL_LOG_PROGRESS, "wrote %s/index.html", folder);
    } else {
        context_log(ctx, REEL_LOG_WARNING, "REEL_DUMP: %s", reel_error(ctx));
        reel_clear_error(ctx);
    }
}
