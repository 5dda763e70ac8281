/* OP_CTC_PATHS. Frames depend on each other and sequences do not, so a block walks one sequence. */
#include "inductor/launch/writer.h"

enum { WARP = 32, MOST_THREADS = 512 };

static void lower_ctc_paths(site *at)
{
    const view *paths = &at->results[0];
    const size frames = paths->shape.sizes[0], sequences = paths->shape.sizes[1];
    const size states = paths->shape.sizes[2];
    if (size_most(shape_elements(&paths->shape)) == 0)
        return;
    const bool cuda = at->options->target.cuda;
    const int64_t wanted = (size_most(states) + WARP - 1) / WARP * WARP;
    const int threads = (int)(wanted < MOST_THREADS ? wanted : MOST_THREADS);
    writer walk = writer_begin(at, NULL);
    text_line(&walk.head, "typedef %s chance;", computed_type(paths->dtype));
    define_size(&walk, "FRAMES", frames);
    define_size(&walk, "SEQUENCES", sequences);
    define_size(&walk, "STATES", states);
    define_number(&walk.head, "THREADS", threads);
    pass_pointer(&walk, "emissions", &at->inputs[0], false);
    pass_pointer(&walk, "starts", &at->inputs[1], false);
    pass_pointer(&walk, "skips", &at->inputs[2], false);
    pass_pointer(&walk, "paths", paths, true);
    writer_launch_template(&walk, cuda ? "ctc_paths.cuh" : "ctc_paths.h",
                           (kernel){.name = "ctc_paths", .threads = threads}, sequences);
}

const provider provider_ctc_paths = {.lower = lower_ctc_paths};
