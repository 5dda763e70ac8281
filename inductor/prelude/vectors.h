/* Vectors of VECTOR_BYTES for the CPU's templates, which first define `real` and its REAL_BYTES. */
#ifndef REEL_VECTORS_H
#define REEL_VECTORS_H

typedef real lanes __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
#define LANES (VECTOR_BYTES / REAL_BYTES)

#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif
#define EACH_BELOW(i, count)                                                                       \
    UNROLLED                                                                                       \
    for (int i = 0; i < (count); i++)

/* Only in a function marked so does add_product round once, where the processor can. */
#ifdef __clang__
#define MULTIPLIES static __attribute__((noinline))
#else
#define MULTIPLIES static __attribute__((noinline, optimize("fp-contract=fast")))
#endif

/* For a factor that is used once, which AVX-512 broadcasts within the same instruction. */
INLINE lanes add_lone_product(lanes sum, real factor, lanes by)
{
#pragma STDC FP_CONTRACT ON
    return sum + factor * by;
}

/* Left to choose the instruction's form, gcc moves the sums from register to register. */
INLINE lanes add_product(lanes sum, real factor, lanes by)
{
#if defined(__FMA__) && (VECTOR_BYTES < 64 || defined(__AVX512F__))
    if (__builtin_types_compatible_p(real, f32)) {
        __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(factor - (lanes){0}), "v"(by));
        return sum;
    }
#endif
    return add_lone_product(sum, factor, by);
}

/* clang-format off */
#define LIST_2(f, d, j) f(d, j), f(d, (j) + 1)
#define LIST_4(f, d, j) LIST_2(f, d, j), LIST_2(f, d, (j) + 2)
#define LIST_8(f, d, j) LIST_4(f, d, j), LIST_4(f, d, (j) + 4)
#define LIST_16(f, d, j) LIST_8(f, d, j), LIST_8(f, d, (j) + 8)
/* clang-format on */
#if LANES == 16
#define LIST_LANES LIST_16
#elif LANES == 8
#define LIST_LANES LIST_8
#elif LANES == 4
#define LIST_LANES LIST_4
#else
#define LIST_LANES LIST_2
#endif

/* Lane j of the result is lane f(d, j) of a and b side by side. */
#ifdef __clang__
#define shuffled(a, b, f, d) __builtin_shufflevector(a, b, LIST_LANES(f, d, 0))
#else
typedef __typeof__(__builtin_choose_expr(REAL_BYTES == 4, (i32)0, (i64)0)) lane_number;
typedef lane_number lane_numbers __attribute__((vector_size(VECTOR_BYTES)));
#define shuffled(a, b, f, d) __builtin_shuffle(a, b, (lane_numbers){LIST_LANES(f, d, 0)})
#endif

/* Rows that lie d apart trade runs of d lanes. */
#define UPPER_ROW(d, j) ((j) & (d) ? LANES + (j) - (d) : (j))
#define LOWER_ROW(d, j) ((j) & (d) ? LANES + (j) : ((j) + (d)) % LANES)
#define TRADE_RUNS(rows, d)                                                                        \
    EACH_BELOW (pair, (d) < LANES ? LANES / 2 : 0) {                                               \
        const int i = pair / (d)*2 * (d) + pair % (d);                                             \
        const lanes upper = (rows)[i], lower = (rows)[i + (d)];                                    \
        (rows)[i] = shuffled(upper, lower, UPPER_ROW, d);                                          \
        (rows)[i + (d)] = shuffled(upper, lower, LOWER_ROW, d);                                    \
    }

/* Writes a square's columns as rows that lie `pitch` apart. */
INLINE void store_transposed(real *to, i64 pitch, lanes *rows)
{
    TRADE_RUNS(rows, 8)
    TRADE_RUNS(rows, 4)
    TRADE_RUNS(rows, 2)
    TRADE_RUNS(rows, 1)
    EACH_BELOW (i, LANES)
        *(lanes *)(to + i * pitch) = rows[i];
}

#endif
