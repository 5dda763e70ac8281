/* A matmul on the CPU. Sizes and strides are arguments, so one build serves every shape.
 *
 * A block makes one tile of the result, a slab of the depth at a time. The slab of the right
 * operand is packed into panels as wide as a patch, and a patch of sums stays in registers while it
 * passes down a panel. Every sum has the same order whatever the tiles, and so the same bits. */
#include "vectors.h"

enum { PANEL = PATCH_VECTORS * LANES };

/* `leading` is the stride of the axis that is not contiguous. */
typedef struct {
    const element_stored *left, *right;
    result_stored *result;
    i64 m, n, k, left_leading, right_leading, result_leading, tile_rows, tile_columns;
    struct {
        i64 size, left, right, result;
    } batches[BATCH_RANK];
} arguments;

/* One slab of one tile. The pointers are at the tile's corner. */
typedef struct {
    const element_stored *left, *right;
    result_stored *result;
    i64 left_leading, right_leading, result_leading;
    int rows, columns, depth, is_first, is_last;
    real *packed_left, *packed_right, *partial_sums;
} slab;

#define LEFT_IN_PLACE (LEFT_BY_ROWS && !ELEMENT_CONVERTS)
enum {
    LEFT_STEP = LEFT_BY_ROWS ? 1 : PATCH_ROWS,
    /* One vector; the next step overwrites the rest. */
    PACKED_ROWS = PATCH_ROWS == 6 ? 8 : PATCH_ROWS,
};

INLINE int at_most(i64 count, i64 most)
{
    return (int)(count < most ? count : most);
}

INLINE void widen(real *restrict to, const element_stored *restrict from, int count)
{
    /* This is inlined, where gcc would make the loop a call of memmove. */
    if (!ELEMENT_CONVERTS && __builtin_constant_p(count)) {
        __builtin_memcpy(to, from, count * sizeof *to);
        return;
    }
#pragma omp simd
    for (int i = 0; i < count; i++)
        to[i] = element_load(from[i]);
}

/* A few steps of the depth at a time, so that both sides move along their cache lines. */
INLINE void pack_columns(const slab *s, int first, const int steps)
{
    const element_stored *from = s->left + first * s->left_leading;
    real *to = s->packed_left + first * PATCH_ROWS;
    int row = 0;
    for (; row + PACKED_ROWS <= s->rows; row += PATCH_ROWS) {
        UNROLLED
        for (int i = 0; i < steps; i++)
            widen(to + row * SLAB + i * PATCH_ROWS, from + i * s->left_leading + row,
                  i < steps - 1 ? PACKED_ROWS : PATCH_ROWS);
    }
    for (; row < s->rows; row++) {
        for (int i = 0; i < steps; i++)
            to[row / PATCH_ROWS * PATCH_ROWS * SLAB + i * PATCH_ROWS + row % PATCH_ROWS] =
                element_load(from[i * s->left_leading + row]);
    }
}

/* The band of rows from `top`. Rows are kept as rows, and columns become [patch][depth][row]. */
static void pack_left(const slab *given, int top)
{
    slab s = *given;
    s.left += top * (LEFT_BY_ROWS ? s.left_leading : 1);
    s.rows = at_most(s.rows - top, BAND_ROWS);
    for (int row = 0; LEFT_BY_ROWS && row < s.rows; row++)
        widen(s.packed_left + row * SLAB, s.left + row * s.left_leading, s.depth);
    if (!LEFT_BY_ROWS && s.rows % PATCH_ROWS)
        __builtin_memset(s.packed_left + s.rows / PATCH_ROWS * PATCH_ROWS * SLAB, 0,
                         s.depth * PATCH_ROWS * sizeof(real));
    int i = LEFT_BY_ROWS ? s.depth : 0;
    for (; i + 8 <= s.depth; i += 8)
        pack_columns(&s, i, 8);
    for (; i < s.depth; i++)
        pack_columns(&s, i, 1);
}

/* The slow way out, for edges and for results of another type. */
static __attribute__((noinline)) void store_patch(const slab *s, const real *sums, int row,
                                                  int column)
{
    int rows = at_most(s->rows - row, PATCH_ROWS), width = at_most(s->columns - column, PANEL);
    for (int i = 0; i < rows; i++, sums += PANEL) {
        result_stored *to = s->result + (row + i) * s->result_leading + column;
#pragma omp simd
        for (int j = 0; j < width; j++)
            to[j] = result_store(ADDS ? sums[j] + result_load(to[j]) : sums[j]);
    }
}

#if PATCH_ROWS == 1

