/* Layers whose values test_matmul.c checks at small sizes, and whose plans test_plans.c reads at
 * large ones. */
#pragma once

#include "tests/inductor/agreement.h"

reel_tensor *matrix_stored(recording *on, int64_t rows, int64_t columns, bool by_columns);

void record_layers_over(recording *on, int64_t rows, int64_t width);
void record_adapted(recording *on, int64_t rows, int64_t width);
void record_siblings_over(recording *on, int64_t rows, int64_t width);
void record_gram_over(recording *on, int64_t side, int64_t depth);
void record_thin_pairs_over(recording *on, int64_t most_rows, int64_t width);
void record_deep_siblings_over(recording *on, int64_t depth, int64_t width);
void record_wide_over(recording *on, int64_t rows, int64_t depth);
void record_gated_over(recording *on, int64_t rows, int64_t width);
