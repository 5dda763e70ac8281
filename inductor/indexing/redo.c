/* OP_ANY_TO_DIM and OP_OVERLAY, with which a GPU does work again where it finds that it must. */
#include "inductor/launch/writer.h"

enum { THREADS = 1024 };

static void lower_any_to_dim(site *at)
{
    const view dim = site_device_dim(at, at->op->is.number);
    writer deciding = writer_begin(at, NULL);
    define_size(&deciding, "ROWS", at->inputs[0].shape.sizes[0]);
    define_number(&deciding.head, "THREADS", THREADS);
    pass_pointer(&deciding, "flags", &at->inputs[0], false);
    pass_pointer(&deciding, "any", &at->results[0], true);
    pass_pointer(&deciding, "dim", &dim, true);
    writer_launch_template(&deciding, "any_to_dim.cuh",
                           (kernel){.name = "any_to_dim", .threads = THREADS}, size_of(1));
}

const provider provider_any_to_dim = {.lower = lower_any_to_dim};

/* Its operands were written where its result lies. */
static void lower_overlay(site *at)
{
    (void)at;
}

static int overwrites_base(const inductor_options *options, const node *op)
{
    (void)options;
    (void)op;
    return 0;
}

const provider provider_overlay = {.overwrites = overwrites_base, .lower = lower_overlay};
