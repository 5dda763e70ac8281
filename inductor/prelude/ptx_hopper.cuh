// Thin wrappers over the PTX instructions of sm_90a: transaction barriers, the tensor copy engine
// (TMA), clusters and warpgroup matrix products. Barriers and tiles are shared addresses.
#ifndef REEL_PTX_HOPPER_CUH
#define REEL_PTX_HOPPER_CUH

#include "ptx.cuh"

namespace ptx
{

__device__ __forceinline__ void mbarrier_init(unsigned barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

// Makes initialised barriers visible to the copy engine and the cluster; synchronise after it.
__device__ __forceinline__ void fence_mbarrier_init()
{
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void mbarrier_arrive(unsigned barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the barrier with this address in block `rank` of the cluster.
__device__ __forceinline__ void mbarrier_arrive_cluster(unsigned barrier, unsigned rank)
{
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote];}"
                 :
                 : "r"(barrier), "r"(rank)
                 : "memory");
}

// Arrives, and holds the phase open until copies have delivered `bytes` more.
__device__ __forceinline__ void mbarrier_arrive_expect(unsigned barrier, unsigned bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(barrier), "r"(bytes)
                 : "memory");
}

// Arrives once this thread's earlier cp_async have landed. It counts as one of the usual arrivals.
__device__ __forceinline__ void mbarrier_arrive_after_copies(unsigned barrier)
{
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Waits for the end of the phase with this parity. On a fresh barrier parity 1 passes at once.
__device__ __forceinline__ void mbarrier_wait(unsigned barrier, unsigned parity)
{
    asm volatile("{.reg .pred done; again:"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again;}"
                 :
                 : "r"(barrier), "r"(parity)
                 : "memory");
}

// Orders this thread's ordinary shared-memory accesses before those of TMA and wgmma.
__device__ __forceinline__ void fence_proxy_async()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The same for global memory: what this thread has seen written, TMA then reads.
__device__ __forceinline__ void fence_proxy_async_global()
{
    asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Messages between blocks that run at once. A thread whose load_acquire sees an add_release also
// sees what came before that. The relaxed accesses order nothing, but each word is whole and fresh.
__device__ __forceinline__ void add_release(unsigned *counter, unsigned amount)
{
    asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(counter), "r"(amount) : "memory");
}

__device__ __forceinline__ unsigned load_acquire(const unsigned *counter)
{
    unsigned word;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(counter) : "memory");
    return word;
}

template <int Count>
__device__ __forceinline__ void load_relaxed(unsigned (&words)[Count], const unsigned *from)
{
    if constexpr (Count == 1)
        asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(words[0]) : "l"(from) : "memory");
    else if constexpr (Count == 2)
        asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];"
                     : "=r"(words[0]), "=r"(words[1])
                     : "l"(from)
                     : "memory");
    else
        asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(from)
                     : "memory");
}

template <int Count>
__device__ __forceinline__ void store_relaxed(unsigned *to, const unsigned (&words)[Count])
{
    if constexpr (Count == 2)
        asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};"
                     :
                     : "l"(to), "r"(words[0]), "r"(words[1])
                     : "memory");
    else
        asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
}

__device__ __forceinline__ void tma_prefetch_map(const void *map)
{
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

// Copies the map's box to shared memory. Coordinates go innermost first, one for each axis of the
// map; elements outside the tensor arrive as zeros and count towards the barrier's bytes.
__device__ __forceinline__ void tma_load(unsigned tile, const void *map, unsigned barrier, int x,
                                         int y)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4}], [%2];"
                 :
                 : "r"(tile), "l"(map), "r"(barrier), "r"(x), "r"(y)
                 : "memory");
}

__device__ __forceinline__ void tma_load(unsigned tile, const void *map, unsigned barrier, int x,
                                         int y, int z)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5}], [%2];"
                 :
                 : "r"(tile), "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

__device__ __forceinline__ void tma_load(unsigned tile, const void *map, unsigned barrier, int x,
                                         int y, int z, int w)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%3, %4, %5, %6}], [%2];"
                 :
                 : "r"(tile), "l"(map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

// Brings the box into L2.
__device__ __forceinline__ void tma_prefetch(const void *map, int x, int y, int z, int w)
{
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
                 :
                 : "l"(map), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

// A load by a map that walks over pixels, from (x, y) of `image` on. What arrives is the pixel
// `right` and `down` from each of those.
__device__ __forceinline__ void tma_load_pixels(unsigned tile, const void *map, unsigned barrier,
                                                int channel, int x, int y, int image,
                                                unsigned short right, unsigned short down)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col"
                 ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 :
                 : "r"(tile), "l"(map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image),
                   "h"(right), "h"(down)
                 : "memory");
}

