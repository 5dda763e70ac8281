/* What the rules expect of a card. Times are in microseconds, and rates are for each microsecond.
 */
#pragma once

#include "device/target.h"

typedef struct {
    /* The figures were measured on this kind of card. Otherwise they only rank the templates among
     * themselves: the vendor's library comes first, and a template has to win a contest. */
    bool fitted;
    double launch_time;
    double processor_flop_rate; /* of one multiprocessor, in 16 bits */
    double memory_byte_rate;
    double combining_time;     /* of the kernel that adds up splits, without its bytes */
    double least_bundled_time; /* of a product's arithmetic and bytes; below it latency is all */
    /* A product that fills between these shares of L2 is worth keeping there for its reader. */
    double least_cached_share, most_cached_share;
    struct {
        double shortest_tile_time;
        double shortest_gathering_step; /* estimated from the producer's instructions */
        double element_time,
            element_op_time; /* to finish a result, and for each op fused onto it */
        double pair_slowdown, pair_start_time; /* of two blocks that share their loads */
    } hopper;
    struct {
        double start_time, step_time;         /* a step is one tile of k */
        double load_time, unaligned_slowdown; /* for an element of an operand */
        double slowdown;                      /* against processor_flop_rate */
        double large_slowdown;                /* the same, where a warp has 64 by 64 */
        double element_time;                  /* to finish a result */
    } mma;
    struct {
        double start_time, narrow_slowdown; /* with a 16-bit result */
        double unaligned_start_time, unaligned_flop_slowdown, unaligned_byte_slowdown;
        double epilogue_time; /* of the pass that follows it, without its bytes */
    } vendor;
} card_costs;

card_costs costs_of_card(const target *on);
