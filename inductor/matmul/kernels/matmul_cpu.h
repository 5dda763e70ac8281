/* A matmul on the CPU. Sizes and strides are arguments, so one build serves every shape.
 *
 * A block makes one tile of the result, a slab of the depth at a time. The slab of the right
 * operand is packed into panels as wide as a microtile, and a microtile of sums stays in registers
 * while it passes down a panel. The left operand comes in bands of rows, and what the next band
 * needs is fetched meanwhile. A NARROW result uses that operand too few times to repay either step.
 * Every sum has the same order whatever the tiles, and so the same bits.
 *
 * Parameters:
 *     element, result, real               the types of the operands, of the result and of the
 *                                         sums
 *     ELEMENT_CONVERTS, RESULT_CONVERTS   they are not `real`
 *     REAL_BYTES, VECTOR_BYTES, LOOKAHEAD_BYTES
 *                                         for vectors.h and lookahead.h
 *     a->left, a->right, a->result        of a->m by a->k, a->k by a->n, and a->m by a->n
 *     LEFT_BY_ROWS, RIGHT_BY_ROWS         their rows are contiguous, as the result's always are
 *     a->left_leading, ...                the stride of the axis that is not contiguous
 *     BATCH_RANK, a->batches              each leading axis's size and strides
 *     ADDS                                the product is added to what the result holds
 *     RAGGED_ROWS, RAGGED_DEPTH           a->groups groups, up to a->ends, divide m or k; each has
 *                                         a batch of the right operand, or of the result
 *     LEFT_GATHERED, RIGHT_GATHERED       a->picks says where its line for each of those lies
 *     a->tile_rows, a->tile_columns       at most MOST_TILE_ROWS and MOST_TILE_COLUMNS
 *     SHALLOW_DEPTH                       a->k if that is too little for microtiles, or else 0
 *     SLAB, BAND_ROWS, MICRO_ROWS, NARROW
 *                                         as above; a single row has 1 for both kinds of rows */
#include "lookahead.h"
#include "row_groups.h"
#include "vectors.h"

enum { MICRO_VECTORS = 2, PANEL = MICRO_VECTORS * LANES };

/* One slab of one tile. The pointers are at the tile's corner. */
typedef struct {
    const element_stored *left, *right;
    const i64 *picks; /* from the corner on; a gathered operand then stays at its first line */
    result_stored *result;
    i64 left_leading, right_leading, result_leading;
    int rows, columns, depth, is_first, is_last;
    real *packed_left, *packed_right, *partial_sums;
    lookahead *ahead;
} slab;

enum {
    LEFT_STEP = LEFT_BY_ROWS ? 1 : MICRO_ROWS,
    LEFT_IN_PLACE = NARROW && LEFT_BY_ROWS && !ELEMENT_CONVERTS,
    /* One vector; the next step overwrites the rest. */
    PACKED_ROWS = MICRO_ROWS == 6 ? 8 : MICRO_ROWS,
    STEPS_A_LINE = 8, /* of the depth, between two fetches */
};

INLINE int at_most(i64 count, i64 most)
{
    return (int)(count < most ? count : most);
}

/* A line is a row or a column, whichever is contiguous. */
INLINE const element_stored *left_line(const slab *s, i64 line)
{
    return s->left + (LEFT_GATHERED ? s->picks[line] : line) * s->left_leading;
}

INLINE const element_stored *right_line(const slab *s, i64 line)
{
    return s->right + (RIGHT_GATHERED ? s->picks[line] : line) * s->right_leading;
}

INLINE void widen(real *restrict to, const element_stored *restrict from, int count)
{
    /* gcc would make the loop a call of memmove, and copy 16 bytes at a time in a memcpy. */
    if (!ELEMENT_CONVERTS && __builtin_constant_p(count) && count % LANES == 0) {
        EACH_BELOW (i, count / LANES)
            ((lanes *)to)[i] = ((const lanes *)from)[i];
        return;
    }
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
    real *to = s->packed_left + first * MICRO_ROWS;
    int row = 0;
    for (; row + PACKED_ROWS <= s->rows; row += MICRO_ROWS) {
        UNROLLED
        for (int i = 0; i < steps; i++)
            widen(to + row * SLAB + i * MICRO_ROWS, left_line(s, first + i) + row,
                  i < steps - 1 ? PACKED_ROWS : MICRO_ROWS);
    }
    for (; row < s->rows; row++) {
        for (int i = 0; i < steps; i++)
            to[row / MICRO_ROWS * MICRO_ROWS * SLAB + i * MICRO_ROWS + row % MICRO_ROWS] =
                element_load(left_line(s, first + i)[row]);
    }
}

