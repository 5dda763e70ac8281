/* A step's explanation as JSON, and the page that is drawn from it. */
#include "core/embedded.h"
#include "runtime/inspect/explain.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* jansson's values are not in an arena, so while any exists nothing may end the guarded work. The
 * texts are made first, and the builders below give NULL if memory runs out. */
typedef struct {
    const reel_step *step;
    const compiled_variant *shown;
    const char *cut;     /* what is saved and recomputed */
    const char **graphs; /* after each stage; NULL to leave them out */
} subject;

static const char *const phase_names[PHASE_COUNT] = {"forward", "backward", "update"};

/* A scope may hold any bytes, and JSON only UTF-8. */
static json_t *any_string(const char *string)
{
    json_t *made = json_string(string ? string : "");
    char *plain = made || !string ? NULL : strdup(string);
    if (!plain)
        return made;
    for (char *each = plain; *each; each++)
        *each = (char)((unsigned char)*each < 0x80 ? *each : '?');
    made = json_string(plain);
    free(plain);
    return made;
}

/* Takes both, and gives the array back unless that fails. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static double mebibytes(size_t bytes)
{
    return (double)bytes / (1 << 20);
}

static json_t *describe_passes(const subject *topic)
{
    json_t *passes = json_array();
    for (int i = 0; i < topic->step->compiled.stages.count; i++) {
        const stage *each = &topic->step->compiled.stages.items[i];
        passes = append(passes, json_pack(topic->graphs ? "{s:s, s:i, s:o}" : "{s:s, s:i}", "name",
                                          each->pass, "nodes", each->after.node_count, "graph",
                                          topic->graphs ? any_string(topic->graphs[i]) : NULL));
    }
    return passes;
}

static json_t *describe_launches(launch *const *all, int count);

static json_t *describe_launch(const launch *each)
{
    const launch_loop *loop = each->loop;
    return json_pack(
        "{s:s, s:s, s:o, s:I, s:I, s:I, s:I, s:o, s:o}", "name", launch_name(each), "phase",
        phase_names[each->phase], "origin", any_string(each->origin), "bytes",
        (json_int_t)each->bytes, "uncoalesced_bytes", (json_int_t)each->scattered_bytes, "flops",
        (json_int_t)each->flops, "blocks", (json_int_t)size_most(each->blocks), "source",
        each->kernel ? json_integer(each->kernel->id) : json_null(), "loop",
        loop ? json_pack("{s:I, s:o}", "steps", (json_int_t)size_most(loop->steps), "launches",
                         describe_launches(loop->launches.items, loop->launches.count))
             : json_null());
}

static json_t *describe_launches(launch *const *all, int count)
{
    json_t *launches = json_array();
    for (int i = 0; i < count; i++)
        launches = append(launches, describe_launch(all[i]));
    return launches;
}

static json_t *describe_temporaries(const program *code)
{
    json_t *temporaries = json_array();
    for (int i = 0; code && i < code->buffers.count; i++) {
        const buffer *each = code->buffers.items[i];
        if (each->kind == BUFFER_TEMPORARY)
            temporaries = append(temporaries,
                                 json_pack("{s:o, s:I, s:I, s:i, s:i}", "name",
                                           any_string(each->name), "bytes", (json_int_t)each->bytes,
                                           "offset", (json_int_t)each->offset, "first_launch",
                                           each->first_launch, "last_launch", each->last_launch));
    }
    return temporaries;
}

static json_t *describe_sources(const program *code)
{
    json_t *sources = json_array();
    for (int i = 0; code && i < code->kernels.count; i++) {
        const kernel *each = code->kernels.items[i];
        sources =
            append(sources, json_pack("{s:s, s:i, s:I, s:o}", "name", each->name, "threads",
                                      each->threads, "shared_bytes", (json_int_t)each->shared_bytes,
                                      "code", any_string(each->source)));
    }
    return sources;
}

static json_t *describe(const subject *topic)
{
    reel_step_info info = step_facts(topic->step);
    const program *code = topic->shown->program;
    const reel_dtype precision = topic->step->compiled.options.precision;
    launch *const *outer = code ? code->launches.items : NULL;
    const int count = code ? code->launches.count : 0;
    char target_name[16] = "cpu";
    if (topic->step->compiled.target.cuda)
        snprintf(target_name, sizeof target_name, "sm_%d", topic->step->compiled.target.sm);
    return json_pack("{s:s, s:s, s:i, s:f, s:f, s:f, s:f, s:f, s:f, s:o, s:o, s:o, s:o, s:o}", //
                     "target", target_name,                                                    //
                     "precision", precision == REEL_FP8 ? "fp8" : dtype_name(precision),       //
                     "kernels", info.kernels,                                                  //
                     "peak_mib", mebibytes(info.peak_bytes),                                   //
                     "temporaries_mib", mebibytes(info.temporary_bytes),                       //
                     "variables_mib", mebibytes(info.variable_bytes),                          //
                     "host_mib", mebibytes(info.host_bytes),                                   //
                     "flops", info.flops,                                                      //
                     "bytes", info.bytes,                                                      //
                     "passes", describe_passes(topic),                                         //
                     "partition", any_string(topic->cut),                                      //
                     "launches", describe_launches(outer, count),                              //
                     "temporaries", describe_temporaries(code),                                //
                     "sources", describe_sources(code));
}

typedef struct {
    const char *json;
    text *out;
} insertion;

/* `<` occurs only inside strings, and without it no text can end the page's script element. */
static void insert_json(void *data)
{
    const insertion *job = data;
    for (const char *rest = job->json; *rest;) {
        size_t plain = strcspn(rest, "<");
        text_append(job->out, rest, plain);
        rest += plain;
        if (*rest) {
            text_printf(job->out, "\\u003c");
            rest++;
        }
    }
}

/* From malloc. Not json_dumps, which leaves out a key if its buffer fails to grow just there. */
static char *print_json(const json_t *whole)
{
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(9);
    size_t length = json_dumpb(whole, NULL, 0, flags);
    char *json = length ? calloc(length + 1, 1) : NULL;
    if (json && json_dumpb(whole, json, length, flags) == length)
        return json;
    free(json);
    return NULL;
}

static void write_json(const reel_step *step, bool with_graphs, text *out)
{
    subject topic = {.step = step, .shown = step->compiled.variants.items[0]};
    text cut = {.memory = out->memory};
    explain_cut(step, &cut);
    topic.cut = text_string(&cut);
    topic.graphs =
        with_graphs ? NEW_ARRAY(out->memory, const char *, step->compiled.stages.count) : NULL;
    for (int i = 0; with_graphs && i < step->compiled.stages.count; i++) {
        text lines = {.memory = out->memory};
        explain_stage(&step->compiled.stages.items[i], &lines);
        topic.graphs[i] = text_string(&lines);
    }
    json_t *whole = describe(&topic);
    char *json = print_json(whole);
    json_decref(whole);
    if (json)
        error_guard(out->memory->error, insert_json, &(insertion){json, out});
    else
        error_out_of_memory(out->memory->error);
    free(json);
}

void explain_as_json(const reel_step *step, text *out)
{
    write_json(step, false, out);
    text_printf(out, "\n");
}

void explain_as_html(const reel_step *step, text *out)
{
    const embedded_file *page = embedded_files;
    while (strcmp(page->name, "explain.html") != 0)
        page++;
    const char marker[] = "$STEP";
    const char *place = strstr(page->source, marker);
    text_append(out, page->source, (size_t)(place - page->source));
    write_json(step, true, out);
    text_printf(out, "%s", place + strlen(marker));
}
