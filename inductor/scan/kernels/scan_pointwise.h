/* A pointwise scan on the CPU: a block takes up to WIDTH elements of a row through all the steps.
 * scan_pointwise.cuh lists the other parameters. */

static void run(const arguments *given, i64 block, void *scratch)
{
    /* No store can change a copy, so its pointers stay in registers. */
    const arguments copy = *given, *a = &copy;
    const i64 pieces = (COLUMNS + WIDTH - 1) / WIDTH, first = block % pieces * WIDTH;
    const i64 count = minimum_integer(COLUMNS - first, WIDTH);
    const places row_of = locate(a, block / pieces);
    state held[WIDTH];
    for (i64 i = 0; i < count; i++)
        held[i] = begin(a, &row_of, first + i);
    for (i64 done = 0; done < STEPS; done++) {
        const i64 step = REVERSE ? STEPS - 1 - done : done;
#pragma omp simd
        for (i64 i = 0; i < count; i++)
            advance(a, &row_of, first + i, step, &held[i], load(a, &row_of, first + i, step));
    }
    for (i64 i = 0; i < count; i++)
        end(a, &row_of, first + i, &held[i]);
}
