/* Fits a graph into a memory budget by raising the price of a saved byte until the planned memory
 * is small enough. The cut at each price gives up whatever is cheapest to recompute per byte. */
#include "partition/cut.h"
#include "partition/partition.h"

#include <math.h>

#define MOST_PRICE 4096.0
enum { PRICE_STEP = 4, HALVINGS = 7, CHUNKS_IN_BUDGET = 12 };

typedef struct {
    const graph *joint;
    cut_policy policy;
    size_t bytes;
    double extra;
} candidate;

typedef struct {
    const memory_budget *budget;
    candidate fastest;  /* of those that fit; `joint` is NULL while none does */
    candidate smallest; /* for the error */
    candidate trial;
    arena scratch;
} search;

static void measure_trial(void *data)
{
    search *state = data;
    graph borrowed = *state->trial.joint;
    borrowed.memory = &state->scratch;
    const graph *cut = partition_by(&borrowed, &state->trial.policy, &state->trial.extra);
    state->trial.bytes = state->budget->measure(cut, NULL, state->budget->user);
}

static bool fits(search *state, candidate trial, double price)
{
    state->trial = trial;
    state->trial.policy.price = price;
    bool measured = error_guard(state->scratch.error, measure_trial, state);
    arena_release(&state->scratch);
    if (!measured)
        error_unwind(state->scratch.error);
    trial = state->trial;
    if (!state->smallest.joint || trial.bytes < state->smallest.bytes)
        state->smallest = trial;
    if (trial.bytes > state->budget->bytes)
        return false;
    if (!state->fastest.joint || trial.extra < state->fastest.extra)
        state->fastest = trial;
    return true;
}

static void search_prices(search *state, candidate start)
{
    double high = LEAST_PRICE;
    while (!fits(state, start, high)) {
        high *= PRICE_STEP;
        if (high > MOST_PRICE ||
            (state->fastest.joint && state->trial.extra > state->fastest.extra))
            return;
    }
    double low = high / PRICE_STEP;
    for (int i = 0; i < HALVINGS && high > LEAST_PRICE; i++) {
        double middle = sqrt(low * high);
        *(fits(state, start, middle) ? &high : &low) = middle;
    }
}

static _Noreturn void refuse(const search *state, arena *memory)
{
    const double mebibyte = 1 << 20;
    const memory_budget *budget = state->budget;
    text largest = {.memory = memory};
    double extra = 0;
    budget->measure(partition_by(state->smallest.joint, &state->smallest.policy, &extra), &largest,
                    budget->user);
    error_escape(memory->error, REEL_OUT_OF_MEMORY,
                 "out of memory: the step needs %.1f MiB for temporaries and gradients even with "
                 "recomputation, "
                 "but %.1f MiB are free for them; use a smaller batch, or accumulate gradients. "
                 "The largest tensors are %s",
                 (double)state->smallest.bytes / mebibyte, (double)budget->bytes / mebibyte,
                 text_string(&largest));
}

graph *partition_within(const graph *joint, const memory_budget *budget)
{
    search state = {.budget = budget, .scratch.error = joint->memory->error};
    chunked_graph chunked = chunk_widest_layer(joint, (double)budget->bytes / CHUNKS_IN_BUDGET);
    /* Skipping more of the residual stream pays until a recomputed stretch outweighs the rest. */
    double most_skips = fmax(1, sqrt(graph_depth(joint)));
    for (int skips = 1; skips <= most_skips && !state.fastest.joint; skips = (2 * skips) + 1) {
        cut_policy policy = {.heavy = true, .skips = skips, .pinned = chunked.pinned};
        if (chunked.graph)
            search_prices(&state, (candidate){chunked.graph, policy, .extra = chunked.extra});
        policy.pinned = 0;
        search_prices(&state, (candidate){joint, policy, .extra = 0});
    }
    if (!state.fastest.joint)
        refuse(&state, joint->memory);
    return partition_by(state.fastest.joint, &state.fastest.policy, &state.fastest.extra);
}
