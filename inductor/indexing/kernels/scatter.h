/* Scatters on the CPU. A block takes some lines and columns, and walks their entries in order.
 *
 * Parameters:
 *     element                           the type of the base and the source
 *     COMBINE(old, fresh)               what an element becomes
 *     LINES, ENTRIES, COLUMNS           the source's extents; see indexing/scatter.c
 *     a->base, a->index, a->source      each with NAME_LINE(i) and NAME_STEP: a line's offset,
 *                                       and the stride along the op's axis
 *     BASE_COLUMN(i), SOURCE_COLUMN(i)  a column's offset
 *     SORTED, a->order                  each line's entries, by ascending index
 *     LINES_EACH, COLUMNS_EACH          of a block */

#if SORTED
#define ENTRY(i) (a->order[line * ENTRIES + (i)])
#else
#define ENTRY(i) (i)
#endif

static void scatter_line(const arguments *a, i64 line, i64 first, i64 columns)
{
    for (i64 i = 0; i < ENTRIES;) {
        const i64 target = a->index[INDEX_LINE(line) + ENTRY(i) * INDEX_STEP];
        element_stored *base = a->base + BASE_LINE(line) + target * BASE_STEP;
        element_value values[COLUMNS_EACH];
        for (i64 c = 0; c < columns; c++)
            values[c] = element_load(base[BASE_COLUMN(first + c)]);
        do {
            const element_stored *source = a->source + SOURCE_LINE(line) + ENTRY(i) * SOURCE_STEP;
            for (i64 c = 0; c < columns; c++)
                values[c] = COMBINE(values[c], element_load(source[SOURCE_COLUMN(first + c)]));
        } while (++i < ENTRIES && SORTED &&
                 a->index[INDEX_LINE(line) + ENTRY(i) * INDEX_STEP] == target);
        for (i64 c = 0; c < columns; c++)
            base[BASE_COLUMN(first + c)] = element_store(values[c]);
    }
}

static void run(const arguments *a, i64 block, void *scratch)
{
    const i64 across = (COLUMNS + COLUMNS_EACH - 1) / COLUMNS_EACH;
    const i64 first_line = block / across * LINES_EACH, first = block % across * COLUMNS_EACH;
    for (i64 line = first_line; line < minimum_integer(LINES, first_line + LINES_EACH); line++)
        scatter_line(a, line, first, minimum_integer(COLUMNS - first, COLUMNS_EACH));
}
