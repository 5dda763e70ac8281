/* A step's sizes, and its explanation as text. */
#include "runtime/inspect/explain.h"

#include "partition/partition.h"
#include "runtime/compile/budget.h"
#include "runtime/variables/print.h"

static int count_ops(const graph *whole)
{
    int count = 0;
    FOR_EACH (each, whole->nodes)
        count += node_class(*each) != CLASS_SOURCE && node_class(*each) != CLASS_PROJECTION;
    return count;
}

reel_step_info step_facts(const reel_step *step)
{
    const compiled_variant *shown = step->compiled.variants.items[0];
    footprint taken = step_footprint(step);
    reel_step_info info = {
        .distinct_kernels = shown->program ? shown->program->kernels.count : 0,
        .micro_steps = 1,
        .temporary_bytes = taken.temporaries + taken.gradients,
        .variable_bytes = taken.variables - taken.gradients,
        .peak_bytes =
            taken.temporaries + taken.variables + taken.ports + taken.constants + taken.workspace,
        .compile_seconds = step->compile_seconds,
        .host_bytes = taken.host_variables + taken.host_temporaries,
    };
    FOR_EACH (cycle, step->compiled.cycles)
        info.micro_steps = cycle->length > info.micro_steps ? cycle->length : info.micro_steps;
    double launches = shown->program ? 0 : count_ops(shown->graph);
    for (int i = 0; shown->program && i < shown->program->launches.count; i++) {
        launches += launch_count(shown->program->launches.items[i]);
        info.flops += shown->program->launches.items[i]->flops;
        info.bytes += shown->program->launches.items[i]->bytes;
    }
    info.kernels = launches < INT32_MAX ? (int)launches : INT32_MAX;
    return info;
}

reel_status reel_describe_step(reel_step *step, reel_step_info *info)
{
    ENTER_OR_RETURN(step_context(step), REEL_INVALID);
    if (info)
        *info = step_ok(step) ? step_facts(step) : (reel_step_info){0};
    return step_status(step);
}

void explain_summary(const reel_step *step, text *out)
{
    reel_step_info info = step_facts(step);
    if (step->compiled.variants.items[0]->program)
        text_printf(out, "%d launches of %d generated kernels and of vendor libraries\n",
                    info.kernels, info.distinct_kernels);
    else
        text_printf(out, "%d ops, run by the interpreter\n", info.kernels);
    text_printf(out, "%s at the peak: %s of variables and %s of temporaries\n",
                bytes_text(info.peak_bytes).text, bytes_text(info.variable_bytes).text,
                bytes_text(info.temporary_bytes).text);
    if (info.host_bytes)
        text_printf(out, "%s are offloaded to host memory\n", bytes_text(info.host_bytes).text);
    const program *code = step->compiled.variants.items[0]->program;
    for (int i = 0; code && i < code->launches.count; i++) {
        const launch *each = code->launches.items[i];
        if (each->scattered_bytes > 0)
            text_printf(out, "not coalesced: %s in launch %d, %s\n",
                        bytes_text((size_t)each->scattered_bytes).text, each->id, each->origin);
    }
}

/* Scopes are the user's text, and this is a comment in a source file. */
static void append_as_comment(const char *string, text *out)
{
    text_printf(out, "//   ");
    for (; *string; string++)
        text_append(out, (unsigned char)*string < ' ' || *string == '\\' ? " " : string, 1);
    text_printf(out, "\n");
}

static void note_origin(const launch *each, text *comments)
{
    if (each->kernel)
        append_as_comment(each->origin, &comments[each->kernel->id]);
    for (int i = 0; each->loop && i < each->loop->launches.count; i++)
        note_origin(each->loop->launches.items[i], comments);
}

const text *explain_kernels(const program *code, arena *memory)
{
    text *comments = NEW_ARRAY(memory, text, code->kernels.count);
    FOR_EACH (each, code->kernels) {
        comments[(*each)->id].memory = memory;
        text_printf(&comments[(*each)->id], "// %s comes from\n", (*each)->name);
    }
    FOR_EACH (each, code->launches)
        note_origin(*each, comments);
    return comments;
}

static void dump_unpacked(const stage *kept, void (*dump)(const graph *whole, text *out), text *out)
{
    arena *scratch = arena_child(out->memory);
    dump(graph_unpack(&kept->after, scratch), out);
    arena_release(scratch);
}

void explain_stage(const stage *kept, text *out)
{
    dump_unpacked(kept, graph_dump, out);
}

void explain_cut(const reel_step *step, text *out)
{
    const compiled_step *compiled = &step->compiled;
    if (compiled->stages.count)
        dump_unpacked(&compiled->stages.items[compiled->partition_stage], partition_dump, out);
}

void explain_as_text(const reel_step *step, text *out)
{
    const compiled_variant *shown = step->compiled.variants.items[0];
    explain_summary(step, out);
    FOR_EACH (each, step->compiled.stages) {
        text_printf(out, "\n== The graph after %s: %d nodes\n", each->pass, each->after.node_count);
        explain_stage(each, out);
    }
    text_printf(out, "\n== Saved and recomputed\n");
    explain_cut(step, out);
    if (!shown->program)
        return;
    text_printf(out, "\n== Memory and launches\n");
    program_dump(shown->program, out);
    text_printf(out, "\n== Kernels\n");
    const text *comments = explain_kernels(shown->program, out->memory);
    FOR_EACH (each, shown->program->kernels)
        text_printf(out, "%s%s\n", text_string(&comments[(*each)->id]), (*each)->source);
}

typedef struct {
    reel_step *step;
    reel_format format;
    const char *result;
} request;

static void answer(void *data)
{
    request *asked = data;
    text out = {.memory = &asked->step->explanation};
    if (asked->format == REEL_AS_TEXT)
        explain_as_text(asked->step, &out);
    else if (asked->format == REEL_AS_JSON)
        explain_as_json(asked->step, &out);
    else if (asked->format == REEL_AS_HTML)
        explain_as_html(asked->step, &out);
    else if (asked->format == REEL_AS_RANKS)
        explain_ranks(asked->step, &out);
    else
        error_set(out.memory->error, REEL_INVALID, "reel_explain: there is no format %d",
                  asked->format);
    asked->result = text_string(&out);
}

const char *reel_explain(reel_step *step, reel_format format)
{
    ENTER_OR_RETURN(step_context(step), NULL);
    if (!step_ok(step))
        return NULL;
    arena_release(&step->explanation);
    request asked = {.step = step, .format = format};
    return error_guard(step->memory.error, answer, &asked) ? asked.result : NULL;
}
