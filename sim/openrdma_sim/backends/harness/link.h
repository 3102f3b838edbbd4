// What every bus model of a node shares: its pins, the time, and the way to and from Python.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "Vtop.h"
#include "constants.h"

using Bytes = std::string;

constexpr unsigned kBeat = sizeof(Vtop::m_axi_dma_wdata);
constexpr unsigned kIncr = 1;
constexpr unsigned kSlaveError = 2;

struct Settings {
    uint64_t nodes, ports, cycle_ps, port_full_bytes, port_queue_bytes, seed;
    double link_gbps, stall;
};

struct __attribute__((packed)) Header {
    Kind kind;
    uint32_t node;
    uint64_t time;
    uint64_t address;
    uint32_t value;
    bool error;
    uint32_t length;
};

struct Message : Header {
    Bytes data;
};

using Inbox = std::deque<Message>;

// A message for Python, and the cycle and node that sent it.
struct Output {
    uint64_t sent_at;
    uint32_t node;
    Bytes bytes;
};

using Outbox = std::vector<Output>;

// Thrown when the RTL breaks a rule.
struct Fault {
    std::string rule;
};

template <class... Values>
[[noreturn]] void fail(const char* format, Values... values) {
    char text[256];
    std::snprintf(text, sizeof text, format, static_cast<unsigned long long>(values)...);
    throw Fault{text};
}

// The lanes that a strobe or keep mask selects, if they are one run.
struct Lanes {
    unsigned first = 0, count = 0;
    bool contiguous = true;

    template <class Pin>
    explicit Lanes(const Pin& pin) {
        uint64_t words[2] = {};
        std::memcpy(words, &pin, sizeof pin);
        count = __builtin_popcountll(words[0]) + __builtin_popcountll(words[1]);
        if (!count) return;
        first = words[0] ? __builtin_ctzll(words[0]) : 64 + __builtin_ctzll(words[1]);
        unsigned end = words[1] ? 128 - __builtin_clzll(words[1]) : 64 - __builtin_clzll(words[0]);
        contiguous = end - first == count;
    }
};

template <class Pin>
char* bytes_of(Pin& pin) {
    return reinterpret_cast<char*>(&pin);
}

class Link {
public:
    Vtop& pins;
    const Settings& settings;
    uint64_t now = 0;

    Link(Vtop& pins, const Settings& settings, uint32_t node, Outbox& outbox)
        : pins(pins), settings(settings), node_(node), outbox_(outbox) {
        state_ = settings.seed;
        state_ = random() + node;
        state_ = random();
    }

    bool due(const Inbox& inbox, size_t index = 0) const {
        return index < inbox.size() && inbox[index].time <= now;
    }

    void send(Kind kind, uint64_t time, uint64_t address, uint32_t value, bool error,
              const Bytes& data = {}) {
        Header header{kind, node_, time, address, value, error, uint32_t(data.size())};
        outbox_.push_back({now, node_, Bytes(bytes_of(header), sizeof header) + data});
    }

    // SplitMix64, so that a seed means the same with every C++ library.
    uint64_t random() {
        uint64_t z = state_ += 0x9E3779B97F4A7C15;
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
        z = (z ^ z >> 27) * 0x94D049BB133111EB;
        return z ^ z >> 31;
    }

    bool pause(double share = 1) {
        return settings.stall > 0 && (random() >> 11) < share * settings.stall * (1ULL << 53);
    }

    // Whether a source offers a beat that it has: one on offer holds, and a new one may pause.
    bool offers(Bus bus, bool has) { return has && (waiting(bus) || !pause()); }

    // Counts a cycle of a bus, checks that an offer held, and says whether a beat moves.
    template <class... Pins>
    bool moves(Bus bus, bool valid, bool ready, const Pins&... payload) {
        Offer& offer = offers_[bus];
        if (offer.waiting || (valid && !ready)) check_hold(bus, valid, payload...);
        offer.waiting = valid && !ready;
        counts_[bus].stalled += offer.waiting;
        counts_[bus].busy += valid && ready;
        return valid && ready;
    }

    bool waiting(Bus bus) const { return offers_[bus].waiting; }

    void forget_offers() { offers_ = {}; }

    void send_counts() { send(Kind::COUNT, now, 0, 0, false, {bytes_of(counts_), sizeof counts_}); }

    void send_probes() {
        send(Kind::PROBE, now, 0, 0, false, {bytes_of(pins.probes), sizeof pins.probes});
    }

private:
    struct Offer {
        bool waiting = false;
        Bytes payload;
    };
    struct Counts {
        uint64_t busy = 0, stalled = 0;
    };

    // Out of line, so that the common case is short.
    template <class... Pins>
    __attribute__((noinline)) void check_hold(Bus bus, bool valid, const Pins&... payload) {
        Offer& offer = offers_[bus];
        Bytes offered;
        (void)std::initializer_list<int>{
            (offered.append(reinterpret_cast<const char*>(&payload), sizeof payload), 0)...};
        const char* what = valid ? ": the payload changed before ready" : ": valid fell before ready";
        if (offer.waiting && (!valid || offered != offer.payload))
            throw Fault{kBusNames[bus] + std::string(what)};
        offer.payload = offered;
    }

    uint32_t node_;
    Outbox& outbox_;
    uint64_t state_;
    std::array<Offer, BUS_COUNT> offers_;
    Counts counts_[BUS_COUNT];
};
