// OP_ANY_TO_DIM in one block.
//
// Parameters:
//     ROWS, a->flags  how many rows there are, and a flag for each
//     a->any, a->dim  the result, and the dim
//     THREADS         of the block

INLINE void run(const arguments *a)
{
    const i64 rows = ROWS;
    int own = 0;
#pragma unroll 16
    for (i64 row = threadIdx.x; row < rows; row += THREADS)
        own |= a->flags[row];
    const bool any = __syncthreads_or(own);
    if (threadIdx.x == 0)
        *a->any = *a->dim = any;
}
