/* Attention for every GPU, dtype and alignment. Each warp owns 16 rows, and multiplies them with
 * mma.sync where the card has it for the dtype, and otherwise with plain multiply-adds. */
#ifndef REEL_ATTENTION_WARPS_CUH
#define REEL_ATTENTION_WARPS_CUH

#include "attention_passes.cuh"

namespace attention
{

/* Rows are padded by 16 bytes, which spreads them over the banks. */
template <typename Element, int Width>
constexpr int pitch = Width + 16 / sizeof(Element);

template <typename Job, int Rows, int Operand>
struct alignas(16) padded_tile {
    using element = typename Job::element;
    static constexpr int width = Operand ? Job::value_width : Job::key_width;
    static constexpr int chunk = 16 / sizeof(element);

    element at[Rows][pitch<element, width>];

    /* Starts copying rows from `first` on. What lies outside the tensor becomes zero. */
    METHOD void load(const Job &job, const tensor<element> &from, int batch, int head, int first,
                     int length)
    {
        constexpr int step = Job::aligned ? chunk : 1, threads = 2 * block_rows<Job>;
        const int size = Operand ? job.value_size : job.key_size;
        const element *const origin = from.row(batch, head, first);
#pragma unroll 8
        for (int done = 0; done < Rows * width; done += threads * step) {
            const int i = done + threadIdx.x * step, row = i / width, column = i % width;
            if (Rows * width % (threads * step) && row >= Rows)
                break;
            const bool inside = first + row < length && column < size;
            const element *const source = origin + row * from.row_stride + column;
            if constexpr (Job::aligned)
                ptx::cp_async(ptx::shared_address(&at[row][column]), inside ? source : from.data,
                              inside ? 16 : 0);
            else
                at[row][column] = inside ? *source : element{};
        }
    }
};

template <typename Job>
struct alignas(16) warp_stage {
    padded_tile<Job, Job::columns, 0> first;
    padded_tile<Job, Job::columns, 1> second;
    typename Job::real statistics[STATISTICS][Job::columns];
    u32 words[Job::columns];
};

/* The forward pass is launched without room for `second`. */
template <typename Job>
struct warp_memory {
    warp_stage<Job> stages[Job::stages];
    padded_tile<Job, block_rows<Job>, 0> first;
    padded_tile<Job, block_rows<Job>, 1> second;
};

template <int Operand, typename Pair>
INLINE const auto &operand_of(const Pair &pair)
{
    if constexpr (Operand)
        return pair.second;
    else
        return pair.first;
}

/* A query's statistics, straight from global memory. The four lanes of a quad share the work. */
template <typename Job, typename real>
INLINE void measure_query(const Job &job, int batch, int head, int query,
                          real (&statistic)[STATISTICS])
{
    constexpr int step = Job::aligned ? 16 / sizeof(typename Job::element) : 1;
    using piece = vec<typename Job::element, step>;
    real dot = 0, logsumexp = -F32_INFINITY;
    if (query < job.queries)
        logsumexp = logsumexp_of(job, batch, head)[query];
    if (query < job.queries && !Job::measures_scores) {
#pragma unroll 4
        for (int column = threadIdx.x % 4 * step; column < job.value_size; column += 4 * step) {
            const piece out = *(const piece *)(job.out.row(batch, head, query) + column);
            const piece gradient = *(const piece *)(job.dout.row(batch, head, query) + column);
            UNROLL
            for (int i = 0; i < step; i++)
                dot = fma(widen(out.at[i]), widen(gradient.at[i]), dot);
        }
    }
    statistic[SHIFT] = shift_of<Job>(logsumexp);
    if (!Job::measures_scores)
        statistic[DELTA] = delta_of(job, batch, head, query, statistic[SHIFT], quad_sum(dot));
}

/* The `Tiles` of attention_passes.cuh. Its products are done when they return. */
template <typename Job>
struct warp_tiles {
    using element = typename Job::element;
    using real = typename Job::real;
    static constexpr int count = Job::columns / 2, pieces = 1;

    const warp_memory<Job> &memory;
    const int slice;
    const warp_stage<Job> *stage;
    const real (*statistics)[Job::columns];
    const u32 *words;

    METHOD void turn_to(int index)
    {
        stage = &memory.stages[index];
        statistics = stage->statistics;
        words = stage->words;
    }

    METHOD void measure_rows(const Job &job, const work &item,
                             real (&statistic)[2][STATISTICS]) const
    {
        measure_query(job, item.batch, item.head, item.row, statistic[0]);
        measure_query(job, item.batch, item.head, item.row + 8, statistic[1]);
    }

