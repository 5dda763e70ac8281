// The functions of inductor/prelude/ptx*.cuh in software. Defining those files' include guards
// keeps their inline assembly out.
#ifndef REEL_TESTS_EMULATOR_PTX_HH
#define REEL_TESTS_EMULATOR_PTX_HH

#define REEL_PTX_SCALAR_CUH
#define REEL_PTX_CUH
#define REEL_PTX_HOPPER_CUH

struct bf16;
struct f16;
template <int Fraction>
struct fp8;

// clang-format off
inline void wait_for_producers() {}
inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline float fast_inverse(float x) { return fabsf(x) > 0x1p126F ? 0 : 1 / x; }
inline float fast_sqrt(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : sqrtf(x); }
inline float fast_tanh(float x) { return tanhf(x); }
inline float widen_f16(unsigned short bits) { return emulator_widen(bits, EMULATOR_F16); }
inline unsigned pack_bf16(float low, float high)
{ return emulator_narrow(low, EMULATOR_BF16) | unsigned{emulator_narrow(high, EMULATOR_BF16)} << 16; }
inline unsigned pack_f16(float low, float high)
{ return emulator_narrow(low, EMULATOR_F16) | unsigned{emulator_narrow(high, EMULATOR_F16)} << 16; }
static inline unsigned narrow_fp8(float x, unsigned fraction);
static inline float widen_fp8(unsigned bits, unsigned fraction);
template <int Fraction> unsigned short pack_fp8(float low, float high)
{ return narrow_fp8(low, Fraction) | narrow_fp8(high, Fraction) << 8; }
template <int Fraction> float unpack_fp8(unsigned short pair, int which)
{ return widen_fp8(pair >> 8 * which, Fraction); }
inline float maximum_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float minimum_or_nan(float a, float b) { return a < b || a != a ? a : b; }

