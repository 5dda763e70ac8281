/* The limits of the devices that can be named. */
#include "device/target.h"

#include <stdio.h>
#include <string.h>

#include "core/arena.h"
#include "device/cpu/levels.h"

/* One well-known card of each architecture. */
static const struct {
    int sm, processors, shared_kib, cache_mib;
} cards[] = {
    {75, 40, 64, 4},      /* T4 */
    {80, 108, 163, 40},   /* A100 */
    {86, 82, 99, 6},      /* RTX 3090 */
    {87, 16, 163, 4},     /* Jetson AGX Orin */
    {89, 128, 99, 72},    /* RTX 4090 */
    {90, 132, 227, 50},   /* H100 */
    {100, 148, 227, 126}, /* B200 */
    {120, 170, 99, 96},   /* RTX 5090 */
};

void target_set_instructions(target *gpu, int sm, bool specific)
{
    gpu->sm = sm;
    gpu->has_bf16 = gpu->has_async_copies = sm >= 80;
    gpu->has_fp8 = sm >= 89;
    gpu->has_tma = gpu->has_clusters = gpu->dependent_launch = sm >= 90;
    gpu->has_wgmma = specific && sm == 90;
}

bool target_named(const char *name, target *out)
{
    if (strcmp(name, "cpu") == 0) {
        *out = (target){
            .processors = 8, .shared_bytes = 1 << 20, .cache_bytes = 1 << 20, .vector_bytes = 64};
        return true;
    }
    for (int i = 0; i < COUNT_OF(cards); i++) {
        char known[16];
        (void)snprintf(known, sizeof known, "sm_%d", cards[i].sm);
        if (strcmp(name, known) != 0 && !(cards[i].sm == 90 && strcmp(name, "sm_90a") == 0))
            continue;
        *out = (target){.cuda = true,
                        .processors = cards[i].processors,
                        .shared_bytes = (size_t)cards[i].shared_kib << 10,
                        .cache_bytes = (size_t)cards[i].cache_mib << 20,
                        .vector_bytes = 16,
                        .has_blas = true,
                        .has_cudnn = true};
        target_set_instructions(out, cards[i].sm, true);
        return true;
    }
    const cpu_level *level = cpu_level_named(name);
    if (level && target_named("cpu", out)) {
        out->level = level;
        out->vector_bytes = level->vector_bytes;
    }
    return level != NULL;
}