    template <int Operand>
    METHOD void multiply(real (&s)[count]) const
    {
        const auto &rows = operand_of<Operand>(memory);
        UNROLL
        for (int i = 0; i < count; i++)
            s[i] = 0;
        if constexpr (Job::tensor_cores)
            multiply_matrices(s, rows.at + threadIdx.x / 32 * 16, operand_of<Operand>(*stage));
        else
            multiply_scalars(s, rows.at + threadIdx.x / 32 * 16, operand_of<Operand>(*stage));
    }

    METHOD auto weights(const real (&s)[count]) const
    {
        return (const real *)s;
    }

    METHOD auto piece_of(const real (&s)[count], int) const
    {
        return weights(s);
    }

    template <int Operand, int Count>
    METHOD void accumulate(real (&sum)[Count], const real *weights) const
    {
        const auto &from = operand_of<Operand>(*stage);
        if constexpr (Job::tensor_cores)
            accumulate_matrices(sum, weights, from, slice * 2 * Count);
        else
            accumulate_scalars(sum, weights, from, slice * 2 * Count);
    }

    INLINE void hold(const real *)
    {
    }

    INLINE void look_ahead()
    {
    }

    INLINE void hand_over()
    {
    }

    template <int Pending, typename... Results>
    METHOD void wait(Results &...) const
    {
    }

    template <int Count>
    METHOD void store(const destination<element> &to, const real (&values)[Count],
                      const real (&factors)[2]) const
    {
        store_row<Job::aligned>(to, values, 0, factors[0]);
        store_row<Job::aligned>(to, values, 1, factors[1]);
    }

    template <typename Row, typename Tile>
    INLINE void multiply_matrices(real (&s)[count], const Row *rows, const Tile &columns)
    {
        const int lane = lane_index();
        const u32 left = ptx::shared_address(&rows[lane % 16][lane / 16 * 8]);
        const u32 right = ptx::shared_address(&columns.at[lane / 16 * 8 + lane % 8][lane & 8]);
        UNROLL
        for (int k = 0; k < Tile::width; k += 16) {
            u32 a[4], b[4];
            ptx::ldmatrix(a, left + 2 * k);
            UNROLL
            for (int n = 0; n < Job::columns; n += 16) {
                ptx::ldmatrix(b, right + n * sizeof(Row) + 2 * k);
                add_products(s + n / 2, a, b);
            }
        }
    }