namespace ptx
{

template <typename T> inline constexpr bool is_bf16 = false;
template <> inline constexpr bool is_bf16<bf16> = true;
template <typename T> inline constexpr auto element = is_bf16<T> ? EMULATOR_BF16 : EMULATOR_F16;
template <> inline constexpr auto element<fp8<3>> = EMULATOR_E4M3;
template <> inline constexpr auto element<fp8<2>> = EMULATOR_E5M2;

inline unsigned shared_address(const void *pointer) { return emulator_shared_address(pointer); }
template <typename T> unsigned pack(float low, float high)
{ return is_bf16<T> ? pack_bf16(low, high) : pack_f16(low, high); }
inline unsigned half_of_word(unsigned long long word, bool upper) { return word >> 32 * upper; }
inline void launch_dependents() {}
inline void prefetch_l2(const void *) {}
template <int Count> void load_evicting(unsigned (&words)[Count], const void *from)
{ memcpy(words, __builtin_assume_aligned(from, 4 * Count), sizeof words); }
inline void store_evicting(void *to, const unsigned (&words)[4])
{ memcpy(__builtin_assume_aligned(to, 16), words, sizeof words); }

inline void barrier_sync(int barrier, int threads) { emulator_barrier(barrier, threads, true, false); }
inline void barrier_arrive(int barrier, int threads) { emulator_barrier(barrier, threads, false, false); }

template <bool Transpose = false, int Count> void ldmatrix(unsigned (&r)[Count], unsigned address)
{ emulator_move_matrices(r, Count, address, Transpose, false); }
template <bool Transpose = false, int Count> void stmatrix(unsigned address, const unsigned (&r)[Count])
{ emulator_move_matrices(const_cast<unsigned *>(r), Count, address, Transpose, true); }

inline void mma_m16n8k8(float (&d)[4], unsigned a0, unsigned a1, unsigned b)
{
    const unsigned a[] = {a0, a1};
    emulator_mma(d, a, &b, 8, EMULATOR_F16);
}
template <typename T> void mma_m16n8k16(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1)
{
    static_assert(__CUDA_ARCH__ >= 800 || !is_bf16<T>, "bf16 needs sm_80");
    const unsigned b[] = {b0, b1};
    emulator_mma(d, a, b, 16, element<T>);
}

inline void cp_async_commit() { emulator_commit(EMULATOR_COPIES); }
template <int Pending> void cp_async_wait() { emulator_wait(EMULATOR_COPIES, Pending); }
inline void cp_async(unsigned address, const void *source, int bytes = 16)
{ emulator_cp_async(address, source, 16, bytes); }

inline unsigned cluster_rank() { return emulator_here.cluster_rank; }
inline void cluster_sync() { emulator_cluster_sync(); }
inline void increment_releasing(unsigned *count) { __atomic_add_fetch(count, 1, __ATOMIC_RELEASE); }
inline unsigned load_acquiring(const unsigned *count) { return __atomic_load_n(count, __ATOMIC_ACQUIRE); }
inline bool elect_one() { return __ffs(__ballot_sync(~0U, true)) - 1 == emulator::lane(); }
template <int Count> void registers_increase() {}
template <int Count> void registers_decrease() {}

inline void mbarrier_init(unsigned barrier, int arrivals) { emulator_mbarrier_init(barrier, arrivals); }
inline void fence_mbarrier_init() {}
inline void fence_proxy_async() {}
inline void mbarrier_arrive(unsigned barrier) { emulator_mbarrier_arrive(barrier, cluster_rank(), 0); }
inline void mbarrier_arrive_cluster(unsigned barrier, unsigned rank)
{ emulator_mbarrier_arrive(barrier, rank, 0); }
inline void mbarrier_arrive_expect(unsigned barrier, unsigned bytes)
{ emulator_mbarrier_arrive(barrier, cluster_rank(), bytes); }
inline void mbarrier_arrive_after_copies(unsigned barrier)
{ cp_async_commit(), cp_async_wait<0>(), mbarrier_arrive(barrier); }
inline void mbarrier_wait(unsigned barrier, unsigned parity) { emulator_mbarrier_wait(barrier, parity); }

inline void fence_proxy_async_global() {}
inline void add_release(unsigned *counter, unsigned amount) { *counter += amount; }
inline unsigned load_acquire(const unsigned *counter) { return emulator_sleep(), *counter; }
template <int Count> void load_relaxed(unsigned (&words)[Count], const unsigned *from)
{ emulator_sleep(), memcpy(words, __builtin_assume_aligned(from, 4 * Count), sizeof words); }
template <int Count> void store_relaxed(unsigned *to, const unsigned (&words)[Count])
{ memcpy(__builtin_assume_aligned(to, 4 * Count), words, sizeof words); }

inline void tma_prefetch_map(const void *) {}
inline void tma_prefetch(const void *, int, int, int, int) {}
template <typename... At>
void tma_load_multicast(unsigned tile, const void *map, unsigned barrier, unsigned short blocks, At... at)
{
    const emulator_transfer box = {tile, map, sizeof...(At), {int(at)...}, nullptr, 0, 0, {}};
    emulator_tma_load(&box, barrier, blocks);
}
template <typename... At> void tma_load(unsigned tile, const void *map, unsigned barrier, At... at)
{ tma_load_multicast(tile, map, barrier, 1 << cluster_rank(), at...); }
inline void tma_load_pixels(unsigned tile, const void *map, unsigned barrier, int channel, int x, int y,
                            int image, unsigned short right, unsigned short down)
{
    const emulator_transfer box = {tile, map, 4, {channel, x, y, image}, nullptr, 0, 1, {right, down}};
    emulator_tma_load(&box, barrier, 1 << cluster_rank());
}
inline void tma_load_voxels(unsigned tile, const void *map, unsigned barrier, int channel, int x, int y, int z,
                            int image, unsigned short right, unsigned short down, unsigned short deeper)
{
    const emulator_transfer box = {tile, map, 5, {channel, x, y, z, image}, nullptr, 0, 1, {right, down, deeper}};
    emulator_tma_load(&box, barrier, 1 << cluster_rank());
}
template <bool Keep, typename... At> void tma_store(const void *map, unsigned tile, At... at)
{
    const emulator_transfer box = {tile, map, sizeof...(At), {int(at)...}, nullptr, 0, 0, {}};
    emulator_tma_store(&box);
}
inline void bulk_load(unsigned tile, const void *source, unsigned barrier, unsigned bytes)
{
    const emulator_transfer row = {tile, nullptr, 0, {}, const_cast<void *>(source), bytes, 0, {}};
    emulator_tma_load(&row, barrier, 1 << cluster_rank());
}
inline void bulk_store(void *to, unsigned tile, unsigned bytes)
{
    const emulator_transfer row = {tile, nullptr, 0, {}, to, bytes, 0, {}};
    emulator_tma_store(&row);
}
inline void bulk_add(void *to, unsigned tile, unsigned bytes)
{
    const emulator_transfer row = {tile, nullptr, 0, {}, to, bytes, 0, {}, true};
    emulator_tma_store(&row);
}
inline void tma_commit() { emulator_commit(EMULATOR_STORES); }
template <int Pending> void tma_wait_read() { emulator_wait(EMULATOR_STORES, Pending); }
template <int Pending> void tma_wait() { tma_wait_read<Pending>(); }

template <int Swizzle = 128>
unsigned long long wgmma_descriptor(unsigned tile, unsigned leading, unsigned stride)
{
    constexpr uint64_t mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : 3;
    return (tile & 0x3ffff) >> 4 | (leading >> 4) << 16 | uint64_t{stride >> 4} << 32 | mode << 62;
}
inline void wgmma_fence() {}
inline void wgmma_commit() { emulator_commit(EMULATOR_PRODUCTS); }
template <int Pending> void wgmma_wait() { emulator_wait(EMULATOR_PRODUCTS, Pending); }
template <typename T, int Count> void pin_registers(T (&)[Count]) {}

template <typename T, bool TransposeA, bool TransposeB, typename B = T, int Count>
void wgmma_ss(float (&d)[Count], unsigned long long a, unsigned long long b, bool accumulate)
{
    const emulator_product product = {
        d, 2 * Count, element<T>, accumulate, TransposeA, TransposeB, false, a, b, {}, element<B>};
    emulator_wgmma(&product);
}
template <typename T, bool TransposeB, typename B = T, int Count>
void wgmma_rs(float (&d)[Count], const unsigned (&a)[4], unsigned long long b, bool accumulate)
{
    const emulator_product product = {
        d, 2 * Count, element<T>, accumulate, false, TransposeB, true, 0, b, {a[0], a[1], a[2], a[3]},
        element<B>};
    emulator_wgmma(&product);
}
// clang-format on

} // namespace ptx

#endif
