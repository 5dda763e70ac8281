/* What the providers of indexing/ share. Their templates see a tensor as a few groups of axes, with
 * one bit for each axis. */
#pragma once

#include "inductor/launch/writer.h"

unsigned axes_except(const shape *extents, int axis);
size axes_product(const shape *extents, unsigned axes);

/* Defines NAME(i): the offset in `layout` of the i-th position along `axes`. */
void define_offset(writer *self, const char *name, const view *layout, unsigned axes);

/* Appends launches that write the stable ascending order of `values` along `axis` to the i64
 * `order`. A `limit` other than 0 promises integers from 0 to limit - 1, which may sort faster. */
void argsort_append(site *at, const view *values, int axis, int64_t limit, const view *order);