/* The band of rows from `top`, out of columns, as [microtile][depth][row]. Spare rows are zeros. */
static void pack_band(const slab *given, int top)
{
    slab s = *given;
    s.left += top;
    s.rows = at_most(s.rows - top, BAND_ROWS);
    if (s.rows % MICRO_ROWS)
        __builtin_memset(s.packed_left + s.rows / MICRO_ROWS * MICRO_ROWS * SLAB, 0,
                         s.depth * MICRO_ROWS * sizeof(real));
    int i = 0;
    for (; i + 8 <= s.depth; i += 8)
        pack_columns(&s, i, 8);
    for (; i < s.depth; i++)
        pack_columns(&s, i, 1);
}

/* One microtile's rows, at a pitch that the loop knows and the L1 can hold. Spare rows repeat. */
INLINE void pack_rows(const slab *s, int top)
{
    for (int i = 0; i < MICRO_ROWS; i++) {
        const element_stored *from = left_line(s, at_most(top + i, s->rows - 1));
        if (MICRO_ROWS > 1 && s->depth == SLAB)
            widen(s->packed_left + i * SLAB, from, SLAB);
        else
            widen(s->packed_left + i * SLAB, from, s->depth);
    }
}

typedef struct {
    const real *row[MICRO_ROWS];
} microtile_rows;

/* The left operand of the microtiles whose first row is `top`. Call it for each in turn. */
INLINE microtile_rows pack_left(const slab *s, int top)
{
    if (LEFT_BY_ROWS && !LEFT_IN_PLACE)
        pack_rows(s, top);
    else if (!LEFT_BY_ROWS && top % BAND_ROWS == 0)
        pack_band(s, top);
    microtile_rows made;
    EACH_BELOW (i, MICRO_ROWS) {
        if (LEFT_IN_PLACE)
            made.row[i] = (const real *)left_line(s, at_most(top + i, s->rows - 1));
        else
            made.row[i] = s->packed_left + (LEFT_BY_ROWS ? i * SLAB : top % BAND_ROWS * SLAB + i);
    }
    return made;
}

/* The slow way out, for edges and for results of another type. */
static __attribute__((noinline)) void store_microtile(const slab *s, const real *sums, int row,
                                                      int column)
{
    int rows = at_most(s->rows - row, MICRO_ROWS), width = at_most(s->columns - column, PANEL);
    for (int i = 0; i < rows; i++, sums += PANEL) {
        result_stored *to = s->result + (row + i) * s->result_leading + column;
#pragma omp simd
        for (int j = 0; j < width; j++)
            to[j] = result_store(ADDS ? sums[j] + result_load(to[j]) : sums[j]);
    }
}

#if MICRO_ROWS == 1

/* A slab has sums of its own, since one chain down the whole depth would drift. */
INLINE void add_scaled_rows(const slab *s, const real *restrict left, real *restrict sums)
{
    real own[MOST_TILE_COLUMNS];
    for (int column = 0; column < s->columns; column++)
        own[column] = 0;
    for (int i = 0; i < s->depth; i++) {
#pragma omp simd
        for (int column = 0; column < s->columns; column++)
            own[column] += left[i] * element_load(right_line(s, i)[column]);
    }
    for (int column = 0; column < s->columns; column++)
        sums[column] += own[column];
}

/* With one row, each element of the right operand is used once, and packing would not pay. */
static void multiply_slab(const slab *given, const slab *next)
{
    const slab copied = *given, *s = &copied;
    (void)next; /* it reads along memory, which the processor foresees */
    const real *restrict left = pack_left(given, 0).row[0];
    real *restrict sums = s->partial_sums;
    for (int column = 0; s->is_first && column < s->columns; column++)
        sums[column] = 0;
    if (RIGHT_BY_ROWS)
        add_scaled_rows(s, left, sums);
    for (int column = 0; !RIGHT_BY_ROWS && column < s->columns; column++) {
        real sum = 0;
#pragma omp simd reduction(+ : sum)
        for (int i = 0; i < s->depth; i++)
            sum += left[i] * element_load(s->right[column * s->right_leading + i]);
        sums[column] += sum;
    }
    for (int column = 0; s->is_last && column < s->columns; column += PANEL)
        store_microtile(given, sums + column, 0, column);
}

#elif SHALLOW_DEPTH

