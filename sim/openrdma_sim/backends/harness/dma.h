// The memory side of the DMA port.
#pragma once

#include "link.h"

inline void check_burst(Bus bus, uint64_t address, unsigned length, unsigned size, unsigned kind) {
    std::string name = kBusNames[bus];
    if (kind != kIncr || 1u << size != kBeat)
        fail((name + ": the burst at %#llx is not full-width INCR").c_str(), address);
    if (address % kPage / kBeat + length >= kPage / kBeat)
        fail((name + ": the burst of %llu beats at %#llx crosses 4 KiB").c_str(), length + 1, address);
}

class DmaReads {
public:
    void answer(Message message) {
        if (unanswered_.empty()) throw Fault{"read_done without a read"};
        Read read = unanswered_.front();
        unanswered_.pop_front();
        if (message.error && message.data.empty()) message.data.resize(read.size);
        if (message.data.size() != read.size)
            fail("read_done has %llu bytes for a read of %llu", message.data.size(), read.size);
        message.value = read.id;
        if (read.wanted) answers_.push_back(std::move(message));
    }

    void drive(Link& link) {
        Vtop& p = link.pins;
        p.m_axi_dma_arready = !link.pause();
        if (link.waiting(DMA_R)) return;
        if (!(p.m_axi_dma_rvalid = link.due(answers_) && !link.pause())) return;
        const Message& burst = answers_.front();
        std::memcpy(bytes_of(p.m_axi_dma_rdata), &burst.data[offset_], kBeat);
        p.m_axi_dma_rid = burst.value;
        p.m_axi_dma_rresp = burst.error ? kSlaveError : 0;
        p.m_axi_dma_rlast = offset_ + kBeat == burst.data.size();
    }

    void sample(Link& link) {
        Vtop& p = link.pins;
        if (link.moves(DMA_AR, p.m_axi_dma_arvalid, p.m_axi_dma_arready, p.m_axi_dma_arid,
                       p.m_axi_dma_araddr, p.m_axi_dma_arlen, p.m_axi_dma_arsize,
                       p.m_axi_dma_arburst)) {
            check_burst(DMA_AR, p.m_axi_dma_araddr, p.m_axi_dma_arlen, p.m_axi_dma_arsize,
                        p.m_axi_dma_arburst);
            uint32_t size = (p.m_axi_dma_arlen + 1) * kBeat;
            unanswered_.push_back({size, p.m_axi_dma_arid, true});
            link.send(Kind::DMA_READ, link.now, p.m_axi_dma_araddr, size, false);
        }
        if (link.moves(DMA_R, p.m_axi_dma_rvalid, p.m_axi_dma_rready)) {
            offset_ += kBeat;
            if (p.m_axi_dma_rlast) answers_.pop_front(), offset_ = 0;
        }
    }

    void reset(Link& link) {
        for (Read& read : unanswered_) read.wanted = false;
        answers_.clear();
        offset_ = link.pins.m_axi_dma_rvalid = 0;
    }

private:
    struct Read {
        uint32_t size;
        uint8_t id;
        bool wanted;
    };

    std::deque<Read> unanswered_;
    Inbox answers_;
    size_t offset_ = 0;
};

class DmaWrites {
public:
    void answer(Message message) {
        Writes& writes = ids_[message.value];
        if (!writes.unanswered) fail("write_done without a write of ID %llu", message.value);
        --writes.unanswered;
        if (writes.unwanted)
            --writes.unwanted;
        else
            answers_.push_back(std::move(message));
    }

    void drive(Link& link) {
        Vtop& p = link.pins;
        p.m_axi_dma_awready = !link.pause();
        p.m_axi_dma_wready = !link.pause();
        if (link.waiting(DMA_B)) return;
        if (!(p.m_axi_dma_bvalid = link.due(answers_) && !link.pause())) return;
        p.m_axi_dma_bid = answers_.front().value;
        p.m_axi_dma_bresp = answers_.front().error ? kSlaveError : 0;
    }

    void sample(Link& link) {
        Vtop& p = link.pins;
        if (link.moves(DMA_AW, p.m_axi_dma_awvalid, p.m_axi_dma_awready, p.m_axi_dma_awid,
                       p.m_axi_dma_awaddr, p.m_axi_dma_awlen, p.m_axi_dma_awsize,
                       p.m_axi_dma_awburst)) {
            check_burst(DMA_AW, p.m_axi_dma_awaddr, p.m_axi_dma_awlen, p.m_axi_dma_awsize,
                        p.m_axi_dma_awburst);
            addresses_.push_back({p.m_axi_dma_awaddr, p.m_axi_dma_awlen + 1u, p.m_axi_dma_awid});
        }
        if (link.moves(DMA_W, p.m_axi_dma_wvalid, p.m_axi_dma_wready, p.m_axi_dma_wdata,
                       p.m_axi_dma_wstrb, p.m_axi_dma_wlast)) {
            beats_.push_back({{}, Lanes(p.m_axi_dma_wstrb), bool(p.m_axi_dma_wlast)});
            std::memcpy(beats_.back().data, bytes_of(p.m_axi_dma_wdata), kBeat);
        }
        // Data may run ahead of its address.
        for (; !addresses_.empty() && !beats_.empty(); beats_.pop_front()) take(link, beats_[0]);
        if (link.moves(DMA_B, p.m_axi_dma_bvalid, p.m_axi_dma_bready)) answers_.pop_front();
    }

    void reset(Link& link) {
        for (Writes& writes : ids_) writes.unwanted = writes.unanswered;
        answers_.clear(), addresses_.clear(), beats_.clear(), data_.clear();
        taken_ = link.pins.m_axi_dma_bvalid = 0;
    }

private:
    struct Burst {
        uint64_t address;
        unsigned beats, id;
    };
    struct Beat {
        char data[kBeat];
        Lanes lanes;
        bool last;
    };
    struct Writes {
        size_t unanswered = 0, unwanted = 0;
    };

    void take(Link& link, const Beat& beat) {
        const Burst& burst = addresses_.front();
        uint64_t address = (burst.address / kBeat + taken_++) * kBeat + beat.lanes.first;
        if (beat.last != (taken_ == burst.beats))
            fail("dma_w: wlast is %llu on beat %llu of %llu of the burst at %#llx", beat.last,
                 taken_, burst.beats, burst.address);
        if (data_.empty()) start_ = beat.lanes.count ? address : burst.address;
        if (beat.lanes.count && (!beat.lanes.contiguous || address != start_ + data_.size()))
            fail("dma_w: the strobes of the burst at %#llx are not contiguous", burst.address);
        if (start_ < burst.address) fail("dma_w: a strobe below the address %#llx", burst.address);
        data_.append(beat.data + beat.lanes.first, beat.lanes.count);
        if (!beat.last) return;
        link.send(Kind::DMA_WRITE, link.now, start_, burst.id, false, data_);
        ++ids_[burst.id].unanswered;
        addresses_.pop_front(), data_.clear();
        taken_ = 0;
    }

    std::deque<Burst> addresses_;
    std::deque<Beat> beats_;
    Inbox answers_;
    Writes ids_[4];
    Bytes data_;
    uint64_t start_ = 0;
    unsigned taken_ = 0;
};
