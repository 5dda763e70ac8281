/* The three passes of flash attention, written once for every kind of matrix unit.
 *
 * The backward pass is two, so that every gradient has one writer and needs no wider copy to add
 * into. The kernels that visit each score once build on one of the two. Operand 0 is as wide as the
 * keys, and operand 1 as the values:
 *
 *     pass             resident 0, 1   streamed 0, 1
 *     forward          Q               K, V
 *     query_gradient   Q, dO           K, V
 *     key_gradient     K, V            Q, dO
 *
 * A `Tiles` object holds them, and offers products that may run on until `wait`:
 *
 *     multiply<n>(s)              s = resident n times the transpose of streamed n
 *     accumulate<n>(sum, w)       sum += w times this slice of streamed n; w comes from weights(s)
 *                                         or, for one of Tiles::pieces runs of columns, from
 *                                         piece_of(s, index); operand 1 then comes before 0
 *     look_ahead()                        comes while the multiplications run
 *     hand_over()                 comes between a tile's multiplications and its accumulations
 *     wait<pending>(results...)   for all but the last `pending` products
 *     store(to, sums, factors)    writes the sums, times a factor for each of the thread's rows
 *
 * A pass takes a `step` for each tile, and leaves its last products running until `settle`. */
#ifndef REEL_ATTENTION_PASSES_CUH
#define REEL_ATTENTION_PASSES_CUH

#include "attention_fragment.cuh"
#include "attention_learned.cuh"

namespace attention
{

constexpr f64 LOG2_E = 1.4426950408889634;

/* With 16-bit operands and no score callback, scaling and shifting a score is one instruction, and
 * shifts are in base 2. Otherwise the shift is subtracted first, which keeps huge scores exact. */
template <typename Job>
constexpr bool folds_scale = sizeof(typename Job::element) == 2 && !Job::has_score
                             && Job::positive_scale;

/* A row that sees nothing, or does not exist, gets a shift that makes all its weights 0. */
template <typename Job, typename Real>
INLINE Real shift_of(Real logsumexp)
{
    if (logsumexp == -F32_INFINITY)
        return F32_INFINITY;
    return folds_scale<Job> ? logsumexp * (Real)LOG2_E : logsumexp;
}

/* Below this, a log-sum-exp is rounded far more finely than a weight of 16 bits. */
template <typename Job, typename Real>
INLINE bool is_coarse(Real shift)
{
    constexpr Real least = sizeof(typename Job::element) == 2 ? 1024 : 0;
    return Job::corrects && fabs(shift) >= least && shift != F32_INFINITY;
}

template <typename Job, typename Real>
INLINE Real correction_of(const Job &job, int batch, int head, int query, Real shift)
{
    const i64 row = (i64)(batch * job.heads + head) * job.queries + query;
    return is_coarse<Job>(shift) ? job.correction[row] : 1;
}

template <typename Job, typename Real>
INLINE Real delta_of(const Job &job, int batch, int head, int query, Real shift, Real dot)
{
    return dot * job.keep_rate * correction_of(job, batch, head, query, shift);
}

/* What the sums for the gradients of queries and keys are still to be multiplied by. */
template <typename Job>
INLINE typename Job::real gradient_scale(const Job &job)
{
    return Job::has_score ? job.scale : job.scale * job.keep_scale;
}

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

/* The softmax runs along with the tiles. Sums are kept relative to a peak: the largest score so far
 * or, with Job::lazy_peaks, one that is not too far below it. */
template <typename Job>
struct forward : row_pair<Job, false> {
    using real = typename Job::real;
    using rows = row_pair<Job, false>;
    using rows::count, rows::item, rows::job;
    static constexpr int residents = 1;

    real out[Job::value_slice / 2] = {};
    real peak[2] = {-F32_INFINITY, -F32_INFINITY}, total[2] = {};

    template <typename Tiles>
    METHOD forward(const Job &job, const work &item, const Tiles &) : rows(job, item)
    {
    }

    template <typename Tiles>
    METHOD void step(Tiles &tiles, const tile &in)
    {
        real s[count];
        tiles.template multiply<0>(s);
        this->enter(in);
        tiles.template wait<0>(s);
        this->apply_rules(in, s);
        decltype(tiles.weights(s)) weights;
        if (!weigh_by_old_peaks(tiles, s, weights))
            weights = weigh_by_new_peaks(tiles, s);
        tiles.hold(weights);
        tiles.hand_over();
        tiles.template accumulate<1>(out, weights);
    }

    template <typename Tiles>
    METHOD void settle(Tiles &tiles)
    {
        tiles.template wait<0>(out);
    }

