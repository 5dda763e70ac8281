/* A run's lines, progress and log files. */
#include "apps/nanogpt/train/report.h"

#include "apps/common/files.h"
#include "apps/common/json.h"
#include "apps/lm/train/chart.h"
#include "apps/lm/train/events.h"
#include "core/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define PROGRESS_SECONDS 0.1
#define CHART_SECONDS 2.0

struct report {
    const pool *owner;
    report_options options;
    const char *log_path, *chart_path, *events_path;
    FILE *log, *events;
    chart picture;
    bool on_terminal, progress_shown, has_complained;
    double progress_time, chart_time; /* when each was last drawn */
    int64_t iterations_reported;
    double iter_seconds, eval_seconds; /* recent */
};

static void clear_progress(report *to)
{
    if (to->progress_shown)
        fputs("\r\033[K", stdout);
    to->progress_shown = false;
    to->progress_time = 0;
}

static void complain(report *to, const char *path)
{
    if (!to->has_complained) {
        clear_progress(to);
        notice(to->owner, "cannot write %s: %s; training goes on", path, strerror(errno));
    }
    to->has_complained = true;
}

static void draw_chart(report *to)
{
    error_slot error = {0};
    if (to->chart_path && !chart_write(&to->picture, to->chart_path, &error))
        complain(to, to->chart_path);
    to->chart_time = clock_seconds();
}

static void plot(report *to, const json_t *record)
{
    static const char *const keys[CURVE_KINDS] = {
        [CURVE_BATCH] = "loss", [CURVE_TRAIN] = "train_loss", [CURVE_VAL] = "val_loss"};
    double iter = json_number_value(json_object_get(record, "iter"));
    for (curve_kind kind = 0; kind < CURVE_KINDS; kind++)
        if (json_is_number(json_object_get(record, keys[kind])))
            chart_add(&to->picture, kind, iter,
                      json_number_value(json_object_get(record, keys[kind])));
}

/* Plots the records before the first iteration, and returns where they end. What follows belongs
 * to steps that the checkpoint does not hold. */
static off_t replay_log(report *to)
{
    off_t kept = 0;
    char line[1024];
    for (bool keeps = true; keeps && fgets(line, sizeof line, to->log);) {
        json_t *record = strchr(line, '\n') ? json_loads(line, 0, NULL) : NULL;
        keeps =
            record && json_integer_value(json_object_get(record, "iter")) < to->options.first_iter;
        if (keeps) {
            plot(to, record);
            kept += (off_t)strlen(line);
        }
        json_decref(record);
    }
    return kept;
}

static void close_report(void *resource)
{
    report *to = resource;
    clear_progress(to);
    fflush(stdout);
    draw_chart(to);
    if (to->log)
        fclose(to->log);
    if (to->events)
        fclose(to->events);
}

/* Each start has a file of its own, as TensorBoard cannot follow one that is cut or rewritten. */
static void open_events(pool *memory, report *to)
{
    to->events_path =
        path_join(memory, to->options.folder,
                  pool_format(memory, EVENTS_PREFIX "%lld.nanogpt", (long long)time(NULL)));
    to->events = fopen(to->events_path, "ab");
    if (!to->events || !events_begin(to->events, to->options.first_iter))
        complain(to, to->events_path);
}

static void add_events(report *to, json_t *record)
{
    int64_t iter = json_integer_value(json_object_get(record, "iter"));
    bool written = true;
    const char *key;
    json_t *value;
    json_object_foreach (record, key, value)
        if (json_is_real(value))
            written = written && events_add(to->events, iter, key, (float)json_real_value(value));
    if (!written || fflush(to->events) != 0)
        complain(to, to->events_path);
}

report *report_open(pool *memory, const report_options *options)
{
    report *to = POOL_NEW(memory, report, 1);
    to->owner = memory;
    to->options = *options;
    /* mpirun gives every rank a terminal, wherever its own output goes. */
    to->on_terminal = isatty(STDOUT_FILENO) && !getenv("OMPI_COMM_WORLD_SIZE");
    if (options->folder) {
        to->log_path = path_join(memory, options->folder, LOG_NAME);
        if (options->first_iter == 0)
            rename(to->log_path, path_join(memory, options->folder, EARLIER_LOG_NAME));
        to->chart_path = path_join(memory, options->folder, "loss.svg");
        to->log = fopen(to->log_path, "a+");
        if (!to->log || ftruncate(fileno(to->log), replay_log(to)) != 0 ||
            fseek(to->log, 0, SEEK_END) != 0)
            complain(to, to->log_path);
        open_events(memory, to);
    }
    pool_defer(memory, close_report, to);
    return to;
}

