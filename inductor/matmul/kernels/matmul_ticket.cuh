// A scheduler for matmul_hopper.cuh where collectives hold some multiprocessors meanwhile.
//
// Blocks that find no room start only when others end, so with fixed shares the product would take
// twice as long. Here the producer draws a ticket for each tile, and posts it for the other warps.
// A late block finds the tickets gone.
//
// Config is as for dense_scheduler, with no cluster and at least one step along k. The first
// Problem has `tickets`, a counter that starts and ends at zero.
#ifndef REEL_MATMUL_TICKET_CUH
#define REEL_MATMUL_TICKET_CUH

#include "matmul_hopper.cuh"

namespace matmul
{

template <typename Config>
struct ticket_scheduler : dense_scheduler<Config> {
    // The ring of stages keeps the producer fewer turns than this ahead of the slowest warp.
    static constexpr int notices = 12, bytes = notices * (8 + 4);
    static_assert(Config::stages + 4 <= notices && Config::cluster == 1);
    static constexpr int foresight = 1;

    unsigned *const tickets;
    // The last of shared memory: a barrier for each notice, and then their tickets.
    unsigned char *const board;

    template <typename Problem>
    __device__ static ticket_scheduler make(const Problem *problems, const shape &size,
                                            unsigned char *memory)
    {
        return {{{}, size}, problems->tickets, memory + Config::shared_bytes - bytes};
    }

    __device__ unsigned posted(unsigned turn) const
    {
        return ptx::shared_address(board) + 8 * (turn % notices);
    }

    __device__ volatile unsigned &notice(unsigned turn) const
    {
        return reinterpret_cast<volatile unsigned *>(board + 8 * notices)[turn % notices];
    }

    __device__ void prepare() const
    {
        if (threadIdx.x < notices)
            ptx::mbarrier_init(posted(threadIdx.x), 1);
        __syncthreads();
    }

    // Each block draws one ticket too many, and the last of those turns the counter over.
    __device__ bool claim(unsigned turn, place &tile) const
    {
        const unsigned ticket = atomicInc(tickets, this->tile_count() + gridDim.x - 1);
        const bool valid = this->locate(ticket, tile);
        for (int team = 0; team < (valid ? 1 : Config::teams); team++) {
            notice(turn + team) = ticket;
            ptx::mbarrier_arrive(posted(turn + team));
        }
        return valid;
    }

    __device__ bool find(unsigned turn, place &tile) const
    {
        ptx::mbarrier_wait(posted(turn), turn / notices & 1);
        return this->locate(notice(turn), tile);
    }
};

template <typename Config, typename Problem>
using ticket_hopper = hopper<Config, Problem, ticket_scheduler<Config>>;

} // namespace matmul

#endif
