/* Hands a few bytes from rank 0 to the other ranks, at the address that the launcher names. */
#pragma once

#include "dist/transport.h"

/* Every rank calls it. `data` is rank 0's, and is filled in on the others. */
bool rendezvous_share(void *data, size_t bytes, const deadline *wait);