    template <typename Tiles>
    METHOD void weigh(const Tiles &tiles, const real (&s)[count], const real (&shift)[2],
                      real (&p)[count], real (&sums)[2]) const
    {
        UNROLL
        for (int i = 0; i < count; i++) {
            const real weight = this->weight(s[i], shift[half_of(i)]);
            sums[half_of(i)] += weight;
            p[i] = this->keeps(tiles, i) ? weight : 0;
        }
    }

    /* Spares the search for new peaks. False if the weights come out large: a key that outweighs
     * all others must get exactly 1, which rounding leaves alone. */
    template <typename Tiles, typename Weights>
    METHOD bool weigh_by_old_peaks(const Tiles &tiles, const real (&s)[count], Weights &weights)
    {
        if constexpr (Job::lazy_peaks) {
            constexpr real limit = 256;
            if (!__all_sync(ALL_LANES, fmin(peak[0], peak[1]) > -F32_INFINITY))
                return false;
            real p[count], sums[2] = {};
            weigh(tiles, s, peak, p, sums);
            weights = tiles.weights(p);
            tiles.hold(weights);
            if (!__all_sync(ALL_LANES, sums[0] + sums[1] < limit))
                return false;
            total[0] += sums[0];
            total[1] += sums[1];
        }
        return Job::lazy_peaks;
    }

    template <typename Tiles>
    METHOD auto weigh_by_new_peaks(const Tiles &tiles, real (&s)[count])
    {
        real shift[2];
        raise_peaks(s, shift);
        weigh(tiles, s, shift, s, total);
        return tiles.weights(s);
    }

    METHOD void raise_peaks(const real (&s)[count], real (&shift)[2])
    {
        real most[4] = {s[0], s[1], s[2], s[3]}, shrink[2];
        UNROLL
        for (int i = 4; i < count; i++)
            most[i % 4] = fmax(most[i % 4], s[i]);
        UNROLL
        for (int half = 0; half < 2; half++) {
            real top = quad_max(fmax(most[2 * half], most[2 * half + 1]));
            top = fmax(peak[half], folds_scale<Job> ? top * (job.scale * (real)LOG2_E) : top);
            shift[half] = top == -F32_INFINITY ? 0 : top;
            const real drop = peak[half] - shift[half];
            shrink[half] = power_of_two(folds_scale<Job> ? drop : drop * (real)LOG2_E);
            total[half] *= shrink[half];
            peak[half] = top;
        }
        UNROLL
        for (int i = 0; i < Job::value_slice / 2; i++)
            out[i] *= shrink[half_of(i)];
    }

    template <typename Tiles>
    METHOD void finish(const Tiles &tiles)
    {
        real factor[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            const real sum = quad_sum(total[half]);
            factor[half] = sum == 0 ? 0 : job.keep_scale * reciprocal(sum);
            const bool reports = this->exists(half) && quad_column() == 0 && item.slice == 0;
            const real top = folds_scale<Job> ? peak[half] * (real)(1 / LOG2_E) : peak[half];
            const i64 query =
                (i64)(item.batch * job.heads + item.head) * job.queries + this->row(half);
            const real logsumexp = top + log(sum);
            if (job.logsumexp && reports)
                job.logsumexp[query] = logsumexp;
            if (job.correction && reports)
                job.correction[query] = sum == 0 ? 1 : exp(logsumexp - top) / sum;
        }
        this->store(tiles, job.out, job.value_size, out, factor);
    }

    INLINE real reciprocal(real x)
    {
        if constexpr (sizeof(typename Job::element) == 2)
            return fast_inverse(x);
        return 1 / x;
    }
};

/* What the two halves of the backward pass share: a tile's weights and its scores' gradients. */
template <typename Job, bool RowsAreKeys>
struct backward : row_pair<Job, RowsAreKeys> {
    using real = typename Job::real;
    using rows = row_pair<Job, RowsAreKeys>;
    using rows::count, rows::job, rows::rows;

    real own[2][STATISTICS]; /* where rows are queries */
    share<real> shares[count][Job::learned_count +
                              1]; /* of the last tile; one is spare, as no array is empty */

    template <typename Tiles>
    METHOD real statistic_at(const Tiles &tiles, statistic which, int i) const
    {
        if constexpr (RowsAreKeys)
            return of_column(tiles.statistics[which], i);
        return own[half_of(i)][which];
    }

    template <typename Tiles>
    METHOD bool needs_correction(const Tiles &tiles) const
    {
        if constexpr (!Job::corrects)
            return false;
        bool found = false;
        UNROLL
        for (int i = 0; i < 2; i++) {
            const int column = (2 * lane_index() + i) % Job::columns;
            found |= is_coarse<Job>(RowsAreKeys ? tiles.statistics[SHIFT][column] : own[i][SHIFT]);
        }
        return __any_sync(ALL_LANES, found);
    }

