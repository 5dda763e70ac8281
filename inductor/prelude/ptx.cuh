// Thin wrappers over the PTX instructions that templates use on every GPU. With ptx_hopper.cuh
// this is all their inline assembly, so a CPU build can supply the same functions instead.
#ifndef REEL_PTX_CUH
#define REEL_PTX_CUH

struct bf16;
struct f16;

namespace ptx
{

template <typename T>
inline constexpr bool is_bf16 = false;
template <>
inline constexpr bool is_bf16<bf16> = true;

// Shared memory is addressed by 32-bit offsets, as the instructions take them.
__device__ __forceinline__ unsigned shared_address(const void *pointer)
{
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Rounds two floats to T; `low` takes the lower half of the word.
template <typename T>
__device__ __forceinline__ unsigned pack(float low, float high)
{
    unsigned word;
#if __CUDA_ARCH__ >= 800
    if constexpr (is_bf16<T>)
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    else
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
#else
    static_assert(!is_bf16<T>, "bf16 needs sm_80");
    asm("{.reg .f16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(word)
        : "f"(low), "f"(high));
#endif
    return word;
}

// The compiler cannot narrow the load of `word` through this, as it would through a shift.
__device__ __forceinline__ unsigned half_of_word(unsigned long long word, bool upper)
{
    unsigned low, high;
    asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(word));
    return upper ? high : low;
}

// Barriers 1 to 15 join `threads` threads, a multiple of 32; __syncthreads() uses barrier 0.
__device__ __forceinline__ void barrier_sync(int barrier, int threads)
{
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

__device__ __forceinline__ void barrier_arrive(int barrier, int threads)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Loads four 8x8 matrices of 16-bit values. Lanes 8i to 8i+7 give the row addresses of matrix i;
// lane l receives elements 2(l%4) and 2(l%4)+1 of its row l/4, or of that column if Transpose.
template <bool Transpose = false>
__device__ __forceinline__ void ldmatrix(unsigned (&r)[4], unsigned address)
{
    if constexpr (Transpose)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(address)
                     : "memory");
}

// The inverse of ldmatrix. Needs sm_90.
template <bool Transpose = false>
__device__ __forceinline__ void stmatrix(unsigned address, const unsigned (&r)[4])
{
    if constexpr (Transpose)
        asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(address), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                     : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(address), "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                     : "memory");
}

// d[16x8] += a[16x8] b[8x8] in f16, the widest step of sm_75.
__device__ __forceinline__ void mma_m16n8k8(float (&d)[4], unsigned a0, unsigned a1, unsigned b)
{
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a0), "r"(a1), "r"(b));
}

// d[16x8] += a[16x16] b[16x8]. On sm_75 T must be f16.
template <typename T>
__device__ __forceinline__ void mma_m16n8k16(float (&d)[4], const unsigned (&a)[4], unsigned b0,
                                             unsigned b1)
{
#if __CUDA_ARCH__ >= 800
    if constexpr (is_bf16<T>)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
    else
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    static_assert(!is_bf16<T>, "bf16 needs sm_80");
    mma_m16n8k8(d, a[0], a[1], b0);
    mma_m16n8k8(d, a[2], a[3], b1);
#endif
}

// Starts copying 16 aligned bytes to shared memory, of which those past `bytes` become zero and
// are not read. Before sm_80 the copy is synchronous.
__device__ __forceinline__ void cp_async(unsigned address, const void *source, int bytes = 16)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(address), "l"(source), "r"(bytes)
                 : "memory");
#else
    void *target = __cvta_shared_to_generic(address);
    if (bytes == 16)
        *static_cast<uint4 *>(target) = *static_cast<const uint4 *>(source);
    else
        for (int i = 0; i < 16; i++)
            static_cast<char *>(target)[i] = i < bytes ? static_cast<const char *>(source)[i] : 0;
#endif
}

__device__ __forceinline__ void cp_async_commit()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most Pending of this thread's committed groups are unfinished.
template <int Pending>
__device__ __forceinline__ void cp_async_wait()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

__device__ __forceinline__ void prefetch_l2(const void *pointer)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(pointer));
}

// Loads two or four words, whose lines L2 then evicts first. Needs sm_80.
template <int Count>
__device__ __forceinline__ void load_evicting(unsigned (&words)[Count], const void *from)
{
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    if constexpr (Count == 2)
        asm volatile("ld.global.L2::cache_hint.v2.u32 {%0, %1}, [%2], %3;"
                     : "=r"(words[0]), "=r"(words[1])
                     : "l"(from), "l"(policy)
                     : "memory");
    else
        asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(from), "l"(policy)
                     : "memory");
}

// The same for a store of four words.
__device__ __forceinline__ void store_evicting(void *to, const unsigned (&words)[4])
{
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// Lets the next kernel's blocks start, and wait for this one, once every block has said so.
__device__ __forceinline__ void launch_dependents()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Hides these registers' values from the compiler, so that it cannot move their uses out of a loop,
// or across a wgmma_fence or wgmma_wait.
template <int Count>
__device__ __forceinline__ void pin_registers(float (&r)[Count])
{
#pragma unroll
    for (int i = 0; i < Count; i++)
        asm volatile("" : "+f"(r[i])::"memory");
}

template <int Count>
__device__ __forceinline__ void pin_registers(unsigned (&r)[Count])
{
#pragma unroll
    for (int i = 0; i < Count; i++)
        asm volatile("" : "+r"(r[i])::"memory");
}

} // namespace ptx

#endif
