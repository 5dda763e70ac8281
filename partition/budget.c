/* Fits a graph into a memory budget by raising the price of a saved byte until the planned memory
 * is small enough. The cut at each price gives up whatever is cheapest to recompute per byte.
 *
 * Planning a cut costs as much as compiling it, so no cut is planned twice, and a graph is given up
 * as soon as it is plain that no cut of it can fit. */
#include "partition/cut.h"
#include "partition/partition.h"

#include <math.h>

#define MOST_PRICE 4096.0
/* Neighbouring cuts can differ so much by the luck of their plans. */
#define MOST_EXCESS 1.25
/* A cut that recomputes more than this share of a dearer one's work takes about as much memory. */
#define ALIKE_WORK 0.9
enum { PRICE_STEP = 4, HALVINGS = 7, CHUNKS_IN_BUDGET = 12, MOST_HASTE = 4096 };

typedef struct {
    const graph *joint;
    cut_policy policy;
    double extra;
    const memory_use *use;
} candidate;

typedef struct {
    const memory_budget *budget;
    candidate fastest;  /* of those that fit; `joint` is NULL while none does */
    candidate smallest; /* for the error */
    map measured;       /* a memory_use by the hash of a cut graph */
    arena *scratch;
    double haste; /* of offloading */
} search;

static uint64_t hash_structure(const graph *cut, uint64_t hash)
{
    FOR_EACH (each, cut->nodes) {
        hash = hash_bytes(hash, &(*each)->op, sizeof(*each)->op);
        for (int i = 0; i < (*each)->in_count; i++)
            hash = hash_bytes(hash, &(*each)->in[i]->id, sizeof(int));
    }
    return hash;
}

/* The cut is in the scratch arena. */
static const graph *cut_at(search *state, candidate *trial, double price)
{
    trial->policy.price = price;
    graph *borrowed = arena_copy(state->scratch, trial->joint, sizeof(graph));
    borrowed->memory = state->scratch;
    return partition_by(borrowed, &trial->policy, &trial->extra);
}

static candidate measured(search *state, candidate trial, const graph *cut)
{
    uint64_t hash = hash_structure(cut, (uintptr_t)trial.joint + ((uint64_t)state->haste << 48));
    trial.use = map_find(&state->measured, &hash, sizeof hash);
    if (!trial.use) {
        memory_use use = state->budget->measure(cut, state->haste, state->budget->user);
        trial.use = arena_copy(state->measured.memory, &use, sizeof use);
        map_set(&state->measured, &hash, sizeof hash, (void *)trial.use);
    }
    arena_release(state->scratch);
    if (!state->smallest.joint || trial.use->bytes < state->smallest.use->bytes)
        state->smallest = trial;
    return trial;
}

static candidate try_price(search *state, candidate trial, double price)
{
    const graph *cut = cut_at(state, &trial, price);
    return measured(state, trial, cut);
}

/* Keeps the trial if it is the fastest so far that fits. */
static bool fits(search *state, candidate trial)
{
    if (trial.use->bytes > state->budget->bytes)
        return false;
    if (!state->fastest.joint || trial.extra < state->fastest.extra)
        state->fastest = trial;
    return true;
}

/* Memory falls with the price until the recomputed chains, each held all at once, outweigh what is
 * saved. So this goes down from the dearest price, through that valley and no further. */
static bool comes_near(search *state, candidate start)
{
    double least = INFINITY, last_extra = INFINITY;
    for (int64_t ratio = 1; MOST_PRICE / (double)ratio >= LEAST_PRICE; ratio *= PRICE_STEP) {
        candidate trial = start;
        const graph *cut = cut_at(state, &trial, MOST_PRICE / (double)ratio);
        if (trial.extra > ALIKE_WORK * last_extra) {
            arena_release(state->scratch);
            continue;
        }
        const double bytes = (double)measured(state, trial, cut).use->bytes;
        if (bytes <= MOST_EXCESS * (double)state->budget->bytes)
            return true;
        if (bytes > MOST_EXCESS * least)
            break;
        least = fmin(least, bytes);
        last_extra = trial.extra;
    }
    return false;
}

