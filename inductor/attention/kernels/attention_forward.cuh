/* The forward pass; see attention_passes.cuh. */
#ifndef REEL_ATTENTION_FORWARD_CUH
#define REEL_ATTENTION_FORWARD_CUH

#include "attention_scores.cuh"

namespace attention
{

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

} // namespace attention

#endif
