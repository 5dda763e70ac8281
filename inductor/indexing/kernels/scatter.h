/* Scatters on the CPU. A block takes some lines and columns, and walks their entries in order. */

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

void KERNEL(const void *given, i64 block, void *scratch)
{
    const arguments *a = given;
    const i64 across = (COLUMNS + COLUMNS_EACH - 1) / COLUMNS_EACH;
    const i64 first_line = block / across * LINES_EACH, first = block % across * COLUMNS_EACH;
    for (i64 line = first_line; line < minimum_integer(LINES, first_line + LINES_EACH); line++)
        scatter_line(a, line, first, minimum_integer(COLUMNS - first, COLUMNS_EACH));
}
