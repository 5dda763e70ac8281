/* The seed of cuDNN's dropout, from this run's key and the op's stream, and then zeros. */
#ifndef REEL_ATTENTION_SEED_CUH
#define REEL_ATTENTION_SEED_CUH

struct attention_seed_arguments {
    u64 *seed;
    const u64 *key;
    u64 stream;
};

#define ATTENTION_SEED_KERNEL(name)                                                                \
    extern "C" __global__ void name(const __grid_constant__ attention_seed_arguments a)            \
    {                                                                                              \
        wait_for_producers();                                                                      \
        a.seed[threadIdx.x] = threadIdx.x == 0 ? random_seed(*a.key, a.stream) : 0;                \
    }

#endif
