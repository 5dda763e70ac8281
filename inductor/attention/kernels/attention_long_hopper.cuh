/* The backward pass on sm_90a with one visit to each score, for works too long or too dear to
 * repeat.
 *
 * A block holds 128 keys, and two consumers make their gradients as in attention_hopper.cuh. Both
 * leave each tile's score gradients in shared memory. One tile later, so that neither waits for the
 * other, each multiplies them all by half of the keys' columns. That is its half of the block's
 * term in the gradient of the tile's queries.
 *
 * The works that visit a tile add up their terms in f32, in the order of their keys. The first
 * stores its term, and the next ones have the copy engine add theirs. The last one fetches the sum
 * and writes the gradient, so no pass has to clear the sums or to round them. The producer's three
 * idle warps, the adders, do the waiting and the copying. Each takes every third tile.
 *
 * A launch of `measure_queries` comes first. */
#ifndef REEL_ATTENTION_LONG_HOPPER_CUH
#define REEL_ATTENTION_LONG_HOPPER_CUH

#include "attention_hopper.cuh"
#include "attention_queries.cuh"

namespace attention
{

/* What a consumer needs to know of the term that it is to hand over. */
struct alignas(16) term_note {
    int head, column;
    bool is_first, is_last;
};

template <typename Job>
struct summing_memory {
    static constexpr int count = Job::key_width / 4; /* of a thread's values in a term */

    /* For each consumer, in the order of its registers. The sums in global memory lie likewise. */
    float4 terms[Job::term_places][2][4][count / 4][32];
    hopper_memory<key_gradient<Job>, Job> tiles;
    term_note notes[ADDERS][2];
    ring<1> factor_ring;
    ring<ADDERS> term_rings[2]; /* an adder fills a slot with a note, and a consumer empties it */
    ring<ADDERS> vacancies[2];  /* full once an adder's next term has a place */

    METHOD void initialize()
    {
        factor_ring.initialize(8, 8);
        for (int half = 0; half < 2; half++) {
            term_rings[half].initialize(1, 4);
            vacancies[half].initialize(1, 1);
        }
        tiles.initialize();
    }

    METHOD auto &term(const turn<ADDERS> &of, int half)
    {
        return terms[(of.slot + ADDERS * of.lap) % Job::term_places][half];
    }
};

template <typename Job>
struct adder {
    static constexpr u32 half_bytes = sizeof(summing_memory<Job>::terms[0][0]);

    const Job &job;
    summing_memory<Job> &all;
    const int number;
    u32 lap = 0;

    METHOD void run()
    {
        int whose = 0;
        for (turn<Job::slots> slot = all.tiles.work_ring;; slot.advance()) {
            slot.await_full();
            const auto note = all.tiles.works[slot.slot];
            if (!note.exists)
                return;
            slot.release();
            tile_cursor<Job, true> cursor(job, note.item);
            for (tile in; (in = cursor.next(job, note.item)).sights; whose = (whose + 1) % ADDERS) {
                if (whose != number)
                    continue;
                const place own = place_in_line(job, note.item, in);
                if (lane_index() == 0)
                    add(note.item.batch, in, own);
                __syncwarp();
                lap ^= 1;
            }
        }
    }

    METHOD turn<ADDERS> turn_of(int adder, const ring<ADDERS> &in) const
    {
        turn<ADDERS> made = in;
        made.slot = adder % ADDERS;
        made.lap = lap;
        return made;
    }

