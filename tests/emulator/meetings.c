/* The places where threads wait for each other: warp and warpgroup instructions, a block's
 * barriers and the cluster's. The last to arrive does the work and wakes the rest. */
#include "tests/emulator/machine.h"

/* Runs the instruction for which `caller` has come, if all its lanes are there. */
static bool try_warp(const thread *caller)
{
    block *owner = caller->block;
    int warp = caller->index / WARP;
    uint32_t lanes = caller->awaited & ~owner->exited[warp];
    if ((owner->meeting[warp] & lanes) != lanes)
        return false;
    thread *first = &owner->threads[caller->index - caller->index % WARP];
    void *brought[WARP] = {0};
    for (int lane = 0; lane < WARP; lane++) {
        if (!(lanes >> lane & 1))
            continue;
        if (first[lane].work != caller->work || first[lane].awaited != caller->awaited)
            return false;
        brought[lane] = first[lane].brought;
    }
    if (caller->work)
        caller->work(brought);
    owner->meeting[warp] &= ~lanes;
    for (int lane = 0; lane < WARP; lane++)
        if (lanes >> lane & 1)
            thread_wake(first + lane);
    return true;
}

void emulator_warp_meet(unsigned mask, void *mine, emulator_teamwork *work)
{
    thread *self = thread_current();
    uint32_t bit = 1U << self->index % WARP;
    if (!(mask & bit))
        emulator_fail("its lane is not in the mask %#x", mask);
    self->brought = mine;
    self->work = work;
    self->awaited = mask;
    self->block->meeting[self->index / WARP] |= bit;
    if (!try_warp(self))
        thread_suspend(AT_WARP, mask);
}

void warpgroup_meet(void *mine, emulator_teamwork *work)
{
    thread *self = thread_current();
    int *arrived = &self->block->at_warpgroup[self->index / WARPGROUP];
    self->brought = mine;
    if (++*arrived < WARPGROUP) {
        thread_suspend(AT_WARPGROUP, 0);
        return;
    }
    *arrived = 0;
    thread *first = self - self->index % WARPGROUP;
    void *brought[WARPGROUP];
    for (int i = 0; i < WARPGROUP; i++) {
        brought[i] = first[i].brought;
        thread_wake(first + i);
    }
    work(brought);
}

static bool try_barrier(block *owner, int number)
{
    named_barrier *barrier = &owner->barriers[number];
    if (barrier->arrived < (barrier->expected ? barrier->expected : owner->alive))
        return false;
    for (thread *each = owner->threads; each < owner->threads + owner->thread_count; each++) {
        if (each->state == AT_BARRIER && each->awaited == (unsigned)number) {
            each->votes = barrier->votes;
            thread_wake(each);
        }
    }
    thread_current()->votes = barrier->votes;
    *barrier = (named_barrier){0};
    return true;
}

int emulator_barrier(int barrier, int threads, bool waits, bool vote)
{
    if (barrier < 0 || barrier >= BARRIERS || threads % WARP)
        emulator_fail("there is no barrier %d of %d threads", barrier, threads);
    /* The hardware counts warps, so one lane cannot arrive twice before its neighbour has once. */
    if (threads)
        emulator_warp_meet(~0U, NULL, NULL);
    thread *self = thread_current();
    named_barrier *state = &self->block->barriers[barrier];
    if (state->arrived && state->expected != threads)
        emulator_fail("barrier %d is for %d threads, not %d", barrier, state->expected, threads);
    state->expected = threads;
    state->arrived++;
    state->votes += vote;
    if (!try_barrier(self->block, barrier) && waits)
        thread_suspend(AT_BARRIER, (unsigned)barrier);
    else if (!waits)
        emulator_warp_meet(~0U, NULL, NULL);
    return self->votes;
}

static bool try_cluster_barrier(const block *member)
{
    int size = 0;
    for (; size < MOST_CLUSTER && member->cluster[size]; size++)
        if (member->cluster[size]->at_cluster_barrier < member->cluster[size]->alive)
            return false;
    for (int rank = 0; rank < size; rank++) {
        member->cluster[rank]->at_cluster_barrier = 0;
        block_wake(member->cluster[rank], AT_CLUSTER_BARRIER, 0);
    }
    return true;
}

void emulator_cluster_sync(void)
{
    block *own = thread_current()->block;
    own->at_cluster_barrier++;
    if (!try_cluster_barrier(own))
        thread_suspend(AT_CLUSTER_BARRIER, 0);
}

/* Nobody waits for a thread that has exited. */
void meetings_excuse(thread *exited)
{
    block *owner = exited->block;
    int warp = exited->index / WARP;
    owner->exited[warp] |= 1U << exited->index % WARP;
    for (int lane = 0; lane < WARP && owner->meeting[warp]; lane++)
        if (owner->meeting[warp] >> lane & 1)
            try_warp(&owner->threads[warp * WARP + lane]);
    if (owner->barriers[0].arrived)
        try_barrier(owner, 0);
    if (owner->at_cluster_barrier == owner->alive)
        try_cluster_barrier(owner);
}
