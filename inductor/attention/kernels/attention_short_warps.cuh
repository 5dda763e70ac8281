/* The backward pass in one visit to each score, for heads with so few queries that one block holds
 * them all. Each warp owns 16 queries and makes their gradient. It leaves a tile's weights and
 * score gradients in shared memory, from which the block makes the whole gradients of that tile's
 * keys and values. So every operand is read once, which is all that short sequences have time for.
 *
 * A block keeps to one head, and may take several batch entries in turn. With Job::holds_sums each
 * of a thread's scores adds to the same element of a learned tensor in all of them, and those sums
 * stay in registers until the end. */
#ifndef REEL_ATTENTION_SHORT_WARPS_CUH
#define REEL_ATTENTION_SHORT_WARPS_CUH

#include "attention_warps.cuh"

namespace attention
{

template <typename Job>
struct short_memory : warp_memory<Job> {
    using element = typename Job::element;

    /* What multiplies each resident operand: the scores' gradients, and the weights. */
    alignas(16) element factors[2][block_rows<Job>][pitch<element, Job::columns>];
};

template <typename Job>
struct all_gradients : query_gradient<Job> {
    using element = typename Job::element;
    using queries = query_gradient<Job>;
    using queries::count, queries::item, queries::job, queries::queries;

    METHOD void step(warp_tiles<Job> &tiles, const tile &in, short_memory<Job> &memory,
                     f32 (&sums)[count])
    {
        f32 values[2][count];
        this->differentiate(tiles, in, values[1], values[0]);
        UNROLL
        for (int n = 0; n < 2; n++) {
            UNROLL
            for (int i = 0; i < count; i += 2)
                *(u32 *)&memory.factors[n][this->row(half_of(i))][quad_column() + offset_of(i)] =
                    pack<element>(values[n][i], values[n][i + 1]);
        }
        tiles.template accumulate<0>(this->dq, values[0]);
        if constexpr (Job::holds_sums) {
            UNROLL
            for (int i = 0; i < count; i++)
                sums[i] += this->shares[i][0].addend;
        } else {
            this->template learn<true>(in);
        }
    }

