/* The code generator's passes, in order. */
#include "inductor/convolution/expand.h"
#include "inductor/launch/assembly.h"
#include "inductor/launch/launches.h"
#include "inductor/rewrite/rewrite.h"

/* Each attempt mends all that it finds, and copies never need mending. */
enum { MOST_ATTEMPTS = 16 };

static plan plan_storage(graph *whole, const inductor_options *options)
{
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        plan made = {.memory = whole->memory,
                     .options = options,
                     .graph = whole,
                     .values = NEW_ARRAY(whole->memory, value_plan, whole->nodes.count)};
        choose_stored_values(&made);
        find_reads(&made);
        graph *with_copies = assign_storage(&made);
        if (!with_copies)
            return made;
        whole = with_copies;
    }
    error_escape(whole->memory->error, REEL_INTERNAL,
                 "the graph's values found no places in memory");
}

/* `gathers` says whether products may share launches, and afterwards whether any do. */
static program *generate(graph *shaped, const inductor_options *options, bool *gathers)
{
    plan made = plan_storage(shaped, options);
    make_groups(&made);
    if (!options->eager)
        fuse_groups(&made);
    *gathers = *gathers && gather_products(&made);
    schedule_groups(&made);
    keep_products_cached(&made);

    program *result = make_launches(&made);
    plan_memory(result, made.memory, options);
    return result;
}

/* A product that waits for others keeps its operands alive, which must not raise the peak. */
static program *generate_by_rules(graph *shaped, const inductor_options *options, bool *gathers)
{
    program *gathered = generate(shaped, options, gathers);
    if (!*gathers)
        return gathered;
    program *apart = generate(shaped, options, &(bool){false});
    *gathers = gathered->temporary_bytes <= apart->temporary_bytes + apart->temporary_bytes / 100;
    return *gathers ? gathered : apart;
}

typedef struct {
    graph *shaped;
    bool gathers;
    program *made;
} draft;

static draft draft_by_rules(const graph *whole, const inductor_options *options)
{
    inductor_options by_rules = *options;
    by_rules.tuner = NULL;
    graph *shaped = choose_layouts(whole, options);
    if (!options->eager)
        shaped = fold_addends(shaped);
    draft out = {shape_reductions(shaped, &options->target), .gathers = !options->eager};
    out.made = generate_by_rules(out.shaped, &by_rules, &out.gathers);
    return out;
}

program *inductor_compile(const graph *partitioned, const inductor_options *options)
{
    const graph *plain = expand_convolutions(partitioned, &options->target);
    if (!options->target.cuda && !options->frugal)
        plain = split_deep_products(plain);
    draft best = draft_by_rules(plain, options);
    /* Fused, a chain of outer products may hold all its operands or results at once. */
    const graph *expanded = expand_outer_products(plain);
    if (expanded != plain) {
        draft other = draft_by_rules(expanded, options);
        if (other.made->temporary_bytes <= best.made->temporary_bytes)
            best = other;
    }
    return options->tuner ? generate(best.shaped, options, &best.gathers) : best.made;
}
