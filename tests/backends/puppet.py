"""A stand-in for the NIC that plays a script on its buses and sums what it is sent.

The doorbell loads the script, a write to any register plays it, and reads return the SUMS.
"""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

SUMS = ("tokens", "strobes", "r", "r_lasts", "r_errors", "b", "rx", "rx_bad", "rx_junk")
SUMS += ("rx_ports", "full", "up")
CHANNELS = ("m_axi_dma_ar", "m_axi_dma_aw", "m_axi_dma_w", "m_axis_tx_t")
PUSH, JAM, WRONG_ID, REFUSE, ECHO = range(0x100, 0x600, 0x100)
"""Doorbell offsets: the last token of a step of the script, and then those that break a rule. They
jam the port, answer with another ID or an error, and draw an answer on the control port too."""


def _channels(config):
    """Whether the NIC is the source of each channel, and its payload."""
    width, lanes = config.data_width, config.beat_bytes
    burst = {"len": 8, "size": 3, "burst": 2}
    bell = {"id": 8, "addr": config.contexts.bit_length() + 7, **burst}
    dma = {"id": 2, "addr": 64, **burst}
    frame = {"data": width, "keep": lanes, "last": 1, "user": 1}
    return {
        "s_axi_doorbell_aw": (False, bell),
        "s_axi_doorbell_w": (False, {"data": 64, "strb": 8, "last": 1}),
        "s_axi_doorbell_b": (True, {"id": 8, "resp": 2}),
        "s_axi_doorbell_r": (True, {}),
        "s_axil_ctrl_aw": (False, {"addr": 12}),
        "s_axil_ctrl_w": (False, {"data": 32, "strb": 4}),
        "s_axil_ctrl_b": (True, {"resp": 2}),
        "s_axil_ctrl_ar": (False, {"addr": 12}),
        "s_axil_ctrl_r": (True, {"data": 32, "resp": 2}),
        "m_axi_dma_ar": (True, dma),
        "m_axi_dma_r": (False, {"id": 2, "data": width, "resp": 2, "last": 1}),
        "m_axi_dma_aw": (True, dma),
        "m_axi_dma_w": (True, {"data": width, "strb": lanes, "last": 1}),
        "m_axi_dma_b": (False, {"id": 2, "resp": 2}),
        "m_axis_tx_t": (True, {**frame, "dest": 3}),
        "s_axis_rx_t": (False, {**frame, "id": 3}),
    }


def step_layout(config):
    """One cycle's outputs. Unless it is `hasty`, a step lasts until its beat is taken."""
    channels = _channels(config)
    pins = {c + f: w for c in CHANNELS for f, w in {**channels[c][1], "valid": 1}.items()}
    return data.StructLayout({"hasty": 1, **pins})


