/* The rows of a grouped product that belong to one rank's groups. Only the device knows how many
 * they are, so the rank keeps them at the front of a tensor with room for all rows. */
#pragma once

#include "core/build.h"

typedef struct {
    node *start; /* [1]: the first of them among all rows */
    node *ends;  /* of the rank's groups, counted from there */
} own_rows;

/* For `count` groups from `first` on. */
own_rows own_rows_of(node *all_ends, int64_t first, int64_t count);

/* Moves them to the front. */
node *own_rows_take(own_rows own, node *whole);

/* Moves them back, with zeros for all other rows. */
node *own_rows_place(own_rows own, node *taken);

/* The ends, if the last group also took the rest of so many rows. */
node *own_rows_filling(own_rows own, size rows);