/* Such sums take less time than storing them, so the result is written in order, row by row. */
MULTIPLIES void multiply_slab(const slab *given, const slab *next)
{
#pragma STDC FP_CONTRACT ON
    const slab copied = *given, *s = &copied;
    (void)next;
    real(*restrict right)[MOST_TILE_COLUMNS] = (void *)s->packed_right;
    for (int i = 0; i < SHALLOW_DEPTH; i++)
        for (int column = 0; column < s->columns; column++)
            right[i][column] =
                element_load(RIGHT_BY_ROWS ? right_line(s, i)[column] : right_line(s, column)[i]);
    for (int row = 0; row < s->rows; row++) {
        result_stored *restrict to = s->result + row * s->result_leading;
        real left[SHALLOW_DEPTH];
        EACH_BELOW (i, SHALLOW_DEPTH)
            left[i] = element_load(LEFT_BY_ROWS ? left_line(s, row)[i] : left_line(s, i)[row]);
#pragma omp simd
        for (int column = 0; column < s->columns; column++) {
            real sum = 0;
            EACH_BELOW (i, SHALLOW_DEPTH)
                sum += left[i] * right[i][column];
            to[column] = result_store(ADDS ? sum + result_load(to[column]) : sum);
        }
    }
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
        const element_stored *from = right_line(s, i) + first;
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
                      right_line(&s, first + i) + column, PANEL);
    }
    for (int column = whole; column < s.columns; column += PANEL)
        pack_panel(given, column);
}

#define EACH_SUM(i, j)                                                                             \
    EACH_BELOW (i, MICRO_ROWS)                                                                     \
        EACH_BELOW (j, vectors)

INLINE void add_step(lanes (*sums)[MICRO_VECTORS], microtile_rows left, const lanes *right,
                     i64 step, const int vectors)
{
    lanes across[MICRO_VECTORS];
    EACH_BELOW (j, vectors)
        across[j] = right[step * MICRO_VECTORS + j];
    EACH_BELOW (i, MICRO_ROWS) {
        const real factor = left.row[i][step * LEFT_STEP];
        EACH_BELOW (j, vectors)
            sums[i][j] = vectors > 1 ? add_product(sums[i][j], factor, across[j])
                                     : add_lone_product(sums[i][j], factor, across[j]);
        KEEP_ORDER;
    }
}

INLINE void add_steps(const slab *s, lanes (*sums)[MICRO_VECTORS], microtile_rows left,
                      const lanes *right, const int vectors)
{
    const int runs = (u32)s->depth / STEPS_A_LINE;
    const char *const *line = NARROW ? 0 : lookahead_take(s->ahead, runs);
#pragma GCC unroll 1
    for (int run = 0; run < runs; run++, right += STEPS_A_LINE * MICRO_VECTORS) {
        if (!NARROW)
            lookahead_fetch(*line++);
        EACH_BELOW (step, STEPS_A_LINE)
            add_step(sums, left, right, step, vectors);
        EACH_BELOW (i, MICRO_ROWS)
            left.row[i] += STEPS_A_LINE * LEFT_STEP;
    }
#pragma GCC unroll 1
    for (int step = 0; step < (u32)s->depth % STEPS_A_LINE; step++)
        add_step(sums, left, right, step, vectors);
}

