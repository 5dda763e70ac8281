/* One causal multi-head attention layer, written in the ways that people write it. */
#pragma once

#include "apps/reel/workloads/workloads.h"

typedef enum { WAY_LOOP, WAY_PACKED, WAY_CUDNN, WAY_GENERATED, WAY_COUNT } layer_way;
extern const char *const layer_way_names[WAY_COUNT];

typedef struct {
    int64_t batch, length, width;
    int heads; /* at most MOST_HEADS */
    layer_way way;
    bool backward;
} layer_settings;

enum { MOST_HEADS = 32 };

/* A workload's `record`. Every way has the same parameters and computes the same function. */
void record_layer(recording *into, const void *settings);