    /* For 16 keys of the tile, from `first` on: the keys' gradient from operand 0, or the values'
     * from 1. `seen_by` has a bit for each warp that took a step. */
    template <int Operand>
    METHOD void gather(const short_memory<Job> &memory, const tile &in, int first,
                       u32 seen_by) const
    {
        const tensor<element> &to = Operand ? job.dv : job.dk;
        const auto &rows = operand_of<Operand>(memory);
        const int lane = lane_index();
        if (!to.data || in.column + first >= job.keys)
            return;
        f32 sum[(Operand ? Job::value_width : Job::key_width) / 2] = {};
        UNROLL
        for (int warp = 0; warp < Job::groups; warp++) {
            if (!(seen_by >> warp & 1))
                continue;
            u32 a[4];
            const int query = 16 * warp + lane / 16 * 8 + lane % 8;
            ptx::ldmatrix<true>(
                a, ptx::shared_address(&memory.factors[Operand][query][first + (lane & 8)]));
            warp_tiles<Job>::add_rows(sum, a, rows.at + 16 * warp, 0);
        }
        const destination<element> place = {to.row(item.batch, item.head, 0), to.row_stride,
                                            in.column + first, job.keys,
                                            Operand ? job.value_size : job.key_size};
        for (int half = 0; half < 2; half++)
            store_row<Job::aligned>(place, sum, half,
                                    Operand ? job.keep_scale : gradient_scale(job));
    }
};

template <typename Job>
INLINE void prefetch_head(const Job &job, int batch, int head)
{
    const auto fetch = [&](const tensor<typename Job::element> &from, int rows, int size) {
        for (int row = threadIdx.x; row < rows; row += 2 * block_rows<Job>)
            for (int column = 0; column < size; column += 32)
                ptx::prefetch_l2(from.row(batch, head, row) + column);
    };
    fetch(job.q, job.queries, job.key_size);
    fetch(job.k, job.keys, job.key_size);
    fetch(job.v, job.keys, job.value_size);
    if (!Job::measures_scores)
        fetch(job.out, job.queries, job.value_size);
    fetch(job.dout, job.queries, job.value_size);
}

template <typename Job>
INLINE void differentiate_head(const Job &job, work item, short_memory<Job> &memory,
                               f32 (&sums)[Job::columns / 2])
{
    constexpr int strips = Job::columns / 16;
    const int warp = threadIdx.x / 32, lane = lane_index();
    memory.first.load(job, job.q, item.batch, item.head, 0, job.queries);
    memory.second.load(job, job.dout, item.batch, item.head, 0, job.queries);
    load_stage<false>(job, item, {item.head, 0}, memory.stages[0]);
    warp_tiles<Job> tiles = {memory, 0};
    all_gradients<Job> pass(job, item, tiles);
    for (int column = 0, stage = 0; column < job.keys; column += Job::columns) {
        const bool exists = lane < Job::groups && 16 * lane < job.queries;
        const u32 seen =
            exists ? frame<Job, false>::sight_at(job, item.batch, item.head, 16 * lane, column) : 0;
        const tile in = {item.head, column, __shfl_sync(ALL_LANES, seen, warp)};
        const u32 seen_by = __ballot_sync(ALL_LANES, seen);
        ptx::cp_async_wait<0>();
        __syncthreads();
        tiles.turn_to(stage);
        stage = (stage + 1) % Job::stages;
        const tile next = {item.head, column + Job::columns};
        if (Job::stages == 2 && next.column < job.keys)
            load_stage<false>(job, item, next, memory.stages[stage]);
        if (in.sights)
            pass.step(tiles, in, memory, sums);
        __syncthreads();
        if (Job::stages == 1 && next.column < job.keys)
            load_stage<false>(job, item, next, memory.stages[0]);
#pragma unroll 1
        for (int strip = warp; strip < 2 * strips; strip += Job::groups) {
            if (strip < strips)
                pass.template gather<0>(memory, in, 16 * strip, seen_by);
            else
                pass.template gather<1>(memory, in, 16 * (strip - strips), seen_by);
        }
    }
    ptx::cp_async_wait<0>();
    pass.finish(tiles);
}

template <typename Job>
INLINE void add_held_sums(const Job &job, const work &item, const f32 (&sums)[Job::columns / 2])
{
    row_pair<Job, false> scores(job, item);
    scores.origin = quad_column();
    UNROLL
    for (int i = 0; i < Job::columns / 2; i++) {
        share<f32> part;
        job.score_backward(0, 0, scores.template at<true>({}, i), &part);
        part.addend = sums[i];
        add_share<Job, true>(job.learned(0), part);
    }
}

/* The grid is a multiple of the heads. */
template <typename Job>
INLINE void run_short_warps(const Job &job, void *shared)
{
    static_assert(Job::tensor_cores && Job::group_rows == 16 && Job::slices == 1);
    static_assert(sizeof(short_memory<Job>) <= Job::shared_bytes && Job::stages <= 2);
    auto &memory = *(short_memory<Job> *)shared;
    const int row = threadIdx.x / 32 * 16 + lane_index() / 4;
    const work item = {int(blockIdx.x / job.heads), int(blockIdx.x % job.heads), row, 0};
    f32 sums[Job::columns / 2] = {};
    if constexpr (Job::holds_sums) {
        const int stride = gridDim.x / job.heads;
        for (work each = item; each.batch < job.batches; each.batch += stride) {
            if (each.batch + stride < job.batches)
                prefetch_head(job, each.batch + stride, each.head);
            differentiate_head(job, each, memory, sums);
            __syncthreads();
        }
        add_held_sums(job, item, sums);
    } else {
        differentiate_head(job, item, memory, sums);
    }
}

} // namespace attention

#endif