/* With one row, each element of the right operand is used once, and packing would not pay. */
static void multiply_slab(const slab *s)
{
    if (!LEFT_IN_PLACE)
        pack_left(s, 0);
    const real *restrict left = LEFT_IN_PLACE ? (const real *)s->left : s->packed_left;
    real *restrict sums = s->partial_sums;
    for (int column = 0; s->is_first && column < s->columns; column++)
        sums[column] = 0;
    for (int i = 0; RIGHT_BY_ROWS && i < s->depth; i++) {
#pragma omp simd
        for (int column = 0; column < s->columns; column++)
            sums[column] += left[i] * element_load(s->right[i * s->right_leading + column]);
    }
    for (int column = 0; !RIGHT_BY_ROWS && column < s->columns; column++) {
        real sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < s->depth; i++)
            sum += left[i] * element_load(s->right[column * s->right_leading + i]);
        sums[column] += sum;
    }
    for (int column = 0; s->is_last && column < s->columns; column += PANEL)
        store_patch(s, sums + column, 0, column);
}

#else

INLINE void transpose_square(real *to, const element_stored *from, i64 leading)
{
    lanes rows[LANES];
    EACH_BELOW (i, LANES) {
        if (ELEMENT_CONVERTS)
            widen((real *)&rows[i], from + i * leading, LANES);
        else
            rows[i] = *(const lanes *)(from + i * leading);
    }
    store_transposed(to, PANEL, rows);
}

/* One panel as [depth][column]. Lanes past the end are zeros, since stray subnormals are slow. */
static void pack_panel(const slab *s, int first)
{
    int width = at_most(s->columns - first, PANEL), whole = width / LANES * LANES;
    real *to = s->packed_right + first * SLAB;
    for (int i = 0; whole < width && i < s->depth; i++)
        *(lanes *)(to + i * PANEL + whole) = (lanes){0};
#if RIGHT_BY_ROWS
    for (int i = 0; i < s->depth; i++) {
        const element_stored *from = s->right + i * s->right_leading + first;
        if (width == PANEL)
            widen(to + i * PANEL, from, PANEL);
        else
            widen(to + i * PANEL, from, width);
    }
#else
    const element_stored *from = s->right + first * s->right_leading;
    int squared = s->depth / LANES * LANES;
    for (int column = 0; column < whole; column += LANES) {
        for (int i = 0; i < squared; i += LANES)
            transpose_square(to + i * PANEL + column, from + column * s->right_leading + i,
                             s->right_leading);
    }
    for (int column = 0; column < width; column++) {
        for (int i = column < whole ? squared : 0; i < s->depth; i++)
            to[i * PANEL + column] = element_load(from[column * s->right_leading + i]);
    }
#endif
}

/* Whole panels are filled side by side, so that rows are read along their cache lines. */
static void pack_right(const slab *given)
{
    enum { STEPS = 4 };
    const slab s = *given;
    const int whole = RIGHT_BY_ROWS && s.depth >= STEPS ? s.columns / PANEL * PANEL : 0;
    for (int done = 0; done < s.depth; done += STEPS) {
        const int first = at_most(done, s.depth - STEPS);
        for (int column = 0; column < whole; column += PANEL)
            EACH_BELOW (i, STEPS)
                widen(s.packed_right + column * SLAB + (first + i) * PANEL,
                      s.right + (first + i) * s.right_leading + column, PANEL);
    }
    for (int column = whole; column < s.columns; column += PANEL)
        pack_panel(given, column);
}

#define EACH_SUM(i, j)                                                                             \
    EACH_BELOW (i, PATCH_ROWS)                                                                     \
        EACH_BELOW (j, vectors)

INLINE void add_step(lanes (*sums)[PATCH_VECTORS], const real *const *left, i64 at,
                     const lanes *right, const int vectors)
{
#pragma STDC FP_CONTRACT ON
    lanes across[PATCH_VECTORS];
    EACH_BELOW (j, vectors)
        across[j] = right[j];
    EACH_BELOW (i, PATCH_ROWS) {
        const real factor = left[i][at * LEFT_STEP];
        EACH_BELOW (j, vectors)
            sums[i][j] += factor * across[j];
        KEEP_ORDER;
    }
}