__device__ __forceinline__ void tma_load_voxels(unsigned tile, const void *map, unsigned barrier,
                                                int channel, int x, int y, int z, int image,
                                                unsigned short right, unsigned short down,
                                                unsigned short deeper)
{
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
        :
        : "r"(tile), "l"(map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image),
          "h"(right), "h"(down), "h"(deeper)
        : "memory");
}

// Delivers the box, and its bytes to the barrier, in each block whose bit is set in `blocks`.
__device__ __forceinline__ void tma_load_multicast(unsigned tile, const void *map, unsigned barrier,
                                                   unsigned short blocks, int x, int y, int z)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%4, %5, %6}], [%2], %3;"
                 :
                 : "r"(tile), "l"(map), "r"(barrier), "h"(blocks), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

// Copies a box to global memory, leaving out the elements outside the tensor. With Keep, L2 evicts
// its lines last.
template <bool Keep>
__device__ __forceinline__ void tma_store(const void *map, unsigned tile, int x, int y, int z)
{
    if constexpr (Keep)
        asm volatile("{.reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy;"
                     "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint "
                     "[%0, {%2, %3, %4}], [%1], policy;}"
                     :
                     : "l"(map), "r"(tile), "r"(x), "r"(y), "r"(z)
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group "
                     "[%0, {%2, %3, %4}], [%1];"
                     :
                     : "l"(map), "r"(tile), "r"(x), "r"(y), "r"(z)
                     : "memory");
}

// Copies contiguous bytes without a map. Both addresses and the size are multiples of 16.
__device__ __forceinline__ void bulk_load(unsigned tile, const void *source, unsigned barrier,
                                          unsigned bytes)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];"
                 :
                 : "r"(tile), "l"(source), "r"(bytes), "r"(barrier)
                 : "memory");
}

__device__ __forceinline__ void bulk_store(void *to, unsigned tile, unsigned bytes)
{
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 :
                 : "l"(to), "r"(tile), "r"(bytes)
                 : "memory");
}

// A store that adds floats to those in global memory.
__device__ __forceinline__ void bulk_add(void *to, unsigned tile, unsigned bytes)
{
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
                 :
                 : "l"(to), "r"(tile), "r"(bytes)
                 : "memory");
}