    METHOD void add(int batch, const tile &in, const place &own) const
    {
        u32 *const additions = additions_of(job, batch, in);
        char *const sum = (char *)job.sums + (additions - job.additions) * 2 * half_bytes;
        const bool fetches = own.before && !own.followed;
        const auto is_due = [&] {
            return !own.before || ptx::load_acquiring(additions) == own.before;
        };
        const auto await_due = [&] {
            while (!is_due())
                __nanosleep(50);
        };
        /* Only the last term must be due before its consumer can hand it over. */
        if (fetches)
            await_due();
        const bool was_due = fetches || is_due();
        ptx::fence_proxy_async_global();
        UNROLL
        for (int half = 0; half < 2; half++) {
            ptx::mbarrier_wait(turn_of(number, all.vacancies[half]).full(),
                               lap ^ (number < Job::term_places));
            all.notes[number][half] = {in.head, in.column, !own.before, !own.followed};
            const turn<ADDERS> offered = turn_of(number, all.term_rings[half]);
            if (fetches)
                ptx::bulk_load(ptx::shared_address(all.term(offered, half)),
                               sum + half * half_bytes, offered.full(), half_bytes);
            ptx::mbarrier_arrive_expect(offered.full(), fetches ? half_bytes : 0);
        }
        if (!was_due) {
            await_due();
            ptx::fence_proxy_async_global();
        }
        UNROLL
        for (int half = 0; half < 2; half++) {
            const turn<ADDERS> offered = turn_of(number, all.term_rings[half]);
            ptx::mbarrier_wait(offered.empty(), lap);
            ptx::fence_proxy_async();
            if (own.followed) {
                const u32 term = ptx::shared_address(all.term(offered, half));
                if (own.before)
                    ptx::bulk_add(sum + half * half_bytes, term, half_bytes);
                else
                    ptx::bulk_store(sum + half * half_bytes, term, half_bytes);
                ptx::tma_commit();
                ptx::tma_wait_read<0>();
            }
            ptx::mbarrier_arrive(turn_of(number + Job::term_places, all.vacancies[half]).full());
        }
        if (own.followed) {
            ptx::tma_wait<0>();
            ptx::fence_proxy_async_global();
            ptx::increment_releasing(additions);
        }
    }
};

/* A consumer's half of the block's terms.
 *
 * The factors, which are the scores' gradients with a row for each key, take two places in turn. A
 * warp says that it has left a tile's only once it has multiplied those of the tile before. So when
 * one place is full, the other is free. */
template <typename Job>
struct term_maker {
    using element = typename Job::element;
    static constexpr int count = summing_memory<Job>::count;

    const Job &job;
    summing_memory<Job> &all;
    const int half;
    turn<ADDERS> handed = all.term_rings[half];
    u32 given = 0; /* the parity of the tiles so far */
    bool is_behind = false;

    /* Where this warp leaves its next factors. */
    METHOD auto &free_place() const
    {
        return all.tiles.outgoing[8 * given + threadIdx.x / 32 - 4];
    }

    METHOD void announce_factors()
    {
        ptx::fence_proxy_async();
        turn<1>(all.factor_ring).fill();
        given ^= 1;
        is_behind = true;
    }

    METHOD void multiply(f32 (&term)[count], int slot) const
    {
        const int columns = half * (Job::key_width == BOX ? ROW_BYTES / 2 : BOX * ROW_BYTES);
        const u32 factors = ptx::shared_address(all.tiles.outgoing[8 * (given ^ 1)]);
        const u32 keys = ptx::shared_address(all.tiles.resident[slot]) + columns;
        ptx::mbarrier_wait(turn<1>(all.factor_ring).full(), given ^ 1);
        ptx::wgmma_fence();
        UNROLL
        for (int group = 0; group < 2; group++)
            add_over_rows<element>(term, factors + group * BOX * ROW_BYTES,
                                   keys + group * sizeof all.tiles.resident[0][0], group > 0);
        ptx::wgmma_commit();
    }

    METHOD void hand_over(const f32 (&term)[count], int batch)
    {
        handed.await_full();
        const auto note = all.notes[handed.slot][half];
        auto &own = all.term(handed, half)[threadIdx.x / 32 % 4];
        if (note.is_last) {
            finish(term, own, batch, note);
        } else {
            UNROLL
            for (int i = 0; i < count; i += 4)
                own[i / 4][lane_index()] = {term[i], term[i + 1], term[i + 2], term[i + 3]};
        }
        handed.pass();
    }

    METHOD void finish(const f32 (&term)[count], float4 (&fetched)[count / 4][32], int batch,
                       const term_note &note) const
    {
        f32 sum[count];
        UNROLL
        for (int i = 0; i < count; i += 4) {
            const float4 got = note.is_first ? float4{} : fetched[i / 4][lane_index()];
            sum[i] = term[i] + got.x, sum[i + 1] = term[i + 1] + got.y;
            sum[i + 2] = term[i + 2] + got.z, sum[i + 3] = term[i + 3] + got.w;
        }
        const int column = half * 2 * count, top = note.column + threadIdx.x / 32 % 4 * 16;
        store_in_lines<element>({job.dq.row(batch, note.head, 0) + column, job.dq.row_stride, top,
                                 job.queries, min(job.key_size - column, 2 * count)},
                                sum, {gradient_scale(job), gradient_scale(job)},
                                (uint4(&)[16][8])fetched);
    }

