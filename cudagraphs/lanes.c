/* List scheduling on estimated times: each launch takes the lane where it could start soonest. */
#include "cudagraphs/state.h"

#include <math.h>

/* Only the ratios matter, and those differ little among cards. */
static double estimated_seconds(const launch *task)
{
    return (2e-6 * launch_count(task)) + fmax(task->bytes / 2.5e12, task->flops / 6e14);
}

/* Among equals, the lane that was busy last: it usually ends with this launch's producer, and the
 * lanes that have long been free stay so for work that can start early. */
static int best_lane(const double *free_at, int count, double ready_at)
{
    int best = 0;
    for (int lane = 1; lane < count; lane++) {
        double start = fmax(free_at[lane], ready_at), best_start = fmax(free_at[best], ready_at);
        if (start < best_start || (start == best_start && free_at[lane] > free_at[best]))
            best = lane;
    }
    return best;
}

/* -1 for work that any compute lane may take. */
static int own_lane(const launch *task)
{
    const node *call = task->call;
    if (call && is_transfer(call))
        return call->op == OP_TO_HOST ? TO_HOST_LANE : TO_DEVICE_LANE;
    return launch_is_collective(task) ? COLLECTIVE_LANE : -1;
}

int *lanes_assign(const program *code, int compute_lanes, arena *memory)
{
    int *lanes = NEW_ARRAY(memory, int, code->launches.count);
    double *done_at = NEW_ARRAY(memory, double, code->launches.count);
    if (!lanes || !done_at)
        return NULL;
    double free_at[MOST_LANES] = {0};
    FOR_EACH (each, code->launches) {
        const launch *next = *each;
        double ready_at = 0;
        FOR_EACH (before, next->after)
            ready_at = fmax(ready_at, done_at[(*before)->id]);
        int lane = own_lane(next);
        lane = lane < 0 ? best_lane(free_at, compute_lanes, ready_at) : lane;
        lanes[next->id] = lane;
        free_at[lane] = done_at[next->id] = fmax(free_at[lane], ready_at) + estimated_seconds(next);
    }
    return lanes;
}
