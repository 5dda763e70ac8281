/* Matmuls on the template matmul_plain.cuh, a GPU's last resort. */
#include "inductor/matmul/template.h"

#include <math.h>

enum { SIDE = 64, DEPTH = 16, THREADS = 256 };

static size_t shared_bytes(const matmul_problem *problem, const matmul_way *way)
{
    (void)problem, (void)way;
    return sizeof(double[2][DEPTH][SIDE + 1]);
}

static void offer(matmul_offers *offers)
{
    if (!matmul_has_patches(offers->problem))
        matmul_offer(offers, (matmul_way){&matmul_plain, SIDE, SIDE, DEPTH, .splits = 1,
                                          .cluster = 1, .microseconds = INFINITY});
}

static void launch_plain(site *at, const matmul_problem *problem, const matmul_way *way)
{
    product_writer self = begin_product(at, problem, way, "matmul_plain.cuh", (product_form){0}, 1);
    launch_block_per_tile(&self, THREADS);
}

const matmul_method matmul_plain = {"plain", offer, shared_bytes, launch_plain,
                                    .is_reference = true};
