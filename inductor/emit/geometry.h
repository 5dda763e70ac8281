/* How a CUDA kernel's threads and blocks cover its rows and columns. */
#pragma once

#include "inductor/emit/printer.h"
#include "inductor/loops/lanes.h"

enum { TRANSPOSED_TILE = 128 }; /* the side of a tile in transpose.cuh */

typedef struct {
    int across, down; /* a block's threads along the columns and along the rows; powers of two */
    int chunks;       /* of lanes that a thread holds at once */
    bool reduces;
    /* A row is too long for registers, so every pass walks it again. Without reductions nothing
     * streams: long rows are cut into tiles, one for each block. */
    bool streams;
    size tiles, row_blocks;
} geometry;

/* May lower the loop's lanes, to have more threads. */
geometry choose_geometry(loop *body, const target *on, thread_load load);

static inline int tile_columns(const geometry *layout, const loop *body)
{
    return layout->across * layout->chunks * (body->lanes_on_rows ? 1 : body->lanes);
}