    template <int Count, typename Tile>
    INLINE void accumulate_matrices(real (&sum)[Count], const real *weights, const Tile &from,
                                    int first)
    {
        UNROLL
        for (int k = 0; k < Job::columns; k += 16) {
            u32 a[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                a[i] = pack<element>(weights[k / 2 + 2 * i], weights[k / 2 + 2 * i + 1]);
            add_rows(sum, a, from.at + k, first);
        }
    }

    /* `sum` gains a[16x16] times these 16 rows, from column `first` on. */
    template <int Count, typename Row>
    INLINE void add_rows(real (&sum)[Count], const u32 (&a)[4], const Row *rows, int first)
    {
        const int lane = lane_index();
        const u32 right = ptx::shared_address(&rows[lane % 16][first + lane / 16 * 8]);
        UNROLL
        for (int n = 0; n < 2 * Count; n += 16) {
            u32 b[4];
            ptx::ldmatrix<true>(b, right + 2 * n);
            add_products(sum + n / 2, a, b);
        }
    }

    /* 16 columns of `sum` gain a[16x16] b[16x16]. */
    INLINE void add_products(real *sum, const u32 (&a)[4], const u32 (&b)[4])
    {
        UNROLL
        for (int j = 0; j < 2; j++)
            ptx::mma_m16n8k16<element>(*(real(*)[4])(sum + 4 * j), a, b[2 * j], b[2 * j + 1]);
    }

    template <typename Row, typename Tile>
    INLINE void multiply_scalars(real (&s)[count], const Row *rows, const Tile &columns)
    {
        using piece = vec<element, Tile::chunk>;
#pragma unroll 2
        for (int k = 0; k < Tile::width; k += Tile::chunk) {
            const piece a[2] = {*(const piece *)&rows[lane_index() / 4][k],
                                *(const piece *)&rows[lane_index() / 4 + 8][k]};
            UNROLL
            for (int i = 0; i < count; i++) {
                const piece b = *(const piece *)&columns.at[quad_column() + offset_of(i)][k];
                UNROLL
                for (int j = 0; j < Tile::chunk; j++)
                    s[i] = fma(widen(a[half_of(i)].at[j]), widen(b.at[j]), s[i]);
            }
        }
    }

    template <int Count, typename Tile>
    INLINE void accumulate_scalars(real (&sum)[Count], const real *weights, const Tile &from,
                                   int first)
    {
        using pair = vec<element, 2>;
#pragma unroll 1
        for (int owner = 0; owner < 4; owner++) {
            UNROLL
            for (int w = 0; w < count; w++) {
                if (half_of(w))
                    continue;
                const real weight[2] = {__shfl_sync(ALL_LANES, weights[w], owner, 4),
                                        __shfl_sync(ALL_LANES, weights[w + 2], owner, 4)};
                const element *row = &from.at[2 * owner + offset_of(w)][first + quad_column()];
                UNROLL
                for (int i = 0; i < Count; i++) {
                    const pair both = *(const pair *)(row + i / 4 * 8);
                    sum[i] = fma(weight[half_of(i)], widen(both.at[i % 2]), sum[i]);
                }
            }
        }
    }
};

template <bool RowsAreKeys, typename Job>
INLINE void load_stage(const Job &job, const work &item, const tile &in, warp_stage<Job> &to)
{
    constexpr int threads = 2 * block_rows<Job>;
    const int head = RowsAreKeys ? in.head : in.head / (job.heads / job.key_heads);
    const int length = frame<Job, RowsAreKeys>::columns(job);
    to.first.load(job, RowsAreKeys ? job.q : job.k, item.batch, head, in.column, length);
    to.second.load(job, RowsAreKeys ? job.dout : job.v, item.batch, head, in.column, length);
    if constexpr (Job::has_dropout)
        for (int i = threadIdx.x; i < Job::columns; i += threads)
            to.words[i] = dropout_word<!RowsAreKeys>(job, item.batch, in.head, in.column + i);
    if constexpr (RowsAreKeys && Job::both_gradients) {
        UNROLL
        for (int done = 0; done < Job::columns; done += threads / 4) {
            const int i = done + threadIdx.x / 4;
            typename Job::real found[STATISTICS];
            measure_query(job, item.batch, in.head, in.column + i, found);
            if (i < Job::columns && quad_column() == 0) {
                to.statistics[SHIFT][i] = found[SHIFT];
                to.statistics[DELTA][i] = found[DELTA];
            }
        }
    } else if constexpr (RowsAreKeys) {
        constexpr int chunk = 16 / sizeof(typename Job::real);
        const int which = threadIdx.x % STATISTICS, i = threadIdx.x / STATISTICS * chunk;
        if (i < Job::columns)
            ptx::cp_async(ptx::shared_address(&to.statistics[which][i]),
                          statistics_of(job, item.batch, in.head, which) + in.column + i);
    }
    ptx::cp_async_commit();
}

/* With two stages, the next tile arrives while this one is used. */
template <typename Pass, typename Job>
INLINE void run_warps(const Job &job, u32 index, void *shared)
{
    constexpr bool keyed = Pass::rows_are_keys;
    using shape = frame<Job, keyed>;
    static_assert(Job::groups == 1 && Job::stages <= 2);
    static_assert(!keyed || Job::columns <= Job::group_rows, "statistics come in whole blocks");
    static_assert(sizeof(warp_memory<Job>) <=
                  Job::shared_bytes + (2 - Pass::residents) * sizeof(warp_memory<Job>::second));
    auto &memory = *(warp_memory<Job> *)shared;
    const work item = shape::work_at(job, index);
    const int length = shape::rows(job);
    memory.first.load(job, keyed ? job.k : job.q, item.batch, item.head, item.row, length);
    if constexpr (Pass::residents == 2)
        memory.second.load(job, keyed ? job.v : job.dout, item.batch, item.head, item.row, length);
    ptx::cp_async_commit();

    tile_cursor<Job, keyed> cursor(job, item);
    tile in = cursor.next(job, item);
    if (in.sights)
        load_stage<keyed>(job, item, in, memory.stages[0]);
    work mine = item;
    mine.row += threadIdx.x / 32 * 16 + lane_index() / 4;
    warp_tiles<Job> tiles = {memory, item.slice};
    Pass pass(job, mine, tiles);
    for (int stage = 0; in.sights; stage = (stage + 1) % Job::stages) {
        const tile next = cursor.next(job, item);
        ptx::cp_async_wait<0>();
        __syncthreads();
        if (Job::stages == 2 && next.sights)
            load_stage<keyed>(job, item, next, memory.stages[1 - stage]);
        tiles.turn_to(stage);
        if (item.row + (int)threadIdx.x / 32 * 16 < length)
            pass.step(tiles, in);
        if (Job::stages == 1 && next.sights) {
            __syncthreads();
            load_stage<keyed>(job, item, next, memory.stages[0]);
        }
        in = next;
    }
    ptx::cp_async_wait<0>();
    pass.finish(tiles);
}

/* Both gradients in one launch, for problems so small that a launch costs more than the
 * statistics that the keys' blocks must then compute for themselves. */
template <typename Job>
INLINE void run_both_gradients(const Job &job, u32 index, void *shared)
{
    const u32 key_blocks = frame<Job, true>::work_count(job);
    if (index < key_blocks)
        run_warps<key_gradient<Job>>(job, index, shared);
    else
        run_warps<query_gradient<Job>>(job, index - key_blocks, shared);
}

} // namespace attention

#endif
