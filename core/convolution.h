/* What the three convolution ops share. Each is one sum over products of an image, a weight and an
 * output, and they differ in which of the three they compute. */
#pragma once

#include "core/graph.h"

/* The axes before the spatial ones, in an op that has not had its channels moved. */
enum { BATCH_AXIS, CHANNEL_AXIS, FIRST_SPATIAL_AXIS };

/* The op's two inputs and the op itself, by what they are in the plain convolution. */
typedef struct {
    const node *image, *weight, *output;
} convolution_roles;
convolution_roles convolution_roles_of(const node *op);

/* Their shapes, with the channels before the spatial axes wherever the op has them. */
typedef struct {
    shape image, weight, output;
} convolution_shapes;
convolution_shapes convolution_shapes_of(const node *op);

/* Whether each has from 1 to `most` elements, at the bounds of the dims. */
bool convolution_elements_within(const convolution_shapes *shapes, int64_t most);

double convolution_flops(const node *op); /* at the bounds of the dims */
