/* Deals groups of rows out to tiles without a table, in CUDA and in C. A group's tiles are numbered
 * from its own number plus the whole tiles before its first row. That leaves it enough numbers, and
 * at most one to spare, whose tile starts at or past the group's end. */
#ifndef REEL_ROW_GROUPS_H
#define REEL_ROW_GROUPS_H

INLINE i64 group_start(const i64 *ends, i64 group)
{
    return group ? ends[group - 1] : 0;
}

INLINE i64 group_of_tile(const i64 *ends, i64 groups, i64 tile_rows, i64 number)
{
    i64 low = 0, high = groups - 1;
    while (low < high) {
        const i64 middle = (low + high + 1) / 2;
        if (ends[middle - 1] / tile_rows + middle <= number)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

INLINE i64 row_of_tile(const i64 *ends, i64 group, i64 tile_rows, i64 number)
{
    const i64 start = group_start(ends, group);
    return start + (number - group - start / tile_rows) * tile_rows;
}

#endif
