/* Adds up the gradients of keys and values, where each of Job::parts blocks has made its own from
 * some of the queries. A thread does 16 bytes of a row.
 *
 * A Job has `key_parts` and `value_parts`, in which every head of keys has become that many. */
#ifndef REEL_ATTENTION_PARTS_CUH
#define REEL_ATTENTION_PARTS_CUH

#include "attention_fragment.cuh"

namespace attention
{

template <int Threads, typename Job>
INLINE void sum_parts(const Job &job)
{
    using element = typename Job::element;
    constexpr int width = 16 / sizeof(element);
    using piece = vec<element, width>;
    const int pieces = (job.key_size + job.value_size) / width;
    const i64 index = (i64)blockIdx.x * Threads + threadIdx.x, row = index / pieces;
    const int key = row % job.keys, head = row / job.keys % job.key_heads;
    const int batch = row / job.keys / job.key_heads;
    const bool of_values = index % pieces * width >= job.key_size;
    const int column = index % pieces * width - (of_values ? job.key_size : 0);
    const tensor<element> from = of_values ? job.value_parts : job.key_parts;
    const tensor<element> to = of_values ? job.dv : job.dk;
    if (batch >= job.batches || !to.data)
        return;
    f32 sums[width] = {};
    UNROLL
    for (int part = 0; part < Job::parts; part++) {
        const piece got = *(const piece *)(from.row(batch, head * Job::parts + part, key) + column);
        UNROLL
        for (int i = 0; i < width; i++)
            sums[i] += widen(got.at[i]);
    }
    piece sum;
    UNROLL
    for (int i = 0; i < width; i++)
        sum.at[i] = narrow<element>(sums[i]);
    *(piece *)(to.row(batch, head, key) + column) = sum;
}

} // namespace attention

#endif
