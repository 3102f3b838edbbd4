// Runs some NICs side by side, for native.py.

#include <memory>
#include <new>
#include <tuple>
#include <vector>

#include "clock.h"
#include "dma.h"
#include "host.h"
#include "mac.h"
#include "verilated.h"
#if VM_COVERAGE
#include "verilated_cov.h"
#endif
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

namespace {

class Node {
public:
    Node(VerilatedContext& context, const Settings& settings, uint32_t index, Outbox& outbox)
        : pins_(&context, ("node" + std::to_string(index)).c_str()),
          clock_(pins_),
          link_(pins_, settings, index, outbox) {
#define CLEAR(pin) std::memset(bytes_of(pins_.pin), 0, sizeof pins_.pin);
        FOR_EACH_INPUT(CLEAR)
        pins_.port_up = (1u << settings.ports) - 1;
        pins_.rst = 1;
        pins_.clk = 0;
    }

    ~Node() { pins_.final(); }

    void accept(Message message) {
        switch (message.kind) {
        case Kind::DOORBELL: return doorbell_.bursts.push_back(std::move(message));
        case Kind::WRITE_REGISTER:
        case Kind::READ_REGISTER: return control_.accesses.push_back(std::move(message));
        case Kind::RECEIVE: return receiver_.frames.push_back(std::move(message));
        case Kind::READ_DONE: return reads_.answer(std::move(message));
        case Kind::WRITE_DONE: return writes_.answer(std::move(message));
        case Kind::PORT_UP: return port_up_.push_back(std::move(message));
        case Kind::RESET: return resets_.push_back(std::move(message));
        case Kind::PROBE: return link_.send_probes();
        default: return link_.send_counts();
        }
    }

    // The low half of the cycle whose edge is at `time`.
    void drive(uint64_t time) {
        link_.now = time;
        for (; link_.due(port_up_); port_up_.pop_front()) pins_.port_up = port_up_[0].value;
        for (; link_.due(resets_); resets_.pop_front()) reset();
        if ((pins_.rst = reset_left_ > 0))
            --reset_left_;
        else
            each([this](auto& model) { model.drive(link_); });
        clock_.settle();
        if (!pins_.rst && transmitter_.settle(link_)) clock_.settle();
    }

    void tick() {
        if (!pins_.rst) each([this](auto& model) { model.sample(link_); });
        clock_.rise();
        if (pins_.contextp()->gotError()) throw Fault{"an assertion in the RTL failed"};
    }

    void report(const Fault& fault) { link_.send(Kind::FAULT, link_.now, 0, 0, true, fault.rule); }

private:
    template <class Action>
    void each(Action action) {
        action(doorbell_), action(control_), action(reads_), action(writes_);
        action(transmitter_), action(receiver_);
    }

    void reset() {
        reset_left_ = kResetCycles;
        link_.forget_offers();
        each([this](auto& model) { model.reset(link_); });
    }

    Vtop pins_;
    Clock clock_;
    Link link_;
    Doorbell doorbell_;
    Control control_;
    DmaReads reads_;
    DmaWrites writes_;
    Transmitter transmitter_;
    Receiver receiver_;
    Inbox port_up_, resets_;
    unsigned reset_left_ = kResetCycles;
};

class Cluster {
public:
    Cluster(const Settings& settings, const char* waves) : settings_(settings) {
        Verilated::threadContextp(&context_);
        context_.threads(1);
        context_.randReset(2);
        context_.randSeed(settings.seed);
        context_.fatalOnError(false);
        context_.traceEverOn(waves);
        for (uint32_t n = 0; n < settings.nodes; ++n)
            nodes_.emplace_back(new Node(context_, settings_, n, outbox_));
#if VM_TRACE
        context_.trace(&waves_, 99);
        waves_.open(waves);
#endif
    }

    void close() {
        Verilated::threadContextp(&context_);
#if VM_TRACE
        waves_.close();
#endif
    }

    const Bytes& run(const char* batch, const char* end, uint64_t cycles) {
        Verilated::threadContextp(&context_);
        outbox_.clear();
        try {
            while (batch < end) batch = accept(batch);
            run_to(cycles);
        } catch (const Fault& fault) {
            current_->report(fault);
        }
        return answer();
    }

    void set_window(uint64_t start, uint64_t end) { window_start_ = start, window_end_ = end; }

    void write_coverage([[maybe_unused]] const char* file) {
#if VM_COVERAGE
        context_.coveragep()->write(file);
#endif
    }

private:
    const char* accept(const char* at) {
        Header header;
        std::memcpy(&header, at, sizeof header);
        at += sizeof header;
        current_ = nodes_[header.node].get();
        current_->accept({header, Bytes(at, header.length)});
        return at + header.length;
    }

#if VM_TRACE
    void run_to(uint64_t cycles) {
        for (; cycle_ < cycles; ++cycle_) {
            const uint64_t time = cycle_ * settings_.cycle_ps;
            for (auto& node : nodes_) node->drive(time);
            if (time) dump(time - settings_.cycle_ps / 2);
            for (auto& node : nodes_) (current_ = node.get())->tick();
            dump(time);
        }
    }

    void dump(uint64_t time) {
        if (window_start_ <= time && time <= window_end_) waves_.dump(time);
    }
#else
    // Nodes do not meet within a step. One at a time, each stays in the processor's caches.
    void run_to(uint64_t cycles) {
        for (auto& node : nodes_) try {
            for (uint64_t cycle = cycle_; cycle < cycles; ++cycle) {
                node->drive(cycle * settings_.cycle_ps);
                node->tick();
            }
        } catch (const Fault& fault) {
            node->report(fault);
        }
        cycle_ = std::max(cycle_, cycles);
    }
#endif

    // In the same order whichever way the nodes were run, so that waves do not change a run.
    const Bytes& answer() {
        std::stable_sort(outbox_.begin(), outbox_.end(), [](const Output& a, const Output& b) {
            return std::tie(a.sent_at, a.node) < std::tie(b.sent_at, b.node);
        });
        answer_.clear();
        for (const Output& output : outbox_) answer_ += output.bytes;
        return answer_;
    }

    Settings settings_;
    VerilatedContext context_;
    Outbox outbox_;
    Bytes answer_;
    std::vector<std::unique_ptr<Node>> nodes_;
    Node* current_ = nullptr;
    uint64_t cycle_ = 0, window_start_ = 0, window_end_ = UINT64_MAX;
#if VM_TRACE
    VerilatedFstC waves_;
#endif
};

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// An exception cannot pass through Python, so each call has a result for "out of memory".
EXPORT void* openrdma_open(const Settings* settings, const char* waves) try {
    return new Cluster(*settings, waves);
} catch (const std::bad_alloc&) {
    return nullptr;
}

// The answer stays valid until the next call.
EXPORT int64_t openrdma_run(void* cluster, const char* batch, uint64_t size, uint64_t cycles,
                            const char** answer) try {
    const Bytes& outputs = static_cast<Cluster*>(cluster)->run(batch, batch + size, cycles);
    *answer = outputs.data();
    return outputs.size();
} catch (const std::bad_alloc&) {
    return -1;
}

EXPORT void openrdma_window(void* cluster, uint64_t start, uint64_t end) {
    static_cast<Cluster*>(cluster)->set_window(start, end);
}

EXPORT bool openrdma_close(void* cluster, const char* coverage) try {
    if (coverage) static_cast<Cluster*>(cluster)->write_coverage(coverage);
    static_cast<Cluster*>(cluster)->close();
    delete static_cast<Cluster*>(cluster);
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

// Verilator's runtime wants this even though nothing asks for the time.
double sc_time_stamp() { return 0; }
