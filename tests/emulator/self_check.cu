// Checks the emulator on small kernels: right ones must give right answers, wrong ones must show.
#include "prelude.cuh"
#include "ptx_hopper.cuh"

static int failures;

#define CHECK(condition)                                                                           \
    ((condition) ? 0 : (printf("line %d: %s\n", __LINE__, #condition), ++failures))

static bool says(const char *failure, const char *part)
{
    return failure && strstr(failure, part);
}

template <bool Synchronised>
__global__ void sum_in_block(float *sums)
{
    __shared__ float partial[4];
    float sum = threadIdx.x + blockIdx.x;
    for (int flip = 16; flip; flip /= 2)
        sum += __shfl_xor_sync(~0U, sum, flip);
    if (threadIdx.x % 32 == 0)
        partial[threadIdx.x / 32] = sum;
    if (Synchronised)
        __syncthreads();
    if (threadIdx.x == 0)
        sums[blockIdx.x] = partial[0] + partial[1] + partial[2] + partial[3];
}

static void check_barriers()
{
    float sums[2];
    CHECK(!emulator::launch({2, 128}, [&] { sum_in_block<true>(sums); }));
    CHECK(sums[0] == 8128 && sums[1] == 8256);
    CHECK(!emulator::launch({2, 128}, [&] { sum_in_block<false>(sums); }));
    CHECK(isnan(sums[0]));
    CHECK(says(emulator::launch({1, 64}, [] { ptx::barrier_sync(1 + threadIdx.x / 32, 64); }),
               "threads 32 to 63 wait at barrier 0x2"));
}

static void check_spinning()
{
    int turn = 2;
    auto take_turns = [&] {
        while (turn != int(blockIdx.x))
            __nanosleep(10);
        turn--;
    };
    CHECK(!emulator::launch({3, 1}, take_turns) && turn == -1);
    CHECK(says(emulator::launch({3, 1}, take_turns), "spin loop"));
}

// c = a b, all 64 x 64 and row-major.
alignas(16) static bf16 a[64][64], b[64][64];
static float c[2][64][64];

static bool is_product(int copy)
{
    for (int i = 0; i < 64 * 64; i++) {
        float sum = 0;
        for (int k = 0; k < 64; k++)
            sum += from_bf16(a[i / 64][k]) * from_bf16(b[k][i % 64]);
        if (c[copy][i / 64][i % 64] != sum)
            return false;
    }
    return true;
}

__device__ void store_product(const float (&d)[32])
{
    for (int i = 0, t = threadIdx.x; i < 32; i++)
        c[blockIdx.x][t / 32 * 16 + t % 32 / 4 + i / 2 % 2 * 8][i / 4 * 8 + t % 4 * 2 + i % 2] =
            d[i];
}

template <bool Waits>
__global__ void multiply_with_mma()
{
    __shared__ __align__(16) bf16 tiles[2][64][64];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int i = 8 * threadIdx.x; i < 64 * 64; i += 8 * 128) {
        ptx::cp_async(ptx::shared_address(&tiles[0][i / 64][i % 64]), &a[i / 64][i % 64]);
        ptx::cp_async(ptx::shared_address(&tiles[1][i / 64][i % 64]), &b[i / 64][i % 64]);
    }
    ptx::cp_async_commit();
    ptx::cp_async_wait<Waits ? 0 : 1>();
    __syncthreads();
    float d[8][4] = {};
    for (int k = 0; k < 64; k += 16) {
        unsigned left[4], right[4];
        ptx::ldmatrix(left,
                      ptx::shared_address(&tiles[0][16 * warp + lane % 16][k + lane / 16 * 8]));
        for (int n = 0; n < 8; n += 2) {
            ptx::ldmatrix<true>(
                right, ptx::shared_address(&tiles[1][k + lane % 16][8 * n + lane / 16 * 8]));
            ptx::mma_m16n8k16<bf16>(d[n], left, right[0], right[1]);
            ptx::mma_m16n8k16<bf16>(d[n + 1], left, right[2], right[3]);
        }
    }
    store_product(reinterpret_cast<float(&)[32]>(d));
}

// Each block of a pair fetches one operand for both.
__global__ void multiply_with_wgmma(const void *map_a, const void *map_b, int expected_bytes)
{
    extern __shared__ __align__(1024) u8 shared[];
    const unsigned tiles = ptx::shared_address(shared), full = tiles + 16384;
    if (threadIdx.x == 0)
        ptx::mbarrier_init(full, 1);
    ptx::fence_mbarrier_init();
    ptx::cluster_sync();
    if (threadIdx.x == 0) {
        const unsigned rank = ptx::cluster_rank();
        ptx::mbarrier_arrive_expect(full, expected_bytes);
        ptx::tma_load_multicast(tiles + 8192 * rank, rank ? map_b : map_a, full, 3, 0, 0);
    }
    ptx::mbarrier_wait(full, 0);
    float d[32];
    for (int k = 0; k < 4; k++)
        ptx::wgmma_ss<bf16, false, true>(d, ptx::wgmma_descriptor(tiles + 32 * k, 0, 1024),
                                         ptx::wgmma_descriptor(tiles + 8192 + 2048 * k, 0, 1024),
                                         k > 0);
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>();
    store_product(d);
}

static void check_products()
{
    for (int i = 0; i < 64 * 64; i++) {
        a[i / 64][i % 64] = to_bf16(random_bits(1, i) % 9 - 4.0F);
        b[i / 64][i % 64] = to_bf16(random_bits(2, i) % 9 - 4.0F);
    }
    CHECK(!emulator::launch({1, 128}, [] { multiply_with_mma<true>(); }) && is_product(0));
    CHECK(!emulator::launch({1, 128}, [] { multiply_with_mma<false>(); }) && !is_product(0));

    alignas(64)
        emulator_tensor_map map_a = {a, {2, 128}, {64, 64}, {64, 64}, 2, 128, EMULATOR_BF16};
    alignas(64) emulator_tensor_map map_b = map_a;
    map_b.base = b;
    const emulator_grid pair = {2, 128, 16384 + 8, 2};
    CHECK(!emulator::launch(pair, [&] { multiply_with_wgmma(&map_a, &map_b, 16384); }));
    CHECK(is_product(0) && is_product(1));
    CHECK(says(emulator::launch(pair, [&] { multiply_with_wgmma(&map_a, &map_b, 16400); }),
               "wait at mbarrier"));
}

static void check_halves()
{
    for (unsigned bits = 0; bits < 0x7c00; bits++)
        CHECK(pack_f16(widen_f16(bits), -widen_f16(bits)) == (bits | (bits | 0x8000) << 16));
    CHECK(widen_f16(0x3c00) == 1 && widen_f16(1) == 0x1p-24F);
    CHECK(round_f16(2049) == 2048 && round_f16(2051) == 2052 && isinf(round_f16(65520)));
}

int main()
{
    check_barriers();
    check_spinning();
    check_products();
    check_halves();
    return failures != 0;
}
