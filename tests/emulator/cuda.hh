// CUDA's built-in variables and functions, for kernel source that is compiled for the CPU.
#ifndef REEL_TESTS_EMULATOR_CUDA_HH
#define REEL_TESTS_EMULATOR_CUDA_HH

#include "tests/emulator/emulator.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __cluster_dims__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(fact) ((fact) ? (void)0 : emulator_fail("%s does not hold", #fact))

#define threadIdx (emulator_here.thread)
#define blockIdx (emulator_here.block)
#define blockDim (emulator_here.threads)
#define gridDim (emulator_here.blocks)
constexpr int warpSize = 32;

namespace emulator
{

// `compile` turns each __shared__ variable into the one member of a struct.
template <typename Declaration>
Declaration &static_shared()
{
    static char identity;
    return *static_cast<Declaration *>(
        emulator_static_shared(&identity, sizeof(Declaration), alignof(Declaration)));
}

template <typename Declaration>
Declaration &dynamic_shared()
{
    return *static_cast<Declaration *>(emulator_dynamic_shared());
}

// For a C++ test: launch({blocks, threads, shared_bytes, cluster}, [&] { kernel(arguments); }).
template <typename Body>
[[nodiscard]] const char *launch(const emulator_grid &grid, const Body &body)
{
    return emulator_launch(
        &grid, [](const void *closure) { (*static_cast<const Body *>(closure))(); }, &body);
}

template <typename To, typename From>
To bits_as(From from)
{
    return __builtin_bit_cast(To, from);
}

template <typename T>
struct same {
    using type = T;
};

template <typename T>
T shuffle(unsigned mask, T value, int source)
{
    struct offer {
        T value, result;
        int source;
    } mine = {value, value, source};
    emulator_warp_meet(mask, &mine, [](void *const *lanes) {
        for (int lane = 0; lane < warpSize; lane++) {
            offer *taker = static_cast<offer *>(lanes[lane]);
            if (taker && lanes[taker->source])
                taker->result = static_cast<offer *>(lanes[taker->source])->value;
            else if (taker)
                memset(static_cast<void *>(&taker->result), 0xff, sizeof(T));
        }
    });
    return mine.result;
}

// Every lane gets `combine` over all the lanes' values.
template <typename T, typename Combine>
T reduce(unsigned mask, T value, Combine combine)
{
    struct offer {
        T value;
        Combine *combine;
    } mine = {value, &combine};
    emulator_warp_meet(mask, &mine, [](void *const *lanes) {
        offer *first = nullptr;
        for (int lane = 0; lane < warpSize; lane++) {
            offer *each = static_cast<offer *>(lanes[lane]);
            if (each && first)
                first->value = (*first->combine)(first->value, each->value);
            first = first ? first : each;
        }
        for (int lane = 0; lane < warpSize; lane++)
            if (lanes[lane])
                static_cast<offer *>(lanes[lane])->value = first->value;
    });
    return mine.value;
}

inline int lane()
{
    return static_cast<int>(threadIdx.x % warpSize);
}

} // namespace emulator

// clang-format off
#define VECTORS(name, T) \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(ushort, unsigned short) VECTORS(uchar, unsigned char) VECTORS(longlong, long long)
VECTORS(ulonglong, unsigned long long)
#undef VECTORS

inline void __syncthreads() { emulator_barrier(0, 0, true, false); }
inline int __syncthreads_count(int vote) { return emulator_barrier(0, 0, true, vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_count(!vote); }
inline void __syncwarp(unsigned mask = ~0U) { emulator_warp_meet(mask, nullptr, nullptr); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __nanosleep(unsigned) { emulator_sleep(); }
[[noreturn]] inline void __trap() { emulator_fail("trap"); }
inline size_t __cvta_generic_to_shared(const void *p) { return emulator_shared_address(p); }
inline void *__cvta_shared_to_generic(size_t at) { return emulator_shared_pointer(at, 0, 1); }

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize)
{ return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1))); }
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize)
{
    int lane = emulator::lane(), source = lane ^ flip;
    return emulator::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}
