/* The command line of `reel bench`, `reel explain` and `reel save`. */
#pragma once

#include "apps/reel/workloads/workloads.h"

#include <stdlib.h>

enum { EXIT_USAGE = 2 };

typedef enum { FOR_BENCH = 1, FOR_EXPLAIN = 2, FOR_SAVE = 4 } command_kind;

typedef struct {
    char **names; /* of workloads that exist, and of .pt2 files */
    int name_count;
    const char *device;
    reel_options mesh; /* the counts of ranks alone */
    reel_compile_options compile;
    bool precision_given;
    reel_storage weights;
    lean_update lean;
    int steps; /* in a round */
    bool json, profile, in_order;
    const char *dump, *svg, *to, *checkpoint;
    bool help; /* which has been printed */
} request;

/* False after a complaint. It reorders argv. */
bool read_request(command_kind command, int argc, char **argv, request *out);

/* A context whose warnings and progress go to stderr. */
reel_context *open_for(const request *asked);

/* Records and compiles, in the device's usual precision unless one was asked for. */
reel_step *compile_for(reel_context *ctx, request *asked, const workload *chosen, recording *out);

/* Prints one line to stderr, and gives false. */
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