    /* Where there are no other products to overlap. After a work's last, its keys are free. */
    template <typename Tiles>
    METHOD void catch_up(const Tiles &tiles, int batch, bool ends_work)
    {
        f32 term[count];
        multiply(term, tiles.slot.slot);
        tiles.template wait<0>(term);
        if (ends_work)
            tiles.slot.release();
        hand_over(term, batch);
        is_behind = false;
    }
};

template <typename Job>
struct summing_keys : key_gradient<Job> {
    using keys = key_gradient<Job>;
    using keys::count, keys::item, keys::job, keys::keys;
    using tiles_type = hopper_tiles<keys, Job>;

    METHOD void step(tiles_type &tiles, const tile &in, term_maker<Job> &terms)
    {
        f32 p[count], ds[count];
        if (job.heads != job.key_heads)
            this->draw_words(in.head);
        this->differentiate(tiles, in, p, ds);
        auto weights = tiles.weights(p), gradients = tiles.weights(ds);
        /* A key that does not exist has a score of 0, whose weight may be infinite. */
        UNROLL
        for (int i = 0; i < count / 2; i++)
            if (job.keys % CELL && !this->exists(i % 2))
                gradients.at[i / 4][i % 4] = 0;
        tiles.hold(weights);
        tiles.hold(gradients);
        const bool was_behind = terms.is_behind;
        f32 term[term_maker<Job>::count] = {}; /* or ptxas would keep its registers throughout */
        if (was_behind)
            terms.multiply(term, tiles.slot.slot);
        tiles.template accumulate<1>(this->dv, weights);
        leave_rows(terms.free_place(), gradients.at);
        tiles.template accumulate<0>(this->dk, gradients);
        tiles.template wait<2>(term);
        terms.announce_factors();
        if (was_behind)
            terms.hand_over(term, item.batch);
        this->template learn<true>(in);
    }

    METHOD void skip(const tiles_type &tiles, term_maker<Job> &terms) const
    {
        if (terms.is_behind)
            terms.catch_up(tiles, item.batch, false);
        leave_rows(terms.free_place(), {});
        terms.announce_factors();
    }
};

template <typename Job>
INLINE void consume_keys(const Job &job, summing_memory<Job> &all, int group)
{
    auto &memory = all.tiles;
    hopper_tiles<key_gradient<Job>, Job> tiles(memory, group);
    term_maker<Job> terms = {job, all, group};
    tiles.slice = 0;
    for (;; tiles.slot.advance()) {
        tiles.slot.await_full();
        auto note = memory.works[tiles.slot.slot];
        if (!note.exists)
            return;
        tiles.resident = ptx::shared_address(memory.resident[tiles.slot.slot][group]);
        note.item.row += group * BOX + threadIdx.x / 32 % 4 * 16 + lane_index() / 4;
        note.item.slice = 0;
        summing_keys<Job> pass(job, note.item, tiles);
        tiles.hold_residents();
        if (note.has_tiles) {
            walk_tiles(
                pass, tiles, [&](const tile &in) { pass.step(tiles, in, terms); },
                [&] { pass.skip(tiles, terms); });
            terms.catch_up(tiles, note.item.batch, true);
        } else {
            tiles.slot.release();
        }
        tiles.outgoing = &terms.free_place();
        pass.finish(tiles);
        __syncwarp();
    }
}

template <typename Job>
INLINE void run_long_hopper(const Job &job, const tensor_map *maps, void *shared)
{
    static_assert(Job::groups == 2 && Job::columns == CELL && Job::slices == 1);
    static_assert(Job::stages > 1 && Job::key_width <= 2 * BOX && Job::term_places <= ADDERS);
    auto &all = aligned_memory<summing_memory<Job>, Job>(shared);
    if (threadIdx.x == 0)
        all.initialize();
    __syncthreads();

    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    if (warp < 4) {
        ptx::registers_decrease<40>();
        if (warp == 0)
            producer<key_gradient<Job>, Job>{job, maps, all.tiles}.run();
        else
            adder<Job>{job, all, warp - 1}.run();
    } else {
        ptx::registers_increase<232>();
        consume_keys(job, all, warp / 4 - 1);
    }
}

} // namespace attention

#endif
