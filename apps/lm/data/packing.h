/* Examples packed into rows of one length. Every epoch visits each row once, in an order of its
 * own. */
#pragma once

#include "apps/common/pool.h"
#include "apps/lm/data/draws.h"

enum { NO_TARGET = -1 };

/* As in `transformers`, a label is what should be predicted at its own place from the ids before
 * it, or NO_TARGET. So an example takes `count` - 1 places of a row. */
typedef struct {
    const int32_t *ids, *labels;
    int64_t count;
} example;

int64_t example_targets(const example *counted);

/* Each is [rows, length]. */
typedef struct {
    int32_t *inputs;
    int32_t *targets;   /* NO_TARGET where there is no loss */
    int32_t *positions; /* from 0 in each example */
    int32_t *examples;  /* from 0 in each row, and rising; the padding is one more */
} packed_batch;

typedef struct {
    const example **examples;
    int64_t count, targets;
} packed_row;

typedef struct {
    packed_row *rows;
    int64_t row_count, length;
} packing;

/* There must be an example, and each must have from 2 to `length` + 1 tokens. */
packing *packing_new(pool *memory, const example *examples, int64_t count, int64_t length);

/* Lays a row out as row `place` of a batch. */
void packing_fill(const packed_row *row, int64_t length, const packed_batch *batch, int64_t place);
/* Batch `key.index` of an endless sequence of epochs. Returns the number of its targets, and with a
 * NULL `batch` does nothing else. */
int64_t packing_batch(const packing *packed, batch_key key, int64_t rows,
                      const packed_batch *batch);
