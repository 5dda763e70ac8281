/* CUDA's compatibility rules. A cubin runs on cards of its own major architecture that are no
 * older, under any driver of its compiler's major version or later. PTX runs on every newer card,
 * but only under a driver that is at least as new as its compiler. The GPUs of Tegra chips,
 * such as a Jetson's, stand outside that order: they share no cubin with any other. */
#include "device/architecture.h"

#include <stdio.h>

enum { FIRST_NVRTC_WITH_HOPPER = 12000 };

static bool is_tegra(int sm)
{
    return sm == 87 || sm == 88 || sm == 101 || sm == 110;
}

static bool is_known(const compiler_facts *nvrtc, int sm)
{
    for (int i = 0; i < nvrtc->known_count; i++)
        if (nvrtc->known[i] == sm)
            return true;
    return false;
}

static int newest_known(const compiler_facts *nvrtc, int card, int at_most)
{
    int sm = at_most;
    while (sm > 0 && (!is_known(nvrtc, sm) || (is_tegra(sm) && sm != card)))
        sm--;
    return sm;
}

static bool check_versions(int card, int held_to, int nvrtc_version, error_slot *error)
{
    if (card < OLDEST_SM)
        return error_set(error, REEL_UNSUPPORTED,
                         "this GPU is sm_%d, and reel needs sm_%d (Turing) or newer; use the CPU",
                         card, OLDEST_SM);
    if (held_to > card)
        return error_set(error, REEL_UNSUPPORTED,
                         "REEL_TARGET is sm_%d, but this GPU is only sm_%d; unset it", held_to,
                         card);
    if (nvrtc_version < OLDEST_NVRTC)
        return error_set(
            error, REEL_UNSUPPORTED,
            "NVRTC %d.%d is too old; install %d.%d or later, or name one in REEL_NVRTC",
            CUDA_VERSION_PARTS(nvrtc_version), CUDA_VERSION_PARTS(OLDEST_NVRTC));
    return true;
}

bool architecture_choose(int card, int held_to, int driver_version, const compiler_facts *nvrtc,
                         architecture *out, error_slot *error)
{
    if (!check_versions(card, held_to, nvrtc->version, error))
        return false;
    int wanted = held_to ? held_to : card;
    int built_for = newest_known(nvrtc, card, wanted);
    if (built_for < OLDEST_SM)
        return error_set(error, REEL_UNSUPPORTED,
                         "NVRTC %d.%d no longer builds for sm_%d; name an older one in REEL_NVRTC",
                         CUDA_VERSION_PARTS(nvrtc->version), wanted);

    bool cubin = is_tegra(card) ? built_for == card : built_for / 10 == card / 10;
    if (cubin ? nvrtc->version / 1000 > driver_version / 1000 : nvrtc->version > driver_version)
        return error_set(error, REEL_UNSUPPORTED,
                         "the driver supports CUDA %d.%d and cannot load what NVRTC %d.%d builds "
                         "for this GPU; update the driver, or name an older NVRTC in REEL_NVRTC",
                         CUDA_VERSION_PARTS(driver_version), CUDA_VERSION_PARTS(nvrtc->version));

    /* NVRTC 11.8 knows sm_90, but neither wgmma nor TMA. */
    bool lacks_hopper = built_for >= 90 && nvrtc->version < FIRST_NVRTC_WITH_HOPPER;
    *out = (architecture){.built_for = built_for,
                          .cubin = cubin,
                          .specific = card == 90 && built_for == 90 && !lacks_hopper,
                          .sm = lacks_hopper ? 89 : built_for,
                          .dated = lacks_hopper || !is_known(nvrtc, wanted)};
    return true;
}

architecture_name architecture_option(const architecture *chosen)
{
    architecture_name name;
    (void)snprintf(name.text, sizeof name.text, "%s_%d%s", chosen->cubin ? "sm" : "compute",
                   chosen->built_for, chosen->specific ? "a" : "");
    return name;
}
