/* Running sums on the CPU. A block walks a few lines abreast, so their additions overlap.
 *
 * Parameters:
 *     term, sum, total   the types of the input, of the result, and of the running sum
 *     LINES, LENGTH      how many lines there are, and how long
 *     a->terms, a->sums  each with NAME_LINE(i) and NAME_STEP: a line's offset, and the stride
 *                        along it
 *     LINES_EACH         of a block */

static void run(const arguments *a, i64 block, void *scratch)
{
    const i64 first = block * LINES_EACH, lines = minimum_integer(LINES - first, LINES_EACH);
    total totals[LINES_EACH] = {0};
    for (i64 i = 0; i < LENGTH; i++) {
        for (i64 line = 0; line < lines; line++) {
            totals[line] += (total)term_load(a->terms[TERM_LINE(first + line) + i * TERM_STEP]);
            a->sums[SUM_LINE(first + line) + i * SUM_STEP] = sum_store((sum_value)totals[line]);
        }
    }
}