INLINE void multiply_patch(const slab *s, int row, int column, const int vectors)
{
    /* Rows past the end repeat the last or are zeros, and are not stored. */
    const real *left[PATCH_ROWS];
    EACH_BELOW (i, PATCH_ROWS) {
        int own = LEFT_BY_ROWS ? at_most(i, s->rows - 1 - row) : i;
        left[i] = LEFT_IN_PLACE
                      ? (const real *)s->left + (row + own) * s->left_leading
                      : s->packed_left + row % BAND_ROWS * SLAB + own * (LEFT_BY_ROWS ? SLAB : 1);
    }
    const lanes *right = (const lanes *)(s->packed_right + column * SLAB);
    lanes *partial = (lanes *)(s->partial_sums + (row * MOST_TILE_COLUMNS + column * PATCH_ROWS));
    result_stored *result = s->result + row * s->result_leading + column;
    lanes sums[PATCH_ROWS][PATCH_VECTORS];
    EACH_SUM (i, j) {
        sums[i][j] = (lanes){0};
        if (s->is_last)
            __builtin_prefetch(result + i * s->result_leading + j * LANES, 1);
    }
    i64 at = 0;
    for (const i64 end = s->depth - 3; at < end; at += 4, right += 4 * PATCH_VECTORS)
        EACH_BELOW (step, 4)
            add_step(sums, left, at + step, right + step * PATCH_VECTORS, vectors);
#pragma GCC unroll 1
    for (; at < s->depth; at++, right += PATCH_VECTORS)
        add_step(sums, left, at, right, vectors);
    if (!s->is_first) {
        EACH_SUM (i, j)
            sums[i][j] += partial[i * PATCH_VECTORS + j];
    }
    if (s->is_last && !RESULT_CONVERTS && row + PATCH_ROWS <= s->rows &&
        column + vectors * LANES <= s->columns) {
        EACH_SUM (i, j) {
            lanes *to = (lanes *)(result + i * s->result_leading) + j;
            if (ADDS)
                sums[i][j] += *to;
            *to = sums[i][j];
        }
        return;
    }
    EACH_SUM (i, j)
        partial[i * PATCH_VECTORS + j] = sums[i][j];
    if (s->is_last)
        store_patch(s, (const real *)partial, row, column);
}

/* Only here may a product and its sum round once. */
#ifndef __clang__
__attribute__((optimize("fp-contract=fast")))
#endif
static __attribute__((noinline)) void
multiply_slab(const slab *given)
{
    const slab s = *given;
    pack_right(given);
    for (int row = 0; row < s.rows; row += PATCH_ROWS) {
        if (!LEFT_IN_PLACE && row % BAND_ROWS == 0)
            pack_left(given, row);
        for (int column = 0; column < s.columns; column += PANEL) {
            int vectors = (s.columns - column + LANES - 1) / LANES;
            if (vectors >= PATCH_VECTORS)
                multiply_patch(&s, row, column, PATCH_VECTORS);
            else if (PATCH_VECTORS > 3 && vectors == 3)
                multiply_patch(&s, row, column, 3);
            else if (PATCH_VECTORS > 2 && vectors == 2)
                multiply_patch(&s, row, column, 2);
            else
                multiply_patch(&s, row, column, 1);
        }
    }
}

#endif

static slab first_slab(const arguments *a, i64 block)
{
    i64 across = (a->n + a->tile_columns - 1) / a->tile_columns;
    i64 down = (a->m + a->tile_rows - 1) / a->tile_rows;
    i64 row = block / across % down * a->tile_rows, column = block % across * a->tile_columns;
    slab s = {.left = a->left + row * (LEFT_BY_ROWS ? a->left_leading : 1),
              .right = a->right + column * (RIGHT_BY_ROWS ? 1 : a->right_leading),
              .result = a->result + row * a->result_leading + column,
              .left_leading = a->left_leading,
              .right_leading = a->right_leading,
              .result_leading = a->result_leading,
              .rows = at_most(a->m - row, a->tile_rows),
              .columns = at_most(a->n - column, a->tile_columns),
              .is_first = 1};
    i64 batch = block / across / down;
    for (int axis = BATCH_RANK - 1; axis >= 0; batch /= a->batches[axis--].size) {
        i64 at = batch % a->batches[axis].size;
        s.left += at * a->batches[axis].left;
        s.right += at * a->batches[axis].right;
        s.result += at * a->batches[axis].result;
    }
    return s;
}

void KERNEL(const void *given, i64 block, void *scratch)
{
    const arguments *a = given;
    slab s = first_slab(a, block);
    s.packed_left = scratch;
    s.partial_sums = s.packed_left + SLAB * BAND_ROWS;
    /* A single row has none. */
    s.packed_right = s.partial_sums + MOST_TILE_ROWS * MOST_TILE_COLUMNS;
    for (i64 rest = a->k;; rest -= SLAB, s.is_first = 0) {
        s.depth = at_most(rest, SLAB);
        s.is_last = rest <= SLAB;
        multiply_slab(&s);
        if (s.is_last)
            return;
        s.left += SLAB * (LEFT_BY_ROWS ? 1 : a->left_leading);
        s.right += SLAB * (RIGHT_BY_ROWS ? a->right_leading : 1);
    }
}