static void search_prices(search *state, candidate start)
{
    if (!comes_near(state, start))
        return;
    double high = LEAST_PRICE;
    for (candidate trial; !fits(state, trial = try_price(state, start, high));) {
        high *= PRICE_STEP;
        if (high > MOST_PRICE || (state->fastest.joint && trial.extra > state->fastest.extra))
            return;
    }
    double low = high / PRICE_STEP;
    for (int i = 0; i < HALVINGS && high > LEAST_PRICE; i++) {
        double middle = sqrt(low * high);
        *(fits(state, try_price(state, start, middle)) ? &high : &low) = middle;
    }
}

/* Recomputing shrinks neither the gradients nor any one tensor. Fusion may hide one of them under
 * some cuts, so the cheapest and the dearest price must agree. */
static bool is_hopeless(search *state, candidate start)
{
    const double prices[] = {LEAST_PRICE, MOST_PRICE};
    for (int i = 0; i < COUNT_OF(prices); i++) {
        const memory_use *use = try_price(state, start, prices[i]).use;
        if (use->gradients <= state->budget->bytes && use->largest <= state->budget->bytes)
            return false;
    }
    return true;
}

/* The last resort: recompute all that can be, and offload more than forward can hide. */
static void search_hastes(search *state, candidate *starts, int count)
{
    while (state->haste > 0 && state->haste < MOST_HASTE && !state->fastest.joint) {
        state->haste *= 2;
        for (int i = 0; i < count; i++) {
            starts[i].policy.skips = 1;
            if (starts[i].joint)
                fits(state, try_price(state, starts[i], MOST_PRICE));
        }
    }
}

_Noreturn void partition_refuse(const memory_use *least, size_t budget, error_slot *error)
{
    bool for_gradients = least->gradients > budget;
    error_escape(
        error, REEL_OUT_OF_MEMORY,
        "out of memory: the step needs %s for temporaries and gradients even with "
        "recomputation, but %s are free for them; %s. The largest tensors are %s",
        bytes_text(least->bytes).text, bytes_text(budget).text,
        for_gradients
            ? "the gradients alone need more than that, so train fewer parameters, or update early"
            : "use a smaller batch, or accumulate gradients",
        least->names);
}

fitted_cut partition_within(const graph *joint, const memory_budget *budget)
{
    search state = {budget, .measured.memory = joint->memory, .scratch = arena_child(joint->memory),
                    .haste = budget->may_offload};
    chunked_graph chunked = chunk_widest_layer(joint, (double)budget->bytes / CHUNKS_IN_BUDGET);
    candidate starts[] = {{chunked.graph,
                           {.heavy = true, .skips = 1, .pinned = chunked.pinned},
                           .extra = chunked.extra},
                          {joint, {.heavy = true, .skips = 1}, .extra = 0}};
    for (int i = 0; i < COUNT_OF(starts); i++)
        if (starts[i].joint && is_hopeless(&state, starts[i]))
            starts[i].joint = NULL;
    /* Skipping more of the residual stream pays until a recomputed stretch outweighs the rest. */
    double most_skips = fmax(1, sqrt(graph_depth(joint)));
    for (int skips = 1; skips <= most_skips && !state.fastest.joint; skips = (2 * skips) + 1) {
        for (int i = 0; i < COUNT_OF(starts); i++) {
            starts[i].policy.skips = skips;
            if (starts[i].joint)
                search_prices(&state, starts[i]);
        }
    }
    search_hastes(&state, starts, COUNT_OF(starts));
    candidate *best = &state.fastest;
    return (fitted_cut){best->joint ? partition_by(best->joint, &best->policy, &best->extra) : NULL,
                        state.haste, *state.smallest.use};
}