static void add_record(report *to, json_t *record)
{
    plot(to, record);
    if (to->log && (json_dumpf(record, to->log, JSON_REAL_PRECISION(9)) != 0 ||
                    fputc('\n', to->log) < 0 || fflush(to->log) != 0))
        complain(to, to->log_path);
    if (to->events)
        add_events(to, record);
    json_decref(record);
    if (clock_seconds() - to->chart_time > CHART_SECONDS)
        draw_chart(to);
}

/* JSON has no NaN. */
static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

void report_line(report *to, const char *format, ...)
{
    if (!to)
        return;
    clear_progress(to);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

static double utilisation(const report *to, double seconds)
{
    return fmin(100, 100 * to->options.ideal_seconds / seconds);
}

static const char *time_left(pool *memory, const report *to, int64_t iter)
{
    double each = to->iter_seconds + to->eval_seconds / (double)to->options.eval_interval;
    int64_t seconds = (int64_t)fmin(1e12, each * (double)(to->options.last_iter - iter));
    if (seconds >= 86400)
        return pool_format(memory, "%" PRId64 "d %02dh", seconds / 86400,
                           (int)(seconds / 3600 % 24));
    if (seconds >= 3600)
        return pool_format(memory, "%dh %02dm", (int)(seconds / 3600), (int)(seconds / 60 % 60));
    return pool_format(memory, "%dm %02ds", (int)(seconds / 60), (int)(seconds % 60));
}

static void draw_progress(report *to, int64_t iter, double loss)
{
    if (clock_seconds() - to->progress_time < PROGRESS_SECONDS)
        return;
    pool memory = pool_beside(to->owner);
    const char *mfu = to->options.ideal_seconds > 0
                          ? pool_format(&memory, " | mfu %.1f%%", utilisation(to, to->iter_seconds))
                          : "";
    const char *line = pool_format(
        &memory, "iter %" PRId64 "/%" PRId64 " | loss %.4f | %s tok/s%s | %s left", iter,
        to->options.last_iter, loss,
        pool_grouped(&memory, (int64_t)(to->options.tokens_per_iter / to->iter_seconds)), mfu,
        time_left(&memory, to, iter));
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    printf("\r%.*s\033[K", size.ws_col > 1 ? size.ws_col - 1 : 200,
           line); /* a wrapped line cannot be redrawn */
    fflush(stdout);
    pool_free(&memory);
    to->progress_shown = true;
    to->progress_time = clock_seconds();
}

void report_iteration(report *to, int64_t iter, double loss, double learning_rate, double seconds)
{
    if (!to)
        return;
    seconds = fmax(seconds, 1e-9);
    /* The first iteration also captures the graph, so the running mean starts after it. */
    to->iter_seconds =
        to->iterations_reported++ < 2 ? seconds : 0.9 * to->iter_seconds + 0.1 * seconds;
    bool knows_peak = to->options.ideal_seconds > 0;
    if (to->on_terminal)
        draw_progress(to, iter, loss);
    else if (knows_peak)
        printf("iter %" PRId64 ": loss %.4f, time %.2fms, mfu %.2f%%\n", iter, loss, 1e3 * seconds,
               utilisation(to, to->iter_seconds));
    else
        printf("iter %" PRId64 ": loss %.4f, time %.2fms\n", iter, loss, 1e3 * seconds);
    add_record(to,
               json_pack("{sI so so so so so*}", "iter", (json_int_t)iter, "loss", number(loss),
                         "lr", number(learning_rate), "time_ms", number(1e3 * seconds),
                         "tokens_per_second", number(round(to->options.tokens_per_iter / seconds)),
                         "mfu", knows_peak ? number(utilisation(to, seconds)) : NULL));
}

void report_evaluation(report *to, int64_t iter, double train_loss, double val_loss, double seconds)
{
    if (!to)
        return;
    to->eval_seconds = seconds;
    report_line(to, "step %" PRId64 ": train loss %.4f, val loss %.4f", iter, train_loss, val_loss);
    add_record(to, json_pack("{sI so so}", "iter", (json_int_t)iter, "train_loss",
                             number(train_loss), "val_loss", number(val_loss)));
}
