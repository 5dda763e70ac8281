// Running sums on the GPU, a line to a thread.

extern "C" __global__ void __launch_bounds__(THREADS)
    KERNEL(const __grid_constant__ arguments given)
{
    const arguments *a = &given;
    wait_for_producers();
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
