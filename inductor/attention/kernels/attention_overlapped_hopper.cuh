/* The forward pass on sm_90a for wide heads, where only two warpgroups fit. Each weighs one tile's
 * scores while its own product of the tile before still runs. Values are thus needed a tile later
 * than their keys, and have a ring of their own. */
#ifndef REEL_ATTENTION_OVERLAPPED_HOPPER_CUH
#define REEL_ATTENTION_OVERLAPPED_HOPPER_CUH

#include "attention_hopper.cuh"

namespace attention
{

template <typename Job>
struct overlapped_forward : forward<Job> {
    static_assert(!Job::early_start);
    static_assert(!Job::has_dropout, "its words would leave with the keys");
    using base = forward<Job>;
    using base::base, base::count, base::out;
    using tiles_type = hopper_tiles<overlapped_forward, Job>;

    METHOD void walk(tiles_type &tiles)
    {
        turn<Job::stages> values = tiles.memory.value_ring;
        values.slot = tiles.stage.slot;
        values.lap = tiles.stage.lap;
        const auto look = [&](tile &in) {
            const bool more = !tiles.is_last;
            if (more)
                in = tiles.look();
            return more;
        };
        tile in = tiles.look();
        for (bool more = true; more;) {
            if (!(in.sights & SOME_SHOWN)) {
                tiles.stage.pass();
                values.await_full();
                values.pass();
                more = look(in);
                continue;
            }
            f32 s[count];
            tiles.template multiply<0>(s);
            make_scores<0>(tiles, in, s);
            auto weights = this->weigh_by_new_peaks(tiles, s);
            while ((more = look(in)) && in.sights & SOME_SHOWN) {
                tiles.template multiply<0>(s);
                add_values(tiles, values, weights);
                make_scores<1>(tiles, in, s);
                decltype(weights) next;
                if (this->weigh_by_old_peaks(tiles, s, next)) {
                    await_values(tiles, weights);
                    weights = next;
                } else {
                    await_values(tiles, weights);
                    weights = this->weigh_by_new_peaks(tiles, s);
                }
                values.pass();
            }
            add_values(tiles, values, weights);
            await_values(tiles, weights);
            values.pass();
        }
    }

    template <int Pending>
    METHOD void make_scores(tiles_type &tiles, const tile &in, f32 (&s)[count])
    {
        this->enter(in);
        tiles.template wait<Pending>(s);
        tiles.stage.pass();
        this->apply_rules(in, s);
    }

    template <typename Weights>
    METHOD void add_values(tiles_type &tiles, const turn<Job::stages> &values, Weights &weights)
    {
        values.await_full();
        const u32 keys = tiles.streamed;
        tiles.streamed = ptx::shared_address(tiles.memory.streamed[values.slot]);
        tiles.template accumulate<1>(out, weights);
        tiles.streamed = keys;
    }

    /* The product reads the weights' registers until it ends. */
    template <typename Weights>
    METHOD void await_values(tiles_type &tiles, Weights &weights)
    {
        this->settle(tiles);
        tiles.hold(weights);
    }
};

} // namespace attention

#endif