// Closes this thread's group of stores.
__device__ __forceinline__ void tma_commit()
{
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until at most Pending groups are still reading their shared memory.
template <int Pending>
__device__ __forceinline__ void tma_wait_read()
{
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// The same, until they have also been written.
template <int Pending>
__device__ __forceinline__ void tma_wait()
{
    asm volatile("cp.async.bulk.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ __forceinline__ unsigned cluster_rank()
{
    unsigned rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// Joins every thread of the cluster that has not exited. It orders only what
// fence_mbarrier_init has released.
__device__ __forceinline__ void cluster_sync()
{
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// A thread of any block that loads the new count also sees what was written before it.
__device__ __forceinline__ void increment_releasing(unsigned *count)
{
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(count) : "memory");
}

__device__ __forceinline__ unsigned load_acquiring(const unsigned *count)
{
    unsigned value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(count) : "memory");
    return value;
}

// True in one lane of a converged warp.
__device__ __forceinline__ bool elect_one()
{
    unsigned elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

// A whole warpgroup trades registers with the block's pool. Count is a multiple of 8.
template <int Count>
__device__ __forceinline__ void registers_increase()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ __forceinline__ void registers_decrease()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

// Describes a wgmma operand whose rows are Swizzle bytes long, swizzled as TMA writes them.
// K-major: `stride` bytes separate groups of 8 rows, and `leading` is unused. MN-major: `stride`
// separates groups of 8 values of k, and `leading` separates slabs of Swizzle bytes along M or N.
// Adding n to a descriptor moves it on by 16n bytes.
template <int Swizzle = 128>
__device__ __forceinline__ unsigned long long wgmma_descriptor(unsigned tile, unsigned leading,
                                                               unsigned stride)
{
    static_assert(Swizzle == 128 || Swizzle == 64 || Swizzle == 32);
    constexpr unsigned long long mode = Swizzle == 128 ? 1 : Swizzle == 64 ? 2 : 3;
    const unsigned low = (tile & 0x3ffff) >> 4 | (leading >> 4) << 16;
    return low | static_cast<unsigned long long>(stride >> 4) << 32 | mode << 62;
}

// Comes before the first wgmma, and after ordinary code has touched registers that one uses.
__device__ __forceinline__ void wgmma_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ __forceinline__ void wgmma_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

template <typename T>
constexpr bool is_e5m2 = false;
template <>
inline constexpr bool is_e5m2<e5m2> = true;

// An instruction names each accumulator, so these macros list them for every width N.
// clang-format off
#define PTX_8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
                 "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define PTX_VALUES_16 PTX_8(0)
#define PTX_VALUES_32 PTX_VALUES_16, PTX_8(8)
#define PTX_VALUES_48 PTX_VALUES_32, PTX_8(16)
#define PTX_VALUES_64 PTX_VALUES_48, PTX_8(24)
#define PTX_VALUES_80 PTX_VALUES_64, PTX_8(32)
#define PTX_VALUES_96 PTX_VALUES_80, PTX_8(40)
#define PTX_VALUES_112 PTX_VALUES_96, PTX_8(48)
#define PTX_VALUES_128 PTX_VALUES_112, PTX_8(56)
#define PTX_VALUES_136 PTX_VALUES_128, "+f"(d[64]), "+f"(d[65]), "+f"(d[66]), "+f"(d[67])
#define PTX_VALUES_144 PTX_VALUES_128, PTX_8(64)
#define PTX_VALUES_160 PTX_VALUES_144, PTX_8(72)
#define PTX_VALUES_176 PTX_VALUES_160, PTX_8(80)
#define PTX_VALUES_192 PTX_VALUES_176, PTX_8(88)
#define PTX_VALUES_208 PTX_VALUES_192, PTX_8(96)
#define PTX_VALUES_224 PTX_VALUES_208, PTX_8(104)
#define PTX_VALUES_240 PTX_VALUES_224, PTX_8(112)
#define PTX_VALUES_256 PTX_VALUES_240, PTX_8(120)
#define PTX_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define PTX_NAMES_32 PTX_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define PTX_NAMES_48 PTX_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define PTX_NAMES_64 PTX_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define PTX_NAMES_80 PTX_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define PTX_NAMES_96 PTX_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define PTX_NAMES_112 PTX_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define PTX_NAMES_128 PTX_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define PTX_NAMES_136 PTX_NAMES_128 ",%64,%65,%66,%67"
#define PTX_NAMES_144 PTX_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define PTX_NAMES_160 PTX_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define PTX_NAMES_176 PTX_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define PTX_NAMES_192 PTX_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define PTX_NAMES_208 PTX_NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define PTX_NAMES_224 PTX_NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define PTX_NAMES_240 PTX_NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define PTX_NAMES_256 PTX_NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define PTX_WGMMA(n, types, accumulate, operands, ...) \
    asm volatile("{.reg .pred p; setp.ne.b32 p, %" #accumulate ", 0;" \
                 "wgmma.mma_async.sync.aligned.m64n" #n types \
                 " {" PTX_NAMES_##n "}, " operands ";}" : PTX_VALUES_##n : __VA_ARGS__)
#define PTX_WIDTH(n, ...) \
    if constexpr (2 * Count == n && is_bf16<T>) PTX_WGMMA(n, "k16.f32.bf16.bf16", __VA_ARGS__); \
    else if constexpr (2 * Count == n) PTX_WGMMA(n, "k16.f32.f16.f16", __VA_ARGS__)
#define PTX_FP8(n, ...) \
    if constexpr (2 * Count == n && is_e5m2<T>) PTX_WGMMA(n, "k32.f32.e5m2.e4m3", __VA_ARGS__); \
    else if constexpr (2 * Count == n && is_e5m2<B>) \
        PTX_WGMMA(n, "k32.f32.e4m3.e5m2", __VA_ARGS__); \
    else if constexpr (2 * Count == n && sizeof(T) == 1) \
        PTX_WGMMA(n, "k32.f32.e4m3.e4m3", __VA_ARGS__)
#define PTX_SS(n, i0, i1, i2, i3, i4) \
    PTX_FP8(n, i0, "%" #i1 ", %" #i2 ", p, 1, 1", "r"(int(accumulate)), "l"(a), "l"(b)); \
    else PTX_WIDTH(n, i0, "%" #i1 ", %" #i2 ", p, 1, 1, %" #i3 ", %" #i4, "r"(int(accumulate)), \
              "l"(a), "l"(b), "n"(int(TransposeA)), "n"(int(TransposeB)))
#define PTX_RS(n, i0, i1, i2, i3, i4, i5, i6) \
    PTX_FP8(n, i0, "{%" #i1 ", %" #i2 ", %" #i3 ", %" #i4 "}, %" #i5 ", p, 1, 1", \
            "r"(int(accumulate)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)); \
    else PTX_WIDTH(n, i0, "{%" #i1 ", %" #i2 ", %" #i3 ", %" #i4 "}, %" #i5 ", p, 1, 1, %" #i6, \
              "r"(int(accumulate)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), \
              "n"(int(TransposeB)))
// clang-format on

// Starts d[64xN] = a[64x16] b[16xN], plus d if `accumulate`, with N = 2 Count. An operand is
// K-major unless transposed. Thread t holds d[4j + 2h + e] at row 16(t/32) + (t%32)/4 + 8h and
// column 8j + 2(t%4) + e. With 8-bit reals the depth is 32, and b may have the other format.
template <typename T, bool TransposeA, bool TransposeB, typename B = T, int Count>
__device__ __forceinline__ void wgmma_ss(float (&d)[Count], unsigned long long a,
                                         unsigned long long b, bool accumulate)
{
    static_assert(Count == 8 || Count == 16 || (Count >= 32 && Count <= 72 && Count % 8 == 0) ||
                  Count == 68 || Count == 96 || Count == 128);
    static_assert(sizeof(T) == 2 || !(TransposeA || TransposeB || (is_e5m2<T> && is_e5m2<B>)));
    PTX_SS(16, 8, 9, 10, 11, 12);
    PTX_SS(32, 16, 17, 18, 19, 20);
    PTX_SS(64, 32, 33, 34, 35, 36);
    PTX_SS(80, 40, 41, 42, 43, 44);
    PTX_SS(96, 48, 49, 50, 51, 52);
    PTX_SS(112, 56, 57, 58, 59, 60);
    PTX_SS(128, 64, 65, 66, 67, 68);
    PTX_SS(136, 68, 69, 70, 71, 72);
    PTX_SS(144, 72, 73, 74, 75, 76);
    PTX_SS(192, 96, 97, 98, 99, 100);
    PTX_SS(256, 128, 129, 130, 131, 132);
}

// The same with `a` in registers, each warp's 16 rows laid out as for mma_m16n8k16, with two
// 8-bit reals in the place of each element.
template <typename T, bool TransposeB, typename B = T, int Count>
__device__ __forceinline__ void wgmma_rs(float (&d)[Count], const unsigned (&a)[4],
                                         unsigned long long b, bool accumulate)
{
    static_assert(Count % 8 == 0 && Count <= 128);
    PTX_RS(16, 8, 9, 10, 11, 12, 13, 14);
    PTX_RS(32, 16, 17, 18, 19, 20, 21, 22);
    PTX_RS(48, 24, 25, 26, 27, 28, 29, 30);
    PTX_RS(64, 32, 33, 34, 35, 36, 37, 38);
    PTX_RS(80, 40, 41, 42, 43, 44, 45, 46);
    PTX_RS(96, 48, 49, 50, 51, 52, 53, 54);
    PTX_RS(112, 56, 57, 58, 59, 60, 61, 62);
    PTX_RS(128, 64, 65, 66, 67, 68, 69, 70);
    PTX_RS(144, 72, 73, 74, 75, 76, 77, 78);
    PTX_RS(160, 80, 81, 82, 83, 84, 85, 86);
    PTX_RS(176, 88, 89, 90, 91, 92, 93, 94);
    PTX_RS(192, 96, 97, 98, 99, 100, 101, 102);
    PTX_RS(208, 104, 105, 106, 107, 108, 109, 110);
    PTX_RS(224, 112, 113, 114, 115, 116, 117, 118);
    PTX_RS(240, 120, 121, 122, 123, 124, 125, 126);
    PTX_RS(256, 128, 129, 130, 131, 132, 133, 134);
}

} // namespace ptx

#endif
