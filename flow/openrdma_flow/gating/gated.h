// A template: writer.py fills in each word that begins with a dollar sign.
#pragma once

#include <cstring>
#include <utility>

#include "Vtop__pch.h"

$constants

// Not 0 if they differ.
template <class Word>
VL_ATTR_ALWINLINE QData differs(Word a, Word b) {
    return a ^ b;
}

template <std::size_t kWords>
VL_ATTR_ALWINLINE QData differs(const VlWide<kWords>& a, const VlWide<kWords>& b) {
    using Lanes = QData __attribute__((vector_size(32)));
    Lanes lanes{}, own, other;
#pragma GCC unroll 16
    for (std::size_t n = 0; n + 8 <= kWords; n += 8) {
        std::memcpy(&own, a.data() + n, sizeof own);
        std::memcpy(&other, b.data() + n, sizeof other);
        lanes |= own ^ other;
    }
    QData bits = lanes[0] | lanes[1] | lanes[2] | lanes[3];
#pragma GCC unroll 8
    for (std::size_t n = kWords / 8 * 8; n < kWords; ++n) bits |= a[n] ^ b[n];
    return bits;
}

// Assigns, and is not 0 if that was a change.
template <class Word, class Value>
VL_ATTR_ALWINLINE QData update(Word& variable, Value value) {
    const Word old = variable;
    variable = value;
    return old ^ variable;
}

// Without a branch, which would seldom be predicted.
VL_ATTR_ALWINLINE QData only_if(QData condition, QData bits) { return -QData(condition != 0) & bits; }

// A plain function is quicker to call from a table than a method.
#define DECLARE_CLUSTER(n) \
    static void cluster##n(GatedClock&, Root&); \
    VL_ATTR_ALWINLINE void method##n(Root&);
#define CLUSTER(n) \
    void GatedClock::cluster##n(GatedClock& clock, Root& root) { clock.method##n(root); } \
    void GatedClock::method##n(Root& __restrict vlSelfRef) __restrict

// Leave `clk` low. Call `settle` after a change of the inputs, and `rise` for each edge.
class GatedClock {
public:
    explicit GatedClock(Vtop& top) : top_(top) {
        for (unsigned n = 0; n < kClusters; ++n) due_[n / 64] |= 1ULL << n % 64;
    }

    void settle() {
        if (!std::exchange(started_, true)) return top_.eval();
        // Running all of this little logic costs less than asking which inputs have changed.
        [[maybe_unused]] Root& vlSelfRef = *top_.rootp;
$settle
    }

    void rise() {
        Root& vlSelfRef = *top_.rootp;
        $restless
$look
        static constexpr Cluster kTable[] = {
$table
        };
        // A cluster that is made due after its turn runs at the next edge.
        for (unsigned word = 0; word * 64 < kClusters; ++word) {
            for (QData later = ~0ULL; due_[word] & later;) {
                const unsigned bit = __builtin_ctzll(due_[word] & later);
                due_[word] ^= 1ULL << bit;
                later = ~1ULL << bit;
                kTable[64 * word + bit](*this, vlSelfRef);
            }
        }
$remember
    }

private:
    using Root = $root;
    using Cluster = void (*)(GatedClock&, Root&);
    static constexpr unsigned kClusters = $count;

$clusters

    QData due_[kClusters / 64 + 1] = {};
    Vtop& top_;
    bool started_ = false;
    // Verilator's locals that pass from one cluster to another.
$kept
    // What is written outside the edge, as the last edge left it.
$seen
};
