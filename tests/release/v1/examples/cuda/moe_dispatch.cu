// Mixture-of-experts dispatch: each rank sends each of its tokens to the experts that it chose.
//
// Launch a block of one warp for each expert of the whole job; all must fit on the GPU at once.
// `work` has kTopK experts for each token. For each of its own experts and each sender, a rank has
// an inbox of `slots` in `target`, filled from the start, and a flag: one more than the count.
#include "rank.h"

constexpr uint32_t kTopK = 2;

__device__ bool chose(const Rank &r, uint32_t token, uint32_t expert) {
    for (uint32_t k = 0; k < kTopK; ++k)
        if (r.work[token * kTopK + k] == expert) return true;
    return false;
}

extern "C" __global__ void moe_dispatch(Rank r) {
    const uint32_t expert = blockIdx.x, lane = threadIdx.x, experts_per_rank = gridDim.x / r.ranks;
    const uint32_t owner = expert / experts_per_rank;
    const uint32_t inbox = expert % experts_per_rank * r.ranks + r.rank;
    const openrdma::Context peer = r.peers[owner];

    uint32_t count = 0;
    for (uint32_t first = 0; first < r.slots; first += warpSize) {
        const uint32_t token = first + lane;
        const bool sends = token < r.slots && chose(r, token, expert);
        const uint32_t senders = __ballot_sync(~0u, sends);
        const uint32_t slot = inbox * r.slots + count + __popc(senders & ((1u << lane) - 1));
        count += __popc(senders);
        if (owner != r.rank) {
            if (failed(r, openrdma::put_warp(peer, token, slot, r.words, sends, r.timeout_ns)))
                return;
        } else if (sends) {
            for (uint32_t n = 0; n < r.words; ++n)
                r.target[slot * r.words + n] = r.source[token * r.words + n];
        }
    }

    // Lane 0 signals for the whole warp, so every lane's tokens must have reached the NIC.
    openrdma::fence();
    __syncwarp();
    if (lane != 0) return;
    if (owner == r.rank) {
        r.flags[inbox] = count + 1;
        return;
    }
    if (failed(r, openrdma::signal(peer, inbox, count + 1, r.timeout_ns))) return;

    // The same warp takes the opposite direction: from that rank to one of this rank's experts.
    const uint32_t *flag = r.flags + expert % experts_per_rank * r.ranks + owner;
    if (failed(r, openrdma::wait_flag(peer, flag, 1, r.timeout_ns))) return;
    failed(r, openrdma::quiet(peer, r.timeout_ns));
}
