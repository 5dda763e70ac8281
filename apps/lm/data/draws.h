/* The random choices about data. Each is a pure function of a key, so resuming needs no state. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t seed, stream, index;
} batch_key;

/* One step of SplitMix64, folding `word` into `state`. */
uint64_t scramble(uint64_t state, uint64_t word);
/* What stands at `place` once the numbers below `count` are shuffled by `state`. */
int64_t shuffled(uint64_t state, int64_t count, int64_t place);