class Puppet(wiring.Component):
    def __init__(self, config):
        self.config = config
        members = {"port_up": In(config.ports), "port_full": In(config.ports)}
        for channel, (source, payload) in _channels(config).items():
            forth, back = (Out, In) if source else (In, Out)
            members |= {channel + name: forth(w) for name, w in {**payload, "valid": 1}.items()}
            members[channel + "ready"] = back(1)
        del members["s_axis_rx_tready"]
        super().__init__(members)

    def elaborate(self, platform):
        m = Module()
        layout = step_layout(self.config)
        m.submodules.script = script = Memory(shape=layout, depth=256, init=[])
        loaded, allowed = Signal(8), Signal(8)
        self._doorbell(m, script.write_port(), loaded)
        self._play(m, script.read_port(domain="comb"), allowed)
        self._control(m, self._sums(m))
        with m.If(self.s_axil_ctrl_bvalid):
            m.d.sync += allowed.eq(loaded)
        return m

    def _doorbell(self, m, write, loaded):
        address, jammed = self.s_axi_doorbell_awaddr, Signal()
        answering = self.s_axi_doorbell_bvalid & ~self.s_axi_doorbell_bready
        ids, answers, wrong_id = Signal(8), Signal(8), Signal()
        beat = self.s_axi_doorbell_awvalid & self.s_axi_doorbell_wvalid & ~jammed
        shift = Signal(-(-len(write.data.as_value()) // 64) * 64)
        shifted = Cat(shift[64:], self.s_axi_doorbell_wdata)
        m.d.comb += [
            self.s_axi_doorbell_wready.eq(beat),
            self.s_axi_doorbell_awready.eq(beat & self.s_axi_doorbell_wlast),
            write.addr.eq(loaded),
            write.data.eq(shifted),
            write.en.eq(self.s_axi_doorbell_awready & (address == PUSH)),
        ]
        m.d.comb += self.s_axi_doorbell_bvalid.eq(ids != answers)
        m.d.sync += loaded.eq(loaded + write.en)
        with m.If(~answering):
            m.d.sync += answers.eq(answers + self.s_axi_doorbell_bvalid)
        m.d.comb += self.s_axi_doorbell_bid.eq(answers + wrong_id)
        with m.If(self.s_axi_doorbell_awready):
            m.d.sync += [ids.eq(self.s_axi_doorbell_awid + 1), wrong_id.eq(address == WRONG_ID)]
            m.d.sync += self.s_axi_doorbell_bresp.eq(Mux(address == REFUSE, 2, 0))
        with m.If(beat):
            m.d.sync += [shift.eq(shifted), jammed.eq(address == JAM)]

    def _play(self, m, read, allowed):
        waits = Cat(getattr(self, c + "valid") & ~getattr(self, c + "ready") for c in CHANNELS)
        with m.If(read.addr != allowed):
            for name, _ in step_layout(self.config):
                if name != "hasty":
                    m.d.comb += getattr(self, name).eq(read.data[name])
            with m.If(read.data.hasty | (waits == 0)):
                m.d.sync += read.addr.eq(read.addr + 1)

    def _sums(self, m):
        def byte_sum(word, mask):
            terms = [Mux(mask[n], word.word_select(n, 8), 0) for n in range(len(mask))]
            while len(terms) > 1:
                terms = [a + b for a, b in zip(terms[::2], terms[1::2], strict=True)]
            return terms[0]

        m.d.sync += self.m_axi_dma_rready.eq(~self.m_axi_dma_rready)
        m.d.comb += self.m_axi_dma_bready.eq(self.m_axi_dma_rready)
        bell, strobes = self.s_axi_doorbell_wready, self.s_axi_doorbell_wstrb
        r = self.m_axi_dma_rvalid & self.m_axi_dma_rready
        b = self.m_axi_dma_bvalid & self.m_axi_dma_bready
        rx, keep = self.s_axis_rx_tvalid, self.s_axis_rx_tkeep
        added = {
            "tokens": (bell, byte_sum(self.s_axi_doorbell_wdata, strobes)),
            "strobes": (bell, strobes),
            "r": (r, self.m_axi_dma_rdata[:8] + self.m_axi_dma_rdata[-8:]),
            "r_lasts": (r, self.m_axi_dma_rlast),
            "r_errors": (r, self.m_axi_dma_rresp[1]),
            "b": (b, Cat(self.m_axi_dma_bid, self.m_axi_dma_bresp)),
            "rx": (rx, byte_sum(self.s_axis_rx_tdata, keep)),
            "rx_bad": (rx & self.s_axis_rx_tlast, self.s_axis_rx_tuser),
            "rx_junk": (rx & ~keep[-1], self.s_axis_rx_tdata[-8:]),
            "rx_ports": (rx & self.s_axis_rx_tlast, self.s_axis_rx_tid),
            "full": (1, self.port_full[1]),
        }
        sums = {name: Signal(32, name=f"sum_{name}") for name in added}
        for name, (when, amount) in added.items():
            with m.If(when):
                m.d.sync += sums[name].eq(sums[name] + amount)
        return sums | {"up": self.port_up}

    def _control(self, m, sums):
        def pin(name):
            return getattr(self, f"s_axil_ctrl_{name}")

        may_answer = ~pin("bvalid") | pin("bready")
        write = pin("awvalid") & pin("wvalid") & may_answer
        echo = self.s_axi_doorbell_awready & (self.s_axi_doorbell_awaddr == ECHO)
        m.d.comb += [pin("awready").eq(write), pin("wready").eq(write)]
        m.d.comb += pin("arready").eq(~pin("rvalid") | pin("rready"))
        with m.If(may_answer):
            m.d.sync += pin("bvalid").eq(write | echo)
            m.d.sync += pin("bresp").eq(Mux(pin("awaddr") == pin("wdata"), 0, 2))
        with m.If(pin("arready")):
            m.d.sync += [pin("rvalid").eq(pin("arvalid")), pin("rdata").eq(0), pin("rresp").eq(2)]
            for n, name in enumerate(SUMS):
                with m.If(pin("araddr") == 4 * n):
                    m.d.sync += [pin("rdata").eq(sums[name]), pin("rresp").eq(0)]
