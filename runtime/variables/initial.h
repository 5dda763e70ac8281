/* A variable's first values. They depend on the seed, the name and the element's index alone, and
 * have the same bits on every machine and device. */
#ifndef REEL_RUNTIME_VARIABLES_INITIAL_H
#define REEL_RUNTIME_VARIABLES_INITIAL_H

#include "device/device.h"

bool write_initial_values(device *on, uint64_t seed, const variable *which, void *memory);

#endif
