/* Running sums on the CPU. A block walks a few lines abreast, so their additions overlap. */

void KERNEL(const void *given, i64 block, void *scratch)
{
    const arguments *a = given;
    const i64 first = block * LINES_EACH, lines = minimum_integer(LINES - first, LINES_EACH);
    total totals[LINES_EACH] = {0};
    for (i64 i = 0; i < LENGTH; i++) {
        for (i64 line = 0; line < lines; line++) {
            totals[line] += (total)term_load(a->terms[TERM_LINE(first + line) + i * TERM_STEP]);
            a->sums[SUM_LINE(first + line) + i * SUM_STEP] = sum_store((sum_value)totals[line]);
        }
    }
}
