/* State that is split from a variable of a whole optimizer, as each parameter's count of updates is
 * from "optimizer.count". A file or a program may know only the whole one, and then sets both. */
#pragma once

#include "runtime/context/context.h"

/* One call of reel_load. It lives as long as the context's variables. */
typedef struct load_record {
    bool splits_state; /* the file has counts of single parameters */
} load_record;

void split_note_load(variable *loaded, const load_record *load, const void *values);

/* The value that `part` takes because a file set the whole and lacked the part; else NULL. */
const void *split_inheritance(const variable *part);

/* After a load, gives the parts that are declared already what they inherit from `whole`. */
bool split_hand_down(reel_context *ctx, const variable *whole);

/* Before `whole` is overwritten: the parts that have kept pace with it follow, and zero resets all.
 */
bool split_follow_write(reel_context *ctx, variable *whole, const void *data);
