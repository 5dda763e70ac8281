/* Seeded random data for a workload's inputs. */
#include "apps/reel/workloads/workloads.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static float draw_real(fill_kind fill, unsigned short *state)
{
    if (fill == FILL_UNIFORM)
        return (float)erand48(state);
    float radius = sqrtf(-2 * logf((float)(1 - erand48(state))));
    return radius * cosf((float)(2 * M_PI * erand48(state)));
}

static void fill(const reel_tensor_info *info, fill_kind kind, int64_t limit, void *data,
                 unsigned short *state)
{
    if (kind == FILL_INDICES) {
        for (size_t i = 0; i < info->bytes / sizeof(int64_t); i++)
            ((int64_t *)data)[i] = (int64_t)(erand48(state) * (double)limit);
        return;
    }
    /* A bf16 is the upper half of an f32. */
    size_t width = info->dtype == REEL_BF16 ? sizeof(float) / 2 : sizeof(float);
    for (size_t at = 0; at < info->bytes; at += width) {
        float value = draw_real(kind, state);
        memcpy((char *)data + at, (char *)&value + sizeof value - width, width);
    }
}

bool feed_random(const recording *recorded, reel_step *step)
{
    unsigned short state[3] = {1, 2, 3};
    for (int i = 0; i < recorded->input_count; i++) {
        reel_tensor_info info;
        if (reel_describe_input(step, recorded->inputs[i].name, &info) != REEL_OK)
            return false;
        void *data = malloc(info.bytes);
        if (!data)
            return false;
        fill(&info, recorded->inputs[i].fill, recorded->inputs[i].limit, data, state);
        reel_status status = reel_feed(step, info.name, data, info.bytes);
        free(data);
        if (status != REEL_OK)
            return false;
    }
    return true;
}