    /* Scaling a query's upstream gradient does what scaling its weights would, and keeps this rare
     * work out of the loop over the scores. DELTA has been scaled already. */
    template <typename Tiles>
    METHOD void correct(const Tiles &tiles, const tile &in, real (&values)[count]) const
    {
        UNROLL
        for (int i = 0; i < count; i++) {
            const int query = RowsAreKeys ? this->origin + offset_of(i) : this->row(half_of(i));
            values[i] *=
                correction_of(job, this->item.batch, in.head, query, statistic_at(tiles, SHIFT, i));
        }
    }

    /* Leaves in `p` the weights after dropout, and in `ds` the gradients of the products. Both
     * lack a factor: job.keep_scale, and gradient_scale. `use` gets the index of each piece once
     * that is ready, so that its products run while the next is computed. */
    template <int Pieces, typename Tiles, typename Use>
    METHOD void differentiate(Tiles &tiles, const tile &in, real (&p)[count], real (&ds)[count],
                              Use use)
    {
        constexpr bool at_once = Job::has_score || Job::corrects;
        constexpr int run = at_once ? count : count / Pieces;
        tiles.template multiply<0>(p);
        tiles.template multiply<1>(ds);
        this->enter(in);
        const bool corrects = needs_correction(tiles);
        tiles.look_ahead();
        if constexpr (Job::has_score) {
            tiles.template wait<0>(p, ds);
            if (corrects)
                correct(tiles, in, ds);
            if (this->is_masked(in))
                through_score<true>(tiles, in, p, ds);
            else
                through_score<false>(tiles, in, p, ds);
        } else {
            tiles.template wait<1>(p);
            this->apply_rules(in, p);
            UNROLL
            for (int i = 0; i < run; i++)
                p[i] = this->weight(p[i], statistic_at(tiles, SHIFT, i));
            tiles.template wait<0>(ds);
            if (corrects)
                correct(tiles, in, ds);
            measure_scores(tiles, p, ds);
            UNROLL
            for (int i = 0; i < count; i++) {
                if (i + run < count)
                    p[i + run] = this->weight(p[i + run], statistic_at(tiles, SHIFT, i + run));
                through_softmax(tiles, i, p[i], ds[i]);
                if (!at_once && i % run == run - 1)
                    use(i / run);
            }
        }
        if (corrects)
            correct(tiles, in, p);
        UNROLL
        for (int piece = 0; at_once && piece < Pieces; piece++)
            use(piece);
    }

    template <typename Tiles>
    METHOD void differentiate(Tiles &tiles, const tile &in, real (&p)[count], real (&ds)[count])
    {
        differentiate<1>(tiles, in, p, ds, [](int) {});
    }

    /* DELTA is also the weighted mean of the gradients of a query's weights, which spares waiting
     * for the output. The division cancels the rounding of the shift. */
    template <typename Tiles>
    METHOD void measure_scores(const Tiles &tiles, const real (&p)[count], const real (&dp)[count])
    {
        if constexpr (Job::measures_scores) {
            real dots[2] = {}, sums[2] = {};
            UNROLL
            for (int i = 0; i < count; i++) {
                dots[half_of(i)] = fma(this->keeps(tiles, i) ? p[i] : 0, dp[i], dots[half_of(i)]);
                sums[half_of(i)] += p[i];
            }
            UNROLL
            for (int half = 0; half < 2; half++) {
                const real dot = quad_sum(dots[half]), sum = quad_sum(sums[half]);
                own[half][DELTA] = sum == 0 ? 0 : dot * fast_inverse(sum);
            }
        }
    }

    template <typename Tiles>
    METHOD void through_softmax(const Tiles &tiles, int i, real &weight, real &gradient) const
    {
        const real delta = statistic_at(tiles, DELTA, i);
        if constexpr (Job::has_dropout) {
            const real kept = this->keeps(tiles, i) ? weight : 0;
            gradient = fma(kept, gradient, -weight * delta);
            weight = kept;
        } else {
            gradient = weight * (gradient - delta);
        }
    }

    template <bool Masked, typename Tiles>
    METHOD void through_score(const Tiles &tiles, const tile &in, real (&p)[count],
                              real (&ds)[count])
    {
        real products[count];
        bool shown[count];
        UNROLL
        for (int i = 0; i < count; i++) {
            products[i] = p[i];
            shown[i] = !Masked || this->shows(in, i);
            p[i] = this->weight(this->template score<Masked>(in, i, p[i], shown[i]),
                                statistic_at(tiles, SHIFT, i));
        }
        measure_scores(tiles, p, ds);
        UNROLL
        for (int i = 0; i < count; i++) {
            const bool counts = shown[i] && this->exists(half_of(i)) && this->item.slice == 0;
            through_softmax(tiles, i, p[i], ds[i]);
            ds[i] = job.score_backward(products[i] * job.scale, ds[i] * job.keep_scale,
                                       this->template at<Masked>(in, i), shares[i]);
            ds[i] = shown[i] ? ds[i] : 0;
            UNROLL
            for (int n = 0; n < Job::learned_count; n++)
                shares[i][n].addend = counts ? shares[i][n].addend : 0;
        }
    }