template <typename T> T __shfl_up_sync(unsigned mask, T value, int by, int width = warpSize)
{
    int lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width >= by ? lane - by : lane);
}
template <typename T> T __shfl_down_sync(unsigned mask, T value, int by, int width = warpSize)
{
    int lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width + by < width ? lane + by : lane);
}

#define REDUCTION(name, combined) \
    template <typename T> T __reduce_##name##_sync(unsigned mask, T value) \
    { return emulator::reduce(mask, value, [](T a, T b) -> T { return combined; }); }
REDUCTION(add, a + b) REDUCTION(min, a < b ? a : b) REDUCTION(max, a > b ? a : b)
REDUCTION(and, a & b) REDUCTION(or, a | b) REDUCTION(xor, a ^ b)
#undef REDUCTION

inline unsigned __ballot_sync(unsigned mask, int vote)
{ return __reduce_or_sync(mask, vote ? 1U << emulator::lane() : 0); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__ballot_sync(mask, !vote); }

// Fibers take turns, so every update is atomic.
#define ATOMIC(name, updated) \
    template <typename T> T atomic##name(T *at, typename emulator::same<T>::type value) \
    { T old = *at; *at = updated; return old; }
ATOMIC(Add, old + value) ATOMIC(Sub, old - value) ATOMIC(Exch, value)
ATOMIC(Min, old < value ? old : value) ATOMIC(Max, old > value ? old : value)
ATOMIC(And, old & value) ATOMIC(Or, old | value) ATOMIC(Inc, old >= value ? 0 : old + 1)
#undef ATOMIC
template <typename T>
T atomicCAS(T *at, typename emulator::same<T>::type expected, typename emulator::same<T>::type value)
{ T old = *at; *at = old == expected ? value : old; return old; }
#if __CUDA_ARCH__ >= 900
inline float2 atomicAdd(float2 *at, float2 add)
{ float2 old = *at; *at = {old.x + add.x, old.y + add.y}; return old; }
inline float4 atomicAdd(float4 *at, float4 add)
{ float4 old = *at; *at = {old.x + add.x, old.y + add.y, old.z + add.z, old.w + add.w}; return old; }
#endif

template <typename T> T __ldg(const T *at) { return *at; }
template <typename T> T __ldcg(const T *at) { return *at; }
template <typename T> T __ldcs(const T *at) { return *at; }
template <typename T> void __stcg(T *at, T value) { *at = value; }
template <typename T> void __stcs(T *at, T value) { *at = value; }

inline float __int_as_float(int x) { return emulator::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits_as<float>(x); }
inline int __float_as_int(float x) { return emulator::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }
inline int __float2int_rz(float x)
{ return x != x ? 0 : x >= 0x1p31F ? 0x7fffffff : x <= -0x1p31F ? -0x7fffffff - 1 : int(x); }
inline double __longlong_as_double(long long x) { return emulator::bits_as<double>(x); }
inline long long __double_as_longlong(double x) { return emulator::bits_as<long long>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(static_cast<int>(x)); }
inline int __ffsll(unsigned long long x) { return __builtin_ffsll(static_cast<long long>(x)); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline int __double2loint(double x) { return emulator::bits_as<long long>(x); }
inline int __double2hiint(double x) { return emulator::bits_as<long long>(x) >> 32; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks)
{
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= ((uint64_t{high} << 32 | low) >> 8 * (picks >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

template <typename A, typename B> auto min(A a, B b) { return b < a || a != a ? b + A() : a + B(); }
template <typename A, typename B> auto max(A a, B b) { return b > a || a != a ? b + A() : a + B(); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
// The C library keeps these names for itself.
#define __expf expf
#define __logf logf
#define __log2f log2f
// clang-format on

#include "tests/emulator/ptx.hh"

#endif
