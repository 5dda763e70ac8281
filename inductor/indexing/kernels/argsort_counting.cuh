// Sorts integers from 0 to KEYS - 1, such as the choices of a router, in one launch. Each key has a
// block, which reads the whole row twice: to count what comes before it, and to list its places.
//
// Parameters, beside those of sort_keys.h:
//     KEYS, WARPS           how many values there may be, and the warps of a block
//     a->values, a->output  the input, and the order

INLINE void run(const arguments *a)
{
    __shared__ int smaller_in[WARPS];
    __shared__ int equal_in[WARPS];
    const i64 row = blockIdx.x / KEYS;
    const int key = blockIdx.x % KEYS, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int turns = (LENGTH + WARPS * 32 - 1) / (WARPS * 32), first = warp * turns * 32 + lane;
    const auto key_at = [&](int place) {
        return place < LENGTH ? (int)a->values[VALUE_ROW(row) + place * VALUE_STEP] : KEYS;
    };

    int smaller = 0, equal = 0;
#pragma unroll 16
    for (int turn = 0; turn < turns; turn++) {
        const int found = key_at(first + turn * 32);
        smaller += found < key;
        equal += found == key;
    }
#pragma unroll
    for (int apart = 16; apart > 0; apart /= 2) {
        smaller += __shfl_xor_sync(~0U, smaller, apart);
        equal += __shfl_xor_sync(~0U, equal, apart);
    }
    if (lane == 0) {
        smaller_in[warp] = smaller;
        equal_in[warp] = equal;
    }
    __syncthreads();

    static_assert(WARPS == 32);
    int rank = smaller_in[lane] + (lane < warp ? equal_in[lane] : 0);
#pragma unroll
    for (int apart = 16; apart > 0; apart /= 2)
        rank += __shfl_xor_sync(~0U, rank, apart);
    // Loads cannot pass the stores, so they go first, a word's worth of turns at a time.
    for (int done = 0; done < turns; done += 32) {
        const int count = min(turns - done, 32);
        u32 hits = 0;
#pragma unroll 16
        for (int i = 0; i < count; i++)
            hits |= (u32)(key_at(first + (done + i) * 32) == key) << i;
        for (int i = 0; i < count; i++) {
            const u32 votes = __ballot_sync(~0U, hits >> i & 1);
            const int own = rank + __popc(votes & ((1U << lane) - 1));
            if (hits >> i & 1)
                a->output[ORDER_ROW(row) + own * ORDER_STEP] = first + (done + i) * 32;
            rank += __popc(votes);
        }
    }
}
