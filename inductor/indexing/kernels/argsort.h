/* Sorts rows on the CPU: short ones by insertion, others a byte of the key at a time.
 *
 * Parameters, beside those of sort_keys.h:
 *     ROWS_EACH            of a block
 *     a->values, a->order  the input and the result */
#include "sort_keys.h"

enum { SHORT_ROW = 48 };

static void sort_by_insertion(pair *pairs, i64 count)
{
    for (i64 i = 1; i < count; i++) {
        pair moving = pairs[i];
        i64 to = i;
        for (; to > 0 && pairs[to - 1].key > moving.key; to--)
            pairs[to] = pairs[to - 1];
        pairs[to] = moving;
    }
}

/* Returns whichever of the two arrays ends up with the result. */
static pair *sort_by_radix(pair *from, pair *to, i64 count)
{
    word starts[sizeof(word)][256] = {{0}};
    for (i64 i = 0; i < count; i++)
        for (unsigned byte = 0; byte < sizeof(word); byte++)
            starts[byte][from[i].key >> 8 * byte & 255]++;
    for (unsigned byte = 0; byte < sizeof(word); byte++) {
        word *next = starts[byte], before = 0;
        if (next[from[0].key >> 8 * byte & 255] == (word)count)
            continue;
        for (int digit = 0; digit < 256; digit++) {
            word here = next[digit];
            next[digit] = before;
            before += here;
        }
        for (i64 i = 0; i < count; i++)
            to[next[from[i].key >> 8 * byte & 255]++] = from[i];
        pair *spare = from;
        from = to;
        to = spare;
    }
    return from;
}

static void run(const arguments *a, i64 block, void *scratch)
{
    for (i64 row = block * ROWS_EACH; row < minimum_integer(ROWS, (block + 1) * ROWS_EACH); row++) {
        pair *pairs = scratch;
        for (i64 i = 0; i < LENGTH; i++)
            pairs[i] = (pair)pair_at(row, i);
        if (LENGTH <= SHORT_ROW)
            sort_by_insertion(pairs, LENGTH);
        else
            pairs = sort_by_radix(pairs, pairs + LENGTH, LENGTH);
        for (i64 i = 0; i < LENGTH; i++)
            a->order[ORDER_ROW(row) + i * ORDER_STEP] = (i64)pairs[i].place;
    }
}
