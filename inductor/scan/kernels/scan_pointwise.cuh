// A pointwise scan on the GPU: a thread takes one of ROWS x COLUMNS elements through all STEPS,
// from the last if REVERSE, with its carries in registers. A block has THREADS.
//
// There are few threads for so much memory, so each loads the slices of AHEAD steps at once.
// inductor/scan/pointwise.c writes the types and the functions that this calls.

INLINE i64 step_after(const arguments *a, i64 done)
{
    return REVERSE ? STEPS - 1 - done : done;
}

INLINE void run(const arguments *a)
{
    const i64 element = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (element >= ROWS * COLUMNS)
        return;
    const places row_of = locate(a, element / COLUMNS);
    const i64 column = element % COLUMNS;
    state held = begin(a, &row_of, column);
    i64 done = 0;
    for (; done + AHEAD <= STEPS; done += AHEAD) {
        slices ahead[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            ahead[i] = load(a, &row_of, column, step_after(a, done + i));
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            advance(a, &row_of, column, step_after(a, done + i), &held, ahead[i]);
    }
#pragma unroll 1
    for (; done < STEPS; done++) {
        const i64 step = step_after(a, done);
        advance(a, &row_of, column, step, &held, load(a, &row_of, column, step));
    }
    end(a, &row_of, column, &held);
}
