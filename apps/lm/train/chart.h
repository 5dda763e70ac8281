/* The loss curves as an SVG picture, in a fixed amount of memory however long the run. */
#pragma once

#include "core/error.h"

enum { CURVE_POINTS = 1024 };

typedef struct {
    double iter_sum, loss_sum, count;
} curve_point;

/* Each point is the mean of up to 2^halvings neighbouring values. */
typedef struct {
    curve_point points[CURVE_POINTS];
    size_t count;
    int halvings;
} curve;

typedef enum { CURVE_BATCH, CURVE_TRAIN, CURVE_VAL, CURVE_KINDS } curve_kind;
typedef struct {
    curve curves[CURVE_KINDS];
} chart;

void chart_add(chart *picture, curve_kind kind, double iter, double loss);
bool chart_write(const chart *picture, const char *path, error_slot *error);
