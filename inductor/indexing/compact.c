/* OP_COMPACT, which only a GPU's graphs have. Its rows are those of a batch, so one block will do.
 */
#include "inductor/launch/writer.h"

enum { THREADS = 1024 };

static void lower_compact(site *at)
{
    const view dim = site_device_dim(at, at->op->is.compact.dim);
    writer sorting = writer_begin(at, NULL);
    define_size(&sorting, "ROWS", at->inputs[0].shape.sizes[0]);
    define_number(&sorting.head, "BLOCK", at->op->is.compact.block);
    define_number(&sorting.head, "THREADS", THREADS);
    pass_pointer(&sorting, "masked", &at->inputs[0], false);
    pass_pointer(&sorting, "order", &at->results[0], true);
    pass_pointer(&sorting, "last_block", &dim, true);
    writer_launch_template(&sorting, "compact.cuh", (kernel){.name = "compact", .threads = THREADS},
                           size_of(1));
}

const provider provider_compact = {.lower = lower_compact};
