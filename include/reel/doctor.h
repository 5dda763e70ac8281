/* Checking a machine: what reel finds there, whether it works, and what to do if not. */
#ifndef REEL_DOCTOR_H
#define REEL_DOCTOR_H

#include <reel/types.h>

REEL_BEGIN_API

typedef enum {
    REEL_HEALTHY,
    REEL_MISSING, /* absent or limited, and reel runs without it */
    REEL_BROKEN,  /* a run that uses it fails */
} reel_health;

typedef struct {
    const char *part; /* "driver", "NVRTC", "cache", "cuda:0", ... */
    reel_health health;
    const char *detail; /* what was found, or else the cause and the remedy */
    uint64_t reserved[4];
} reel_finding;

/* Looks at the driver, NVIDIA's libraries, the C compiler and the cache, and trains a small model
 * on `device`, or with NULL on every device. `report` receives each finding as it is made, and its
 * strings last for that call; it may be NULL. Returns whether nothing is broken. */
bool reel_doctor(const char *device, void (*report)(const reel_finding *finding, void *user),
                 void *user);

REEL_END_API

#endif