INLINE void multiply_microtile(const slab *s, microtile_rows left, int row, int column,
                               const int vectors)
{
    lanes *partial = (lanes *)(s->partial_sums + (row * MOST_TILE_COLUMNS + column * MICRO_ROWS));
    result_stored *result = s->result + row * s->result_leading + column;
    lanes sums[MICRO_ROWS][MICRO_VECTORS];
    EACH_SUM (i, j) {
        sums[i][j] = (lanes){0};
        if (s->is_last && (j == vectors - 1 || VECTOR_BYTES == LINE_BYTES))
            __builtin_prefetch(result + i * s->result_leading + (j + 1) * LANES - 1, 1);
    }
    add_steps(s, sums, left, (const lanes *)(s->packed_right + column * SLAB), vectors);
    if (!s->is_first) {
        EACH_SUM (i, j)
            sums[i][j] += partial[i * MICRO_VECTORS + j];
    }
    if (s->is_last && !RESULT_CONVERTS && row + MICRO_ROWS <= s->rows &&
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
        partial[i * MICRO_VECTORS + j] = sums[i][j];
    if (s->is_last)
        store_microtile(s, (const real *)partial, row, column);
}

_Static_assert(SLAB / STEPS_A_LINE <= LONGEST_RUN, "a microtile would overrun the list");

static void want_left(const slab *s, int top)
{
    const int rows = at_most(s->rows - top, BAND_ROWS);
    if (LEFT_GATHERED)
        return;
    if (LEFT_BY_ROWS)
        lookahead_add(s->ahead, s->left + top * s->left_leading, s->left_leading, rows, s->depth);
    else
        lookahead_add(s->ahead, s->left + top, s->left_leading, s->depth, rows);
}

/* While the band from `top` runs: the band after it, and a share of the next right operand. */
static void look_ahead(const slab *s, int top, const slab *next)
{
    const int bottom = at_most(top + BAND_ROWS, s->rows);
    lookahead_begin(s->ahead);
    if (bottom < s->rows)
        want_left(s, bottom);
    else if (next)
        want_left(next, 0);
    if (next && !RIGHT_GATHERED) {
        const int rows = RIGHT_BY_ROWS ? next->depth : next->columns, first = rows * top / s->rows;
        lookahead_add(s->ahead, next->right + first * s->right_leading, s->right_leading,
                      rows * bottom / s->rows - first, RIGHT_BY_ROWS ? next->columns : next->depth);
    }
    lookahead_end(s->ahead);
}

MULTIPLIES void multiply_slab(const slab *given, const slab *next)
{
    const slab s = *given;
    pack_right(given);
    for (int row = 0; row < s.rows; row += MICRO_ROWS) {
        if (!NARROW && row % BAND_ROWS == 0)
            look_ahead(given, row, next);
        const microtile_rows left = pack_left(given, row);
        for (int column = 0; column < s.columns; column += PANEL) {
            if (s.columns - column > LANES)
                multiply_microtile(&s, left, row, column, MICRO_VECTORS);
            else
                multiply_microtile(&s, left, row, column, 1);
        }
    }
}

#endif

/* `rest` is the depth from this slab on. */
INLINE slab with_depth(slab s, i64 rest)
{
    s.depth = at_most(rest, SLAB);
    s.is_last = rest <= SLAB;
    return s;
}

INLINE void move_on(slab *s, i64 rows, i64 depth)
{
    const i64 lines = LEFT_BY_ROWS ? rows : depth;
    s->left += (LEFT_GATHERED ? 0 : lines * s->left_leading) + (LEFT_BY_ROWS ? depth : rows);
    s->right += RIGHT_GATHERED ? 0 : depth * (RIGHT_BY_ROWS ? s->right_leading : 1);
    if (LEFT_GATHERED || RIGHT_GATHERED)
        s->picks += RAGGED_ROWS ? rows : depth;
}

/* A row of tiles: its batch, its first row, where the rows end, and the part of k that it sums. */
typedef struct {
    i64 batch, row, row_end, first_k, depth;
} tile_row;

INLINE tile_row find_tile_row(const arguments *a, i64 number)
{
#if RAGGED_ROWS
    const i64 group = group_of_tile(a->ends, a->groups, a->tile_rows, number);
    return (tile_row){group, row_of_tile(a->ends, group, a->tile_rows, number), a->ends[group], 0,
                      a->k};
#else
    const i64 down = (a->m + a->tile_rows - 1) / a->tile_rows;
    tile_row found = {number / down, number % down * a->tile_rows, a->m, 0, a->k};
#if RAGGED_DEPTH
    found.first_k = group_start(a->ends, found.batch);
    found.depth = a->ends[found.batch] - found.first_k;
#endif
    return found;
#endif
}

static slab first_slab(const arguments *a, const tile_row *at, i64 column, void *scratch)
{
    slab s = {.left = a->left,
              .right = a->right + column * (RIGHT_BY_ROWS ? 1 : a->right_leading),
              .result = a->result + at->row * a->result_leading + column,
              .left_leading = a->left_leading,
              .right_leading = a->right_leading,
              .result_leading = a->result_leading,
              .rows = at_most(at->row_end - at->row, a->tile_rows),
              .columns = at_most(a->n - column, a->tile_columns),
              .is_first = 1,
              .ahead = scratch};
#if LEFT_GATHERED || RIGHT_GATHERED
    s.picks = a->picks;
#endif
    move_on(&s, at->row, at->first_k);
    i64 batch = at->batch;
    for (int axis = BATCH_RANK - 1; axis >= 0; batch /= a->batches[axis--].size) {
        i64 place = RAGGED_ROWS ? batch : batch % a->batches[axis].size;
        s.left += place * a->batches[axis].left;
        s.right += place * a->batches[axis].right;
        s.result += place * a->batches[axis].result;
    }
    s.packed_left = (real *)(s.ahead + 1);
    s.partial_sums = s.packed_left + SLAB * BAND_ROWS;
    /* A single row has none. */
    s.packed_right = s.partial_sums + MOST_TILE_ROWS * MOST_TILE_COLUMNS;
    return with_depth(s, at->depth);
}

static void run(const arguments *a, i64 block, void *scratch)
{
    const i64 across = (a->n + a->tile_columns - 1) / a->tile_columns;
    const i64 column = block % across * a->tile_columns;
    const tile_row at = find_tile_row(a, block / across);
    if (at.row >= at.row_end)
        return;
    slab s = first_slab(a, &at, column, scratch);
    for (i64 rest = at.depth - SLAB; !s.is_last; rest -= SLAB) {
        slab next = with_depth(s, rest);
        next.is_first = 0;
        move_on(&next, 0, SLAB);
        multiply_slab(&s, &next);
        s = next;
    }
    if (NARROW || column + a->tile_columns >= a->n) {
        multiply_slab(&s, 0);
        return;
    }
    /* A thread mostly takes the blocks in order. */
    const slab beside = first_slab(a, &at, column + a->tile_columns, scratch);
    multiply_slab(&s, &beside);
}
