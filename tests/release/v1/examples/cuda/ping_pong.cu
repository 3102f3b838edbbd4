// One thread on each of two ranks. Each answers a slot with the same words plus one.
#include "rank.h"

extern "C" __global__ void ping_pong(Rank r) {
    const openrdma::Context peer = r.peers[1 - r.rank];
    const uint64_t start = openrdma::now_ns();
    for (uint32_t round = 0; round < r.slots; ++round) {
        // Rank 0 serves, so it answers the round before. A flag counts the peer's put_signals.
        const uint32_t heard = round + r.rank;
        if (failed(r, openrdma::wait_flag(peer, r.flags, heard, r.timeout_ns))) return;
        for (uint32_t n = 0; n < r.words; ++n)
            r.source[round * r.words + n] = heard ? r.target[(heard - 1) * r.words + n] + 1 : n;
        if (failed(r, openrdma::put_signal(peer, round, round, r.words, r.timeout_ns))) return;
    }
    if (failed(r, openrdma::wait_flag(peer, r.flags, r.slots, r.timeout_ns))) return;
    r.work[0] = uint32_t((openrdma::now_ns() - start) / r.slots);
    failed(r, openrdma::quiet(peer, r.timeout_ns));
}
