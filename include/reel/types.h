/* The types that every part of reel's API shares. */
#ifndef REEL_TYPES_H
#define REEL_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

typedef enum { REEL_F32, REEL_F64, REEL_BF16, REEL_F16, REEL_I32, REEL_I64, REEL_BOOL } reel_dtype;

#define REEL_MAX_RANK 8
typedef struct {
    int rank;
    int64_t sizes[REEL_MAX_RANK];
} reel_shape;
#define REEL_SHAPE(...)                                                                            \
    ((reel_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define REEL_SCALAR ((reel_shape){0, {0}})

/* How a variable starts. Make one with a reel_init_* function. */
typedef struct {
    int kind;
    double a, b;
} reel_init;

#endif
