/* What to ask NVRTC for, given what the card, the driver and NVRTC itself each support. */
#pragma once

#include "core/error.h"

enum { MAX_ARCHITECTURES = 64, OLDEST_SM = 75, OLDEST_NVRTC = 11070 };

/* Versions are CUDA's: 1000 * major + 10 * minor. */
typedef struct {
    int version;
    int known[MAX_ARCHITECTURES], known_count; /* 75, 80, ... */
} compiler_facts;

typedef struct {
    int built_for; /* NVRTC's sm_ or compute_ number */
    bool cubin;    /* otherwise PTX, which the driver compiles */
    bool specific; /* with the instructions that later cards lack: sm_90a */
    int sm;        /* whose instructions kernels may use */
    bool dated;    /* a newer NVRTC would allow more */
} architecture;

/* `held_to` is an older architecture to keep to, or 0. The error gives the cause and a remedy. */
bool architecture_choose(int card, int held_to, int driver_version, const compiler_facts *nvrtc,
                         architecture *out, error_slot *error);

typedef struct {
    char text[24];
} architecture_name;
architecture_name architecture_option(const architecture *chosen); /* "sm_90a", "compute_86" */

/* For a "%d.%d" in a format. */
#define CUDA_VERSION_PARTS(version) (version) / 1000, (version) % 1000 / 10
