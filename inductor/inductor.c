/* The steps from a graph to its program, in order. */
#include "inductor/launch/assembly.h"

/* Each attempt mends all that it finds, and copies never need mending. */
enum { MOST_ATTEMPTS = 16 };
enum { DEVICE_PAGE_BYTES = 2 << 20 }; /* to which a GPU's driver rounds an allocation */

static plan plan_storage(const graph *whole, const inductor_options *options)
{
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        arena *memory = arena_child(whole->memory);
        plan made = {.memory = memory,
                     .options = options,
                     .graph = whole,
                     .values = NEW_ARRAY(memory, value_plan, whole->nodes.count)};
        made.code = NEW(memory, program);
        *made.code = (program){.target = options->target, .sizes = whole->sizes};
        choose_stored_values(&made);
        find_reads(&made);
        graph *with_copies = assign_storage(&made);
        if (!with_copies)
            return made;
        arena_release(memory);
        whole = with_copies;
    }
    error_escape(whole->memory->error, REEL_INTERNAL,
                 "the graph's values found no places in memory");
}

static program *generate(const graph *shaped, const inductor_options *options, unsigned bundling)
{
    plan made = plan_storage(shaped, options);
    make_groups(&made);
    if (!options->eager)
        fuse_groups(&made);
    made.code->bundling = bundle_alike_ops(&made, bundling);
    schedule_groups(&made);
    keep_products_cached(&made);

    make_launches(&made);
    plan_memory(made.code, made.memory, options);
    return made.code;
}

/* What speed may cost. */
static size_t allowance(const program *code)
{
    return code->temporary_bytes / 100;
}

/* An op that moves to join others keeps its operands or its result alive, which must not raise the
 * peak. */
static program *generate_bundled(const graph *shaped, const inductor_options *options)
{
    program *bundled = generate(shaped, options, options->eager ? 0 : ALL_BUNDLES);
    const unsigned possible = bundled->bundling;
    if (!possible)
        return bundled;
    program *apart = generate(shaped, options, 0);
    const size_t allowed = apart->temporary_bytes + allowance(apart);
    /* The peak is often at the start of backward, and later on there is room to wait. */
    for (unsigned late = 1; late <= LATEST_DELAY && bundled->temporary_bytes > allowed &&
                            possible & BUNDLES_DELAYED && !options->frugal;
         late++)
        bundled = generate(shaped, options, possible + late * LATER_DELAY);
    for (unsigned kinds = (possible - 1) & possible; bundled->temporary_bytes > allowed;
         kinds = (kinds - 1) & possible)
        bundled = kinds ? generate(shaped, options, kinds) : apart;
    return bundled;
}

/* Tuning keeps the choices of the rules' program, so that it meets the same sites whichever ways
 * win. */
program *inductor_compile(const graph *shaped, const inductor_options *options)
{
    inductor_options sparing = *options;
    sparing.no_spare_scratch = true;
    if (options->tuner)
        return generate(shaped, options->untuned->spare_bytes ? options : &sparing,
                        options->untuned->bundling);
    program *made = generate_bundled(shaped, options);
    if (made->spare_bytes <= allowance(made) || made->spare_bytes <= DEVICE_PAGE_BYTES)
        return made;
    const program *without = generate(shaped, &sparing, made->bundling);
    if (made->temporary_bytes <= without->temporary_bytes + allowance(without))
        return made;
    return generate_bundled(shaped, &sparing);
}
