/* Index maps for templates that see a tensor as a few groups of axes, with one bit for each axis.
 */
#pragma once

#include "inductor/launch/writer.h"

unsigned axes_except(const shape *extents, int axis);
size axes_product(const shape *extents, unsigned axes);

/* Defines NAME(i): the offset in `layout` of the i-th position along `axes`. */
void define_offset(writer *self, const char *name, const view *layout, unsigned axes);