    /* Comes after the tile's other work, since no load could be moved ahead of its atomics. */
    template <bool Last>
    METHOD void learn(const tile &in) const
    {
        if constexpr (Job::learned_count > 0) {
            UNROLL
            for (int n = 0; n < Job::learned_count; n++) {
                /* Hidden scores may all point to one element, and must not queue up there. */
                if (RowsAreKeys && !this->is_masked(in) && add_by_rows(job.learned(n), shares, n))
                    continue;
                UNROLL
                for (int i = 0; i < count; i += 2)
                    if (RowsAreKeys || !Last ||
                        !add_neighbours(job.learned(n), shares[i][n], shares[i + 1][n])) {
                        add_share<Job, Last>(job.learned(n), shares[i][n]);
                        add_share<Job, Last>(job.learned(n), shares[i + 1][n]);
                    }
            }
        }
    }
};

/* Runs first, and leaves each query's statistic for key_gradient. */
template <typename Job>
struct query_gradient : backward<Job, false> {
    using real = typename Job::real;
    using rows = backward<Job, false>;
    using rows::count, rows::item, rows::job, rows::own;
    static constexpr int residents = 2;

    real dq[Job::key_slice / 2] = {};

    template <typename Tiles>
    METHOD query_gradient(const Job &job, const work &item, const Tiles &tiles) : rows(job, item)
    {
        job.dq_rider.prefetch(*this);
        tiles.measure_rows(job, item, own);
        const int half = threadIdx.x % 2, which = threadIdx.x / 2 % 2;
        const real value = half ? own[1][0] : own[0][0], other = half ? own[1][1] : own[0][1];
        if (job.statistics && item.slice == 0 &&
            (u32)this->row(half) < (u32)ceil_div(job.queries, CELL) * CELL)
            statistics_of(job, item.batch, item.head, which)[this->row(half)] =
                which ? other : value;
    }

    template <typename Tiles>
    METHOD void step(Tiles &tiles, const tile &in)
    {
        real p[count], ds[count];
        this->template differentiate<Tiles::pieces>(tiles, in, p, ds, [&](int piece) {
            const auto gradients = tiles.piece_of(ds, piece);
            if (piece == 0)
                tiles.hand_over();
            tiles.template accumulate<0>(dq, gradients);
        });
        this->template learn<false>(in);
    }

    template <typename Tiles>
    METHOD void settle(Tiles &tiles)
    {
        tiles.template wait<0>(dq);
    }

    template <typename Tiles>
    METHOD void finish(const Tiles &tiles)
    {
        this->store(tiles, job.dq, job.key_size, dq, {gradient_scale(job), gradient_scale(job)});
        job.dq_rider.run(*this, tiles, dq, gradient_scale(job));
    }
};

template <typename Job>
struct key_gradient : backward<Job, true> {
    using real = typename Job::real;
    using rows = backward<Job, true>;
    using rows::count, rows::job;
    static constexpr int residents = 2;

    real dk[Job::key_slice / 2] = {}, dv[Job::value_slice / 2] = {};

    template <typename Tiles>
    METHOD key_gradient(const Job &job, const work &item, const Tiles &) : rows(job, item)
    {
        job.dk_rider.prefetch(*this);
        job.dv_rider.prefetch(*this);
        if (job.heads == job.key_heads)
            this->draw_words(item.head);
    }

    template <typename Tiles>
    METHOD void step(Tiles &tiles, const tile &in)
    {
        real p[count], ds[count];
        if (job.heads != job.key_heads)
            this->draw_words(in.head);
        this->template differentiate<Tiles::pieces>(tiles, in, p, ds, [&](int piece) {
            const auto weights = tiles.piece_of(p, piece), gradients = tiles.piece_of(ds, piece);
            if (piece == 0)
                tiles.hand_over();
            tiles.template accumulate<1>(dv, weights);
            tiles.template accumulate<0>(dk, gradients);
        });
        this->template learn<true>(in);
    }

    template <typename Tiles>
    METHOD void settle(Tiles &tiles)
    {
        tiles.template wait<0>(dk, dv);
    }

    template <typename Tiles>
    METHOD void finish(const Tiles &tiles)
    {
        this->store(tiles, job.dk, job.key_size, dk, {gradient_scale(job), gradient_scale(job)});
        this->store(tiles, job.dv, job.value_size, dv, {job.keep_scale, job.keep_scale});
        job.dv_rider.run(*this, tiles, dv, job.keep_scale);
        job.dk_rider.run(*this, tiles, dk, gradient_scale(job));
    }
};

} // namespace attention

#endif
