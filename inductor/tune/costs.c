/* One row of costs for each kind of card that has been measured. */
#include "inductor/tune/costs.h"

/* An H100 80GB HBM3, from the logs of `reel bench matmuls --mode max-autotune`. */
static const card_costs h100 = {
    .fitted = true,
    .launch_time = 1.2,
    .processor_flop_rate = 5.5e6,
    .memory_byte_rate = 2.5e6,
    .combining_time = 2,
    .least_bundled_time = 2,
    .least_cached_share = 0.1,
    .most_cached_share = 0.4,
    .hopper = {.shortest_tile_time = 0.35,
               .shortest_gathering_step = 0.45,
               .element_time = 8e-5,
               .element_op_time = 4e-6,
               .pair_slowdown = 0.99,
               .pair_start_time = 0.1},
    .mma = {.start_time = 0.2,
            .step_time = 0.15,
            .load_time = 5e-5,
            .unaligned_slowdown = 1.5,
            .slowdown = 2,
            .large_slowdown = 1.45,
            .element_time = 1e-4},
    .vendor = {.start_time = 3.2,
               .narrow_slowdown = 1.12,
               .unaligned_start_time = 6.5,
               .unaligned_flop_slowdown = 6,
               .unaligned_byte_slowdown = 2,
               .epilogue_time = 1.5},
};

card_costs costs_of_card(const target *on)
{
    card_costs costs = h100;
    costs.fitted = on->sm == 90 && on->has_wgmma;
    return costs;
}
