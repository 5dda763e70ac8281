/* The code generator's passes, in order. */
#include "inductor/assembly.h"
#include "inductor/launches.h"
#include "inductor/providers/convolution.h"
#include "inductor/rewrite/rewrite.h"

/* Each attempt mends all that it finds, and copies never need mending. */
enum { MOST_ATTEMPTS = 16 };

static plan plan_storage(graph *of, const inductor_options *options)
{
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        plan made = {.memory = of->memory,
                     .options = options,
                     .graph = of,
                     .of = NEW_ARRAY(of->memory, value_plan, of->nodes.count)};
        choose_stored_values(&made);
        find_reads(&made);
        graph *with_copies = assign_storage(&made);
        if (!with_copies)
            return made;
        of = with_copies;
    }
    error_escape(of->memory->error, REEL_INTERNAL, "the graph's values found no places in memory");
}

program *inductor_compile(const graph *partitioned, const inductor_options *options)
{
    graph *shaped = choose_layouts(expand_convolutions(partitioned, &options->target), options);
    if (!options->eager)
        shaped = fold_addends(shaped);
    shaped = shape_reductions(shaped, &options->target);

    plan made = plan_storage(shaped, options);
    make_groups(&made);
    if (!options->eager)
        fuse_groups(&made);
    schedule_groups(&made);

    program *result = make_launches(&made);
    plan_memory(result, made.memory, options);
    return result;
}
