/* Finds what repeats in pointwise work: operands from row to row, as a norm's scales do, or work
 * from column to column. */
#pragma once

#include "inductor/loops/loop.h"

/* Given a loop over one long row, sets the domain in which those operands depend on the column and
 * the segment alone. False if there is none. */
bool find_channels(const loop *flat, domain *space);

/* How many loads a thread could keep while it goes from row to row. */
int count_column_loads(const loop *body);

/* Whether a thread that took only its lanes of a row would be held up by what it works out for that
 * row, such as the places and weights of an interpolation's taps. */
bool has_laborious_rows(const loop *body, const target *on);

/* Whether a GPU has enough to do even if each thread takes several rows. */
static inline bool fills_device(const loop *body, const target *on)
{
    return size_most(size_mul(body->rows, body->columns)) >= (int64_t)on->processors * 8192;
}
