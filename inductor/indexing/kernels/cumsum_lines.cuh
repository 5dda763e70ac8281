// Running sums on the GPU, a line to a thread.
//
// Parameters:
//     term, sum, total   the types of the input, of the result, and of the running sum
//     LINES, LENGTH      how many lines there are, and how long
//     a->terms, a->sums  each with NAME_LINE(i) and NAME_STEP: a line's offset, and the stride
//                        along it
//     THREADS            of a block

INLINE void run(const arguments *a)
{
    const i64 line = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (line >= LINES)
        return;
    const term_stored *terms = a->terms + TERM_LINE(line);
    sum_stored *__restrict__ sums = a->sums + SUM_LINE(line);
    total so_far = 0;
#pragma unroll 8
    for (i64 i = 0; i < LENGTH; i++) {
        so_far += (total)term_load(terms[i * TERM_STEP]);
        sums[i * SUM_STEP] = sum_store((sum_value)so_far);
    }
}
