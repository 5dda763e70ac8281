/* OP_CTC_PATHS on the CPU, a sequence to a block. ctc_step.h lists the parameters. */
#include "ctc_step.h"

static void run(const arguments *a, i64 block, void *scratch)
{
    for (i64 frame = 0; frame < FRAMES; frame++)
        for (i64 state = 0; state < STATES; state++)
            advance(a, frame, block, state);
}
