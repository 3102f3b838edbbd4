// Plain C++ threads on two simulated nodes. On each, several producers share one QP, and as many
// consumers check every word of the other side's messages at the moment that its flag is seen.
#include <atomic>
#include <cstdio>

#include "openrdma_sim.h"
#include "rank.h"

constexpr uint32_t kProducers = 4;
constexpr uint32_t kParts = 3;  // Puts in a message. They take a slot each.

static uint32_t word(uint32_t rank, uint32_t slot, uint32_t n) {
    return ((rank << 28 | slot << 14) + n + 1) * 2654435761u;
}

static uint32_t length(const Rank &r, uint32_t slot) { return word(0, slot, 0) % r.words + 1; }

static openrdma::Status produce(const Rank &r, uint32_t thread) {
    const openrdma::Context &peer = r.peers[1 - r.rank];
    for (uint32_t message = thread; message < r.slots / kParts; message += kProducers) {
        const uint32_t last = message * kParts + kParts - 1;
        const bool fused = message / kProducers % 2;
        for (uint32_t part = 0; part < kParts; ++part) {
            // Every message uses the same source slots, which only `quiet` makes safe.
            const uint32_t from = thread * kParts + part, to = message * kParts + part;
            for (uint32_t n = 0; n < r.words; ++n) r.source[from * r.words + n] = word(r.rank, to, n);
            const auto put = fused && to == last ? openrdma::put_signal : openrdma::put;
            if (auto status = put(peer, from, to, length(r, to), r.timeout_ns)) return status;
        }
        if (auto status = fused ? openrdma::kOk : openrdma::signal(peer, last, 1, r.timeout_ns))
            return status;
        if (auto status = openrdma::quiet(peer, r.timeout_ns)) return status;
    }
    return openrdma::kOk;
}

static std::atomic<uint32_t> checked, wrong;

static openrdma::Status consume(const Rank &r, uint32_t thread) {
    const uint32_t sender = 1 - r.rank;
    for (uint32_t message = thread; message < r.slots / kParts; message += kProducers) {
        const uint32_t *flag = r.flags + message * kParts + kParts - 1;
        if (auto status = openrdma::wait_flag(r.peers[sender], flag, 1, r.timeout_ns)) return status;
        for (uint32_t slot = message * kParts; slot < (message + 1) * kParts; ++slot) {
            for (uint32_t n = 0; n < r.words; ++n) {
                const uint32_t sent = n < length(r, slot) ? word(sender, slot, n) : 0;
                wrong += r.target[slot * r.words + n] != sent;
            }
            checked += length(r, slot);
        }
    }
    return openrdma::kOk;
}

int main() {
    std::atomic<uint32_t> failures{0};
    openrdma::sim::parallel(2 * 2 * kProducers, [&](uint32_t n) {
        const auto r = openrdma::sim::arguments<Rank>(n % 2);
        const openrdma::Status status = (n / 2 % 2 ? consume : produce)(r, n / 4);
        if (failed(r, status)) {
            std::printf("rank %u: %s\n", r.rank, openrdma::describe(status));
            ++failures;
        }
    });
    std::printf("%u bytes checked, %u words wrong\n", 4 * checked.load(), wrong.load());
    return failures || wrong;
}
