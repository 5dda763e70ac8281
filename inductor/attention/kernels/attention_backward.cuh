/* The passes for the gradients of queries and of keys; see attention_passes.cuh. */
#ifndef REEL_ATTENTION_BACKWARD_CUH
#define REEL_ATTENTION_BACKWARD_CUH

#include "attention_learned.cuh"
#include "attention_scores.cuh"

namespace attention
{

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
