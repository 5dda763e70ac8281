/* The types that every part of reel's API shares. */
#ifndef REEL_TYPES_H
#define REEL_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Around each header's declarations: the library exports these and nothing else. */
/* clang-format off */
#ifdef __cplusplus
#define REEL_BEGIN_API _Pragma("GCC visibility push(default)") extern "C" {
#define REEL_END_API } _Pragma("GCC visibility pop")
#else
#define REEL_BEGIN_API _Pragma("GCC visibility push(default)")
#define REEL_END_API _Pragma("GCC visibility pop")
#endif
/* clang-format on */

typedef struct reel_context reel_context; /* a device, its named variables and the first error */
typedef struct reel_tape reel_tape;       /* one recorded computation */
typedef struct reel_tensor reel_tensor;   /* a value on a tape; recording computes nothing */
typedef struct reel_step reel_step;       /* a compiled tape; it may outlive the tape */

typedef enum {
    REEL_OK,
    REEL_INVALID,       /* a wrong argument, shape, index or order of calls */
    REEL_OUT_OF_MEMORY, /* on the host or the device */
    REEL_UNSUPPORTED,   /* this device or toolchain cannot do it */
    REEL_FILE_ERROR,    /* a file is missing, damaged or cannot be written */
    REEL_DEVICE_ERROR,  /* the device or one of its libraries failed */
    REEL_RANK_ERROR,    /* another rank failed, disagreed or never answered */
    REEL_INTERNAL,      /* a fault in reel */
} reel_status;

typedef enum {
    REEL_F32,
    REEL_F64,
    REEL_BF16,
    REEL_F16,
    REEL_I32,
    REEL_I64,
    REEL_BOOL,
    REEL_E4M3, /* 8-bit reals up to 448: PyTorch's float8_e4m3fn */
    REEL_E5M2, /* and up to 57344. A cast to either saturates, even from infinity */
    REEL_U8,
    REEL_I8,
    REEL_FP8 = REEL_E4M3, /* as a step's precision */
} reel_dtype;

/* How a variable is kept between runs. On a tape it has its declared dtype all the same. */
typedef enum { REEL_AS_DECLARED, REEL_IN_BF16, REEL_IN_8_BITS, REEL_IN_4_BITS } reel_storage;

#define REEL_MAX_RANK 8
#define REEL_MAX_SPATIAL_AXES 3 /* that a convolution, a pool or an interpolation works along */
typedef struct {
    int rank;
    int64_t sizes[REEL_MAX_RANK];
} reel_shape;

/* Some axes of a tensor. Negative ones count from the last. */
typedef struct {
    int count;
    int axes[REEL_MAX_RANK];
} reel_axes;

/* REEL_SHAPE(8, 768), REEL_SCALAR for the shape with no axes, and REEL_AXES(0, -1). */
#ifdef __cplusplus
extern "C++" {
template <typename List, typename Item, typename... Items>
inline List reel_list_of(Items... items)
{
    return List{static_cast<int>(sizeof...(items)), {static_cast<Item>(items)...}};
}
}
#define REEL_SHAPE(...) reel_list_of<reel_shape, int64_t>(__VA_ARGS__)
#define REEL_SCALAR reel_shape()
#define REEL_AXES(...) reel_list_of<reel_axes, int>(__VA_ARGS__)
#else
#define REEL_SHAPE(...)                                                                            \
    ((reel_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define REEL_SCALAR ((reel_shape){0, {0}})
#define REEL_AXES(...)                                                                             \
    ((reel_axes){(int)(sizeof((int[]){__VA_ARGS__}) / sizeof(int)), {__VA_ARGS__}})
#endif

/* Options go in a struct, where zero means the default; a NULL pointer means all defaults. Leave
 * the `reserved` room zero. Where a number's default is not zero, REEL_ZERO asks for a true zero,
 * and REEL_EXACTLY passes on a value that may be zero. */
#define REEL_ZERO 2.2250738585072014e-308
#define REEL_EXACTLY(value) ((value) == 0 ? REEL_ZERO : (value))

/* Options as an argument, in C and in C++: REEL_OPTIONS(reel_linear_options, .no_bias = true). In
 * C++ the fields must come in their struct's order, and the pointer lasts only for the statement.
 */
/* clang-format off */
#ifdef __cplusplus
extern "C++" {
template <typename Options>
inline const Options *reel_address_of(const Options &options)
{
    return &options;
}
}
#define REEL_OPTIONS(type, ...)                                                                    \
    reel_address_of([&] {                                                                          \
        _Pragma("GCC diagnostic push")                                                             \
        _Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\"")                         \
        return __extension__ type{__VA_ARGS__};                                                    \
        _Pragma("GCC diagnostic pop")                                                              \
    }())
#else
#define REEL_OPTIONS(type, ...) (&(const type){__VA_ARGS__})
#endif
/* clang-format on */

/* How a variable starts. Make one with a reel_init_* function. In options, all zero means the
 * layer's usual start. */
typedef struct {
    int kind;
    double a, b;
} reel_init;

#endif
