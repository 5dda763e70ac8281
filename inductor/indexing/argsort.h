/* Sorting, for providers that need an order of their own. */
#pragma once

#include "inductor/launch/provider.h"

/* Appends launches that write the stable ascending order of `values` along `axis` to the i64
 * `order`. `small` promises i64 values that fit an i32, which sort faster. */
void argsort_append(site *at, const view *values, int axis, bool small, const view *order);
