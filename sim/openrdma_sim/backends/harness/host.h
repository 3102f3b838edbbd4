// The two ports on which the host is the master. Each model drives, and later samples, a cycle.
#pragma once

#include "link.h"

class Doorbell {
public:
    Inbox bursts;

    void drive(Link& link) {
        Vtop& p = link.pins;
        p.s_axi_doorbell_rready = 1;
        p.s_axi_doorbell_bready = written_ >= kDoorbellResponses || !link.pause();
        if ((p.s_axi_doorbell_awvalid = link.offers(DOORBELL_AW, link.due(bursts, addressed_)))) {
            p.s_axi_doorbell_awid = uint8_t(answered_ + addressed_);
            p.s_axi_doorbell_awaddr = bursts[addressed_].address;
            p.s_axi_doorbell_awlen = beats(bursts[addressed_]) - 1;
            p.s_axi_doorbell_awsize = 3;
            p.s_axi_doorbell_awburst = kIncr;
        }
        if ((p.s_axi_doorbell_wvalid = link.offers(DOORBELL_W, link.due(bursts, written_))))
            drive_beat(p, bursts[written_]);
    }

    void sample(Link& link) {
        Vtop& p = link.pins;
        bool address = link.moves(DOORBELL_AW, p.s_axi_doorbell_awvalid, p.s_axi_doorbell_awready);
        bool data = link.moves(DOORBELL_W, p.s_axi_doorbell_wvalid, p.s_axi_doorbell_wready);
        // Under stalls, one channel may rightly wait for the other.
        unsigned offered = p.s_axi_doorbell_awvalid + p.s_axi_doorbell_wvalid;
        if (offered > (link.settings.stall > 0) && !address && !data)
            throw Fault{"doorbell: the port made a write wait"};
        if (link.moves(DOORBELL_B, p.s_axi_doorbell_bvalid, p.s_axi_doorbell_bready,
                       p.s_axi_doorbell_bid, p.s_axi_doorbell_bresp)) {
            if (!addressed_ || !written_ || p.s_axi_doorbell_bid != uint8_t(answered_))
                fail("doorbell_b: a response with ID %llu, which is not due", p.s_axi_doorbell_bid);
            if (p.s_axi_doorbell_bresp) throw Fault{"doorbell_b: an error response"};
            bursts.pop_front();
            ++answered_, --addressed_, --written_;
        }
        addressed_ += address;
        beat_ += data;
        if (data && p.s_axi_doorbell_wlast) ++written_, beat_ = 0;
    }

    void reset(Link& link) {
        bursts.erase(bursts.begin(), bursts.begin() + std::max(addressed_, written_ + (beat_ > 0)));
        addressed_ = written_ = beat_ = answered_ = 0;
        link.pins.s_axi_doorbell_awvalid = link.pins.s_axi_doorbell_wvalid = 0;
    }

private:
    static size_t beats(const Message& burst) {
        return std::max<size_t>(1, (burst.address % 8 + burst.data.size() + 7) / 8);
    }

    void drive_beat(Vtop& p, const Message& burst) {
        p.s_axi_doorbell_wdata = p.s_axi_doorbell_wstrb = 0;
        for (unsigned lane = 0; lane < 8; ++lane) {
            size_t index = 8 * beat_ + lane - burst.address % 8;
            if (index >= burst.data.size()) continue;
            bytes_of(p.s_axi_doorbell_wdata)[lane] = burst.data[index];
            p.s_axi_doorbell_wstrb |= 1 << lane;
        }
        p.s_axi_doorbell_wlast = beat_ + 1 == beats(burst);
    }

    // How many of `bursts` have had their address, and all their data, taken.
    size_t addressed_ = 0, written_ = 0;
    size_t beat_ = 0, answered_ = 0;
};

// AXI keeps no order between reads and writes, so one kind waits until the other is answered.
class Control {
public:
    Inbox accesses;

    void drive(Link& link) {
        Vtop& p = link.pins;
        bool go = link.due(accesses, issued_) && accesses[issued_].kind == accesses[0].kind;
        bool write = go && accesses[0].kind == Kind::WRITE_REGISTER;
        p.s_axil_ctrl_bready = !link.pause();
        p.s_axil_ctrl_rready = !link.pause();
        p.s_axil_ctrl_awvalid = link.offers(CTRL_AW, write && !address_taken_);
        p.s_axil_ctrl_wvalid = link.offers(CTRL_W, write && !data_taken_);
        p.s_axil_ctrl_arvalid = link.offers(CTRL_AR, go && !write);
        if (write) {
            p.s_axil_ctrl_awaddr = accesses[issued_].address;
            p.s_axil_ctrl_wdata = accesses[issued_].value;
            p.s_axil_ctrl_wstrb = 0xF;
        } else if (go) {
            p.s_axil_ctrl_araddr = accesses[issued_].address;
        }
    }

    void sample(Link& link) {
        Vtop& p = link.pins;
        if (link.moves(CTRL_B, p.s_axil_ctrl_bvalid, p.s_axil_ctrl_bready, p.s_axil_ctrl_bresp))
            answer(link, Kind::WRITE_REGISTER, 0, p.s_axil_ctrl_bresp);
        if (link.moves(CTRL_R, p.s_axil_ctrl_rvalid, p.s_axil_ctrl_rready, p.s_axil_ctrl_rdata,
                       p.s_axil_ctrl_rresp))
            answer(link, Kind::READ_REGISTER, p.s_axil_ctrl_rdata, p.s_axil_ctrl_rresp);
        address_taken_ |= link.moves(CTRL_AW, p.s_axil_ctrl_awvalid, p.s_axil_ctrl_awready);
        data_taken_ |= link.moves(CTRL_W, p.s_axil_ctrl_wvalid, p.s_axil_ctrl_wready);
        if (address_taken_ && data_taken_) ++issued_, address_taken_ = data_taken_ = false;
        issued_ += link.moves(CTRL_AR, p.s_axil_ctrl_arvalid, p.s_axil_ctrl_arready);
    }

    void reset(Link& link) {
        Vtop& p = link.pins;
        while (issued_) answer(link, accesses[0].kind, 0, true);
        address_taken_ = data_taken_ = false;
        p.s_axil_ctrl_awvalid = p.s_axil_ctrl_wvalid = p.s_axil_ctrl_arvalid = 0;
    }

private:
    void answer(Link& link, Kind kind, uint32_t value, bool error) {
        if (!issued_ || accesses[0].kind != kind) throw Fault{"ctrl: a response to no request"};
        link.send(Kind::REGISTER_DONE, link.now, 0, value, error);
        accesses.pop_front();
        --issued_;
    }

    size_t issued_ = 0;
    bool address_taken_ = false, data_taken_ = false;
};
