// OP_CTC_PATHS on the GPU, a sequence to a block of THREADS. ctc_step.h lists the other parameters.
#include "ctc_step.h"

INLINE void run(const arguments *a)
{
    for (i64 frame = 0; frame < FRAMES; frame++) {
        for (i64 state = threadIdx.x; state < STATES; state += THREADS)
            advance(a, frame, blockIdx.x, state);
        __syncthreads();
    }
}
