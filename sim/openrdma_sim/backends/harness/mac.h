// The MACs: a store-and-forward queue on each port, and the stream of received frames.
#pragma once

#include <cmath>

#include "link.h"

class Transmitter {
public:
    void drive(Link& link) {
        unsigned full = 0;
        for (unsigned n = 0; n < link.settings.ports; ++n) {
            Port& port = ports_[n];
            for (; !port.queue.empty() && port.queue[0].start <= link.now; port.queue.pop_front())
                port.waiting -= port.queue[0].size;
            full |= unsigned(port.waiting >= link.settings.port_full_bytes) << n;
        }
        link.pins.port_full = full;
        paused_ = link.pause();
        settle(link);
    }

    // `tready` follows `tdest`, which may itself follow the inputs. Says whether it changed.
    bool settle(Link& link) {
        Vtop& p = link.pins;
        bool room = ports_[p.m_axis_tx_tdest % 8].waiting < link.settings.port_queue_bytes;
        bool before = p.m_axis_tx_tready;
        p.m_axis_tx_tready = !paused_ && (room || !frame_.empty());
        return before != p.m_axis_tx_tready;
    }

    void sample(Link& link) {
        Vtop& p = link.pins;
        if (!frame_.empty() && !p.m_axis_tx_tvalid) throw Fault{"tx: a pause inside a frame"};
        if (!link.moves(TX, p.m_axis_tx_tvalid, p.m_axis_tx_tready, p.m_axis_tx_tdata,
                        p.m_axis_tx_tkeep, p.m_axis_tx_tlast, p.m_axis_tx_tdest, p.m_axis_tx_tuser))
            return;
        if (frame_.empty()) port_ = p.m_axis_tx_tdest;
        if (port_ != p.m_axis_tx_tdest) throw Fault{"tx: tdest changed inside a frame"};
        if (port_ >= link.settings.ports) fail("tx: there is no port %llu", port_);
        Lanes keep(p.m_axis_tx_tkeep);
        if (keep.first || !keep.contiguous || keep.count < (p.m_axis_tx_tlast ? 1 : kBeat))
            throw Fault{"tx: tkeep is not contiguous from the frame's first byte to its last beat"};
        frame_.append(bytes_of(p.m_axis_tx_tdata), keep.count);
        if (!p.m_axis_tx_tlast) return;
        if (!p.m_axis_tx_tuser) queue(link);
        frame_.clear();
    }

    void reset(Link&) { frame_.clear(); }

private:
    struct Frame {
        uint64_t start, size;
    };
    struct Port {
        std::deque<Frame> queue;
        uint64_t waiting = 0, free_at = 0;
    };

    void queue(Link& link) {
        size_t size = frame_.size();
        if (size < kMinFrame) fail("tx: a frame of %llu bytes is below %llu", size, kMinFrame);
        Port& port = ports_[port_];
        uint64_t start = std::max(link.now, port.free_at);
        port.free_at = start + std::llrint((size + kWireOverhead) * 8000 / link.settings.link_gbps);
        port.queue.push_back({start, size});
        port.waiting += size;
        link.send(Kind::TRANSMIT, start, 0, port_, false, frame_);
    }

    Port ports_[8];
    Bytes frame_;
    unsigned port_ = 0;
    bool paused_ = false;
};

class Receiver {
public:
    Inbox frames;

    // Whatever the NIC must ignore is junk: bytes that are not kept, and `tuser` before the end.
    void drive(Link& link) {
        Vtop& p = link.pins;
        if (!(p.s_axis_rx_tvalid = link.due(frames) && !link.pause(kRxStallShare))) return;
        const Message& frame = frames.front();
        size_t count = std::min<size_t>(kBeat, frame.data.size() - offset_);
        char* data = bytes_of(p.s_axis_rx_tdata);
        std::memcpy(data, &frame.data[offset_], count);
        for (size_t lane = count; lane < kBeat; ++lane) data[lane] = char(link.random());
        unsigned __int128 keep = ~(unsigned __int128)0 >> (128 - count);
        std::memcpy(bytes_of(p.s_axis_rx_tkeep), &keep, kBeat / 8);
        p.s_axis_rx_tlast = offset_ + count == frame.data.size();
        p.s_axis_rx_tid = frame.value;
        p.s_axis_rx_tuser = p.s_axis_rx_tlast ? frame.error : link.random() & 1;
    }

    void sample(Link& link) {
        if (link.pins.admission & 1)
            link.send(Kind::ADMISSION, link.now, 0, link.pins.admission >> 1, false);
        if (!link.moves(RX, link.pins.s_axis_rx_tvalid, true)) return;
        offset_ += kBeat;
        if (link.pins.s_axis_rx_tlast) frames.pop_front(), offset_ = 0;
    }

    void reset(Link& link) {
        if (offset_) frames.pop_front();
        offset_ = link.pins.s_axis_rx_tvalid = 0;
    }

private:
    size_t offset_ = 0;
};
