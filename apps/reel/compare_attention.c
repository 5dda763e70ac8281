/* `reel bench attention`: one layer written in several ways, as a table and as a bar chart. */
#include "apps/reel/compare_attention.h"

#include "apps/common/options.h"
#include "apps/reel/workloads/layer.h"

#include <errno.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

enum { FORWARD, BOTH, PEAK, MEASURE_COUNT };

static const struct {
    const char *title, *key, *colour;
    int decimals;
} measures[MEASURE_COUNT] = {
    {"forward, ms", "forward_ms", "#4878a8", 3},
    {"forward + backward, ms", "step_ms", "#d9822b", 3},
    {"peak memory, MiB", "peak_mib", "#5a9a5a", 0},
};

static const layer_settings measured = {.batch = 8, .length = 1024, .width = 768, .heads = 12};

typedef struct {
    reel_device_info device;
    const char *precision;
    bool ran[WAY_COUNT];
    double values[WAY_COUNT][MEASURE_COUNT];
} comparison;

static bool time_layer(reel_context *ctx, request *asked, const layer_settings *layer,
                       double *values)
{
    recording recorded;
    reel_step *step =
        compile_for(ctx, asked, &(workload){.record = record_layer, .settings = layer}, &recorded);
    reel_timing timing;
    reel_step_info info;
    if (!step || !feed_random(&recorded, step) ||
        reel_time(step, asked->steps, &timing) != REEL_OK ||
        reel_describe_step(step, &info) != REEL_OK)
        return false;
    values[layer->backward ? BOTH : FORWARD] = timing.median_ms;
    values[PEAK] = (double)info.peak_bytes / (1 << 20);
    reel_step_free(step);
    return true;
}

/* cuDNN is the one way that a machine may lack. */
static bool measure_way(reel_context *ctx, request *asked, layer_way way, comparison *out)
{
    if (way == WAY_CUDNN && !out->device.cuda)
        return true;
    layer_settings forward = measured, both = measured;
    forward.way = both.way = way;
    both.backward = true;
    out->ran[way] = time_layer(ctx, asked, &forward, out->values[way]) &&
                    time_layer(ctx, asked, &both, out->values[way]);
    if (out->ran[way])
        return true;
    complain("%s: %s", layer_way_names[way], reel_error(ctx) ? reel_error(ctx) : "out of memory");
    reel_clear_error(ctx);
    return way == WAY_CUDNN;
}

static void print_heading(const comparison *table, FILE *to)
{
    fprintf(to, "Causal attention layer, %d x %d x %d, %d heads, %s, on ", (int)measured.batch,
            (int)measured.length, (int)measured.width, measured.heads, table->precision);
}

static void print_table(const comparison *table)
{
    print_heading(table, stdout);
    printf("%s\n\n%-28s", table->device.name, "");
    for (int i = 0; i < MEASURE_COUNT; i++)
        printf("   %s", measures[i].title);
    for (int way = 0; way < WAY_COUNT; way++) {
        printf("\n%-28s", layer_way_names[way]);
        for (int i = 0; i < MEASURE_COUNT; i++) {
            int width = (int)strlen(measures[i].title);
            if (table->ran[way])
                printf("   %*.*f", width, measures[i].decimals, table->values[way][i]);
            else
                printf("   %*s", width, "-");
        }
    }
    printf("\n");
}

static bool print_json(const comparison *table, layer_way way)
{
    json_t *line = json_pack(
        "{ss ss ss ss}", "workload", ATTENTION_COMPARISON, "way", layer_way_names[way], "device",
        table->device.cuda ? table->device.name : "cpu", "precision", table->precision);
    bool whole = line != NULL;
    for (int i = 0; whole && i < MEASURE_COUNT; i++)
        whole = json_object_set_new(line, measures[i].key, json_real(table->values[way][i])) == 0;
    whole = whole && json_dumpf(line, stdout, JSON_REAL_PRECISION(6)) == 0 && putchar('\n') != EOF;
    json_decref(line);
    return whole || complain("cannot write the output");
}

/* In pixels. The panels stand side by side, to the right of the ways' names. */
enum { MARGIN = 16, NAMES = 210, PANEL = 240, LONGEST_BAR = 170, TOP = 72, ROW = 30, BAR = 20 };

static void draw_panel(const comparison *table, int measure, FILE *to)
{
    int left = MARGIN + NAMES + measure * PANEL;
    double most = 0;
    for (int way = 0; way < WAY_COUNT; way++)
        most = table->ran[way] ? fmax(most, table->values[way][measure]) : most;
    fprintf(to, "<text x=\"%d\" y=\"%d\" font-weight=\"bold\">%s</text>\n", left, TOP - 12,
            measures[measure].title);
    for (int way = 0; way < WAY_COUNT; way++) {
        int top = TOP + way * ROW;
        if (!table->ran[way]) {
            fprintf(to, "<text x=\"%d\" y=\"%d\">not run</text>\n", left, top + 15);
            continue;
        }
        double value = table->values[way][measure];
        double length = most > 0 ? LONGEST_BAR * value / most : 0;
        fprintf(to, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", left,
                top, length, BAR, measures[measure].colour);
        fprintf(to, "<text x=\"%.1f\" y=\"%d\">%.*f</text>\n", left + length + 6, top + 15,
                measures[measure].decimals, value);
    }
}

static void draw_chart(const comparison *table, FILE *to)
{
    fprintf(to,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "font-family=\"sans-serif\" font-size=\"13\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n"
            "<text x=\"%d\" y=\"28\" font-size=\"15\">",
            MARGIN + NAMES + MEASURE_COUNT * PANEL, TOP + WAY_COUNT * ROW + MARGIN, MARGIN);
    print_heading(table, to);
    for (const char *c = table->device.name; *c; c++)
        fprintf(to, strchr("<>&", *c) ? "&#%d;" : "%c", *c);
    fprintf(to, "</text>\n");
    for (int way = 0; way < WAY_COUNT; way++)
        fprintf(to, "<text x=\"%d\" y=\"%d\">%s</text>\n", MARGIN, TOP + way * ROW + 15,
                layer_way_names[way]);
    for (int i = 0; i < MEASURE_COUNT; i++)
        draw_panel(table, i, to);
    fprintf(to, "</svg>\n");
}

static bool write_chart(const comparison *table, const char *path)
{
    FILE *file = fopen(path, "w");
    if (file) {
        draw_chart(table, file);
        bool failed = ferror(file);
        if (fclose(file) == 0 && !failed)
            return true;
    }
    return complain("cannot write %s: %s", path, strerror(errno));
}

static bool report(const comparison *table, const request *asked)
{
    if (!asked->json)
        print_table(table);
    for (int way = 0; asked->json && way < WAY_COUNT; way++)
        if (table->ran[way] && !print_json(table, (layer_way)way))
            return false;
    return !asked->svg || write_chart(table, asked->svg);
}

bool compare_attention(request *asked)
{
    reel_context *ctx = open_for(asked);
    comparison found = {0};
    reel_describe_device(ctx, &found.device);
    bool done = !reel_error(ctx) || complain("%s", reel_error(ctx));
    for (int way = 0; done && way < WAY_COUNT; way++)
        done = measure_way(ctx, asked, (layer_way)way, &found);
    found.precision = precision_name(asked->compile.precision);
    done = done && (reel_rank(ctx) != 0 || report(&found, asked));
    reel_close(ctx);
    return done;
}
