/* A variable's first values. They depend on the seed, the name and the element's index alone, and
 * have the same bits on every machine and device. */
#pragma once

#include "runtime/variables/waiting.h"

bool write_initial_values(device *on, uint64_t seed, const variable *which, void *memory);

/* The same values, but only a rank's part of them. */
bool write_initial_part(tensor_window to, uint64_t seed, const variable *which);
