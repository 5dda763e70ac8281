/* What a run shows: nanoGPT's lines in a pipe or one progress line on a terminal, and log.jsonl,
 * loss.svg and TensorBoard's events in its folder. A NULL report, which the ranks after the first
 * have, shows nothing. A file that cannot be written is mentioned once and never stops the run. */
#pragma once

#include "apps/common/pool.h"

/* A new run sets the log that it finds aside, under the second name. */
#define LOG_NAME "log.jsonl"
#define EARLIER_LOG_NAME "log.earlier.jsonl"

typedef struct {
    const char *folder;            /* NULL for no files */
    int64_t first_iter, last_iter; /* an earlier log is kept up to the first */
    int64_t eval_interval;
    double tokens_per_iter;
    double ideal_seconds; /* of an iteration at the devices' peak; 0 if that is unknown */
} report_options;

typedef struct report report;
/* Freeing the pool ends the progress line and brings the files up to date. */
report *report_open(pool *memory, const report_options *options);

void report_line(report *to, const char *format, ...) PRINTF_LIKE(2, 3);
void report_iteration(report *to, int64_t iter, double loss, double learning_rate, double seconds);
void report_evaluation(report *to, int64_t iter, double train_loss, double val_loss,
                       double seconds);
