/* What every pass does to a tile's scores: the mask, the score callback, dropout and the
 * exponential. */
#ifndef REEL_ATTENTION_SCORES_CUH
#define REEL_ATTENTION_SCORES_CUH

#include "attention_fragment.cuh"

namespace attention
{

constexpr f64 LOG2_E = 1.4426950408889634;

/* With 16-bit operands and no score callback, scaling and shifting a score is one instruction, and
 * shifts are in base 2. Otherwise the shift is subtracted first, which keeps huge scores exact. */
template <typename Job>
constexpr bool folds_scale = sizeof(typename Job::element) == 2 && !Job::has_score
                             && Job::positive_scale;

/* This thread's two rows, and the rules that apply to their scores. */
template <typename Job, bool RowsAreKeys>
struct row_pair {
    using real = typename Job::real;
    using shape = frame<Job, RowsAreKeys>;
    static constexpr bool rows_are_keys = RowsAreKeys;
    static constexpr int count = Job::columns / 2;

    const Job &job;
    const work item; /* its row is this thread's first */
    u32 words[2];
    int origin; /* this thread's first column in the tile */
    u32 bits[RowsAreKeys ? count / 2 : (Job::columns + 31) / 32 * 2];

    METHOD row_pair(const Job &job, const work &item) : job(job), item(item)
    {
        if (!RowsAreKeys)
            draw_words(item.head);
    }

    METHOD int row(int half) const
    {
        return item.row + 8 * half;
    }

    METHOD bool exists(int half) const
    {
        return (u32)row(half) < (u32)shape::rows(job);
    }

    INLINE bool is_masked(const tile &in)
    {
        return Job::ever_masked && (!Job::ever_whole || in.sights & SOME_HIDDEN);
    }

    /* If the compiler saw how the origin is made, it would keep a sum for every column of a tile in
     * registers between tiles. */
    METHOD void enter(const tile &in)
    {
        u32 column[1] = {(u32)(in.column + quad_column())};
        ptx::pin_registers(column);
        origin = column[0];
        __builtin_assume(origin >= 0);
        if (Job::has_bits && is_masked(in))
            read_bits(in);
    }

    /* A word for each of this thread's queries and each 32 keys, which arrives during the products.
     */
    METHOD void read_bits(const tile &in)
    {
        constexpr int words = sizeof bits / sizeof *bits;
        UNROLL
        for (int i = 0; i < words; i++) {
            if constexpr (RowsAreKeys) {
                const i32 *queries = job.bits.row(item.batch, in.head, (u32)item.row / 32);
                bits[i] = of_column(queries + in.column, i / 2 * 4 + i % 2);
            } else {
                const u32 key = in.column + i / 2 * 32;
                const bool exists = Job::whole_tiles || key < (u32)job.keys;
                bits[i] = exists ? job.bits.row(item.batch, item.head, key / 32)[row(i % 2)] : 0;
            }
        }
    }

    METHOD void draw_words(int head)
    {
        if constexpr (Job::has_dropout)
            for (int half = 0; half < 2; half++)
                words[half] = dropout_word<RowsAreKeys>(job, item.batch, head, row(half));
    }

    /* Callbacks only ever see positions that exist: one past the end repeats the last. */
    template <bool Masked>
    METHOD position at(const tile &in, int i) const
    {
        const int index = min(row(half_of(i)), shape::rows(job) - 1);
        int column = origin + offset_of(i);
        constexpr bool may_pass_end = Masked && !Job::whole_tiles;
        if (may_pass_end)
            column = min(column, shape::columns(job) - 1);
        __builtin_assume(index >= 0 && column >= 0);
        if (RowsAreKeys)
            return {item.batch, in.head, column, index};
        return {item.batch, item.head, index, column, may_pass_end ? -1 : i % 2};
    }

    /* Without branches, so that a callback's loads are shared between the scores. */
    METHOD bool shows(const tile &in, int i) const
    {
        if constexpr (Job::has_bits && RowsAreKeys)
            return bits[i / 4 * 2 + i % 2] & 1U << (u32)row(half_of(i)) % 32;
        else if constexpr (Job::has_bits)
            return bits[i / 16 * 2 + half_of(i)] >> (u32)origin % 32 & 1U << offset_of(i) % 32;
        const int index = min(row(half_of(i)), shape::rows(job) - 1);
        const int last = shape::columns(job) - 1;
        bool shown = Job::whole_tiles || offset_of(i) <= last - origin;
        if (Job::causal && RowsAreKeys)
            shown &= offset_of(i) >= index - origin;
        else if (Job::causal)
            shown = offset_of(i) <= min(last, index) - origin;
        if constexpr (Job::has_visible)
            shown &= job.visible(at<true>(in, i), shown);
        return shown;
    }

    template <typename Tiles>
    METHOD bool keeps(const Tiles &tiles, int i) const
    {
        if constexpr (Job::draws_each)
            return random_bits(job.seed, words[half_of(i)] + of_column(tiles.words, i)) >
                   job.drop_threshold;
        else if constexpr (Job::has_dropout)
            return random_attention_keeps(words[half_of(i)], of_column(tiles.words, i),
                                          job.drop_threshold);
        return true;
    }

    template <bool Masked>
    METHOD real score(const tile &in, int i, real product, bool shown) const
    {
        real value = folds_scale<Job> ? product : product * job.scale;
        if constexpr (Job::has_score)
            value = job.score(value, at<Masked>(in, i), shown);
        return shown ? value : -F32_INFINITY;
    }

    /* Turns products into scores, which are -infinity where hidden. */
    METHOD void apply_rules(const tile &in, real (&s)[count]) const
    {
        if (is_masked(in)) {
            UNROLL
            for (int i = 0; i < count; i++)
                s[i] = score<true>(in, i, s[i], shows(in, i));
        } else {
            UNROLL
            for (int i = 0; i < count; i++)
                s[i] = score<false>(in, i, s[i], true);
        }
    }

    METHOD real weight(real score, real shift) const
    {
        if constexpr (folds_scale<Job>)
            return power_of_two(fma(score, job.scale * (real)LOG2_E, -shift));
        return power_of_two((score - shift) * (real)LOG2_E);
    }

    /* Writes this slice of both rows, where they have `size` columns in all. */
    template <typename Tiles, int Count>
    METHOD void store(const Tiles &tiles, const tensor<typename Job::element> &to, int size,
                      const real (&values)[Count], const real (&factors)[2]) const
    {
        const int column = item.slice * 2 * Count;
        const int head = Job::parts > 1 ? item.head * Job::parts + item.part : item.head;
        if (to.data)
            tiles.store({to.row(item.batch, head, 0) + column, to.row_stride,
                         item.row - lane_index() / 4, shape::rows(job), size - column},
                        values, factors);
    }
};

} // namespace attention

#endif
