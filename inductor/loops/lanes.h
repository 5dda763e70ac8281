/* How many neighbouring elements a kernel computes together, and which accesses can then be wide.
 */
#pragma once

#include "inductor/loops/loop.h"

/* Sets the number of lanes and every value's pattern. Returns the bytes that still move singly. */
double choose_lanes(loop *body, const target *on);
void set_lanes(loop *body, int lanes);

/* Whether the last lanes of a row may lie past its end. */
bool has_ragged_end(const loop *body);

bool is_aligned_run(const loop *body, const loop_index *at); /* over the lanes */

/* Whether one aligned access serves all lanes. */
bool is_wide_access(const loop *body, int parameter, const loop_index *at, const loop_value *mask);

/* How many neighbouring rows one aligned access of the load could serve; a divisor of `rows`. */
int rows_in_one_access(loop *body, const loop_value *load, int rows);

static inline bool is_wide_load(const loop *body, const loop_value *value)
{
    return value->kind == VALUE_LOAD &&
           is_wide_access(body, value->parameter, value->at, value->in[0]);
}
