/* How a CUDA kernel's threads and blocks cover its rows and columns. */
#pragma once

#include "inductor/emit/printer.h"
#include "inductor/loops/lanes.h"

enum { TRANSPOSED_TILE = 128 }; /* the side of a tile in transpose.cuh */

typedef struct {
    int threads;      /* of a block */
    int resident;     /* blocks for which a multiprocessor must have registers, or 0 */
    int across, down; /* those along the columns and along the rows */
    int chunks;       /* of lanes that a thread holds at once */
    /* A thread's chunks lie below each other, so that what depends on the column alone is loaded
     * once. Only then can `across` be other than a power of two, and some threads have no work. */
    bool holds_columns;
    bool reduces;
    /* A row is too long for registers, so every pass walks it again. Without reductions nothing
     * streams: long rows are cut into tiles, one for each block. */
    bool streams;
    size tiles, row_blocks; /* of a segment */
} geometry;

/* May lower the loop's lanes, to have more threads. */
geometry choose_geometry(loop *body, const target *on, thread_load load);

static inline int tile_columns(const geometry *layout, const loop *body)
{
    return layout->across * (layout->holds_columns ? 1 : layout->chunks) *
           (body->lanes_on_rows ? 1 : body->lanes);
}

static inline int tile_rows(const geometry *layout, const loop *body)
{
    return layout->down * (layout->holds_columns ? layout->chunks : 1) *
           (body->lanes_on_rows ? body->lanes : 1);
}
