"""A card's pins, AMD's IP, and the shell between them. `scripts/vivado/ip.tcl` makes the IP."""

from collections.abc import Mapping

from amaranth import C, ClockDomain, ClockSignal, Instance, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from openrdma.abi import card
from openrdma.abi.config import NicConfig

from ..lib.bits import Expr
from .shell import RESET_CYCLES, instance_ports, shell_signature

_PCIE_LANES = 16
_QSFP_LANES = 4
_NEAR_END_PMA_LOOPBACK = 0b010

_BRIDGE_UNUSED = {
    "usr_irq_req": 1, "s_axib_awregion": 4, "s_axib_arregion": 4,
    "s_axil_awaddr": 32, "s_axil_awprot": 3, "s_axil_awvalid": 1,
    "s_axil_wdata": 32, "s_axil_wstrb": 4, "s_axil_wvalid": 1, "s_axil_bready": 1,
    "s_axil_araddr": 32, "s_axil_arprot": 3, "s_axil_arvalid": 1, "s_axil_rready": 1,
}  # fmt: skip
_CMAC_UNUSED = {
    "gtwiz_reset_tx_datapath": 1, "core_tx_reset": 1, "core_rx_reset": 1, "tx_preamblein": 56,
    "ctl_tx_send_idle": 1, "ctl_tx_send_lfi": 1, "ctl_tx_test_pattern": 1,
    "ctl_rx_force_resync": 1, "ctl_rx_test_pattern": 1,
    "core_drp_reset": 1, "drp_clk": 1, "drp_addr": 10, "drp_di": 16, "drp_en": 1, "drp_we": 1,
}  # fmt: skip
_RS_FEC = (
    "ctl_tx_rsfec_enable",
    "ctl_rx_rsfec_enable",
    "ctl_rx_rsfec_enable_correction",
    "ctl_rx_rsfec_enable_indication",
    "ctl_rsfec_ieee_error_indication_mode",
)


def _lanes(name: str, count: int) -> dict[str, wiring.Member]:
    members = {"refclk": In(1), "rx": In(count), "tx": Out(count)}
    return {f"{name}_{pin}_{side}": member for pin, member in members.items() for side in "pn"}


def _zeros(widths: Mapping[str, int]) -> dict[str, Expr]:
    return {f"i_{name}": C(0, width) for name, width in widths.items()}


class Top(wiring.Component):
    """`tied` are output pins that keep one level. `vendor` are the instances that Vivado fills."""

    def __init__(self, config: NicConfig, board: str, tied: Mapping[str, int]) -> None:
        self._config, self._board, self._tied = config, board, tied
        self.vendor: list[Instance] = []
        pins = {"pcie_reset_n": In(1), **_lanes("pcie", _PCIE_LANES)}
        for n in range(config.ports):
            pins |= _lanes(f"qsfp{n}", _QSFP_LANES)
        if taken := pins.keys() & tied.keys():
            raise ValueError(f"{min(taken)} is a pin of the shell, and cannot be tied")
        super().__init__(pins | dict.fromkeys(tied, Out(1)))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = ClockDomain(reset_less=True)
        shell = shell_signature(self._config).create(path=("shell",))
        resets = Signal(RESET_CYCLES, init=(1 << RESET_CYCLES) - 1)
        m.d.sync += resets.eq(resets >> 1)
        with m.If(~self._bridge(m, shell)):
            m.d.sync += resets.eq(resets.init)
        m.submodules.shell = Instance(
            "openrdma_shell", i_clk=ClockSignal(), i_rst=resets[0], **instance_ports(shell)
        )
        m.d.comb += shell.board.eq(
            C(int.from_bytes(self._board.encode(), "little"), card.BOARD.bits)
        )
        m.d.comb += [getattr(self, name).eq(level) for name, level in self._tied.items()]

        init_clk = Signal()
        self._place(
            m,
            "init_clock",
            Instance(
                "BUFGCE_DIV",
                p_BUFGCE_DIVIDE=2,
                i_I=ClockSignal(),
                i_CE=C(1),
                i_CLR=C(0),
                o_O=init_clk,
            ),
        )
        for n, mac in enumerate(shell.mac):
            self._cmac(m, n, mac, init_clk)
        return m

    def _place(self, m: Module, name: str, instance: Instance) -> None:
        m.submodules[name] = instance
        self.vendor.append(instance)

    def _bridge(self, m: Module, shell: Expr) -> Expr:
        """Returns `axi_aresetn`."""
        sys_clk, sys_clk_gt, axi_aresetn = Signal(), Signal(), Signal()
        buffer = Instance(
            "IBUFDS_GTE4",
            i_I=self.pcie_refclk_p,
            i_IB=self.pcie_refclk_n,
            i_CEB=C(0),
            o_O=sys_clk_gt,
            o_ODIV2=sys_clk,
        )
        self._place(m, "pcie_clock", buffer)
        buses = {
            f"{'o' if member.flow == In else 'i'}_{prefix}_{name}": value
            for prefix, bus in (("m_axib", shell.s_axi_bar), ("s_axib", shell.m_axi_dma))
            for (name,), member, value in bus.signature.flatten(bus)
        }
        bridge = Instance(
            "openrdma_xdma",
            i_sys_clk=sys_clk,
            i_sys_clk_gt=sys_clk_gt,
            i_sys_rst_n=self.pcie_reset_n,
            i_pci_exp_rxp=self.pcie_rx_p,
            i_pci_exp_rxn=self.pcie_rx_n,
            o_pci_exp_txp=self.pcie_tx_p,
            o_pci_exp_txn=self.pcie_tx_n,
            o_axi_aclk=ClockSignal(),
            o_axi_aresetn=axi_aresetn,
            **buses,
            **_zeros(_BRIDGE_UNUSED),
        )
        self._place(m, "pcie", bridge)
        return axi_aresetn

    def _cmac(self, m: Module, n: int, mac: Expr, init_clk: Expr) -> None:
        """It receives on its transmit clock, which keeps running when the signal goes."""

        def pin(name: str) -> Expr:
            return getattr(self, f"qsfp{n}_{name}")

        stream = ("tdata", "tkeep", "tlast", "tuser", "tvalid")
        lane_mode = mac.loopback.replicate(3) & _NEAR_END_PMA_LOOPBACK
        cmac = Instance(
            f"openrdma_cmac{n}",
            i_gt_ref_clk_p=pin("refclk_p"),
            i_gt_ref_clk_n=pin("refclk_n"),
            i_gt_rxp_in=pin("rx_p"),
            i_gt_rxn_in=pin("rx_n"),
            o_gt_txp_out=pin("tx_p"),
            o_gt_txn_out=pin("tx_n"),
            i_init_clk=init_clk,
            o_gt_txusrclk2=mac.clk,
            i_rx_clk=mac.clk,
            i_sys_reset=mac.reset,
            i_gtwiz_reset_rx_datapath=mac.rx_restart,
            i_gt_loopback_in=lane_mode.replicate(_QSFP_LANES),
            o_usr_tx_reset=mac.tx_reset,
            o_usr_rx_reset=mac.rx_reset,
            o_stat_rx_status=mac.rx_status,
            o_stat_rx_remote_fault=mac.remote_fault,
            i_ctl_rx_enable=C(1),
            i_ctl_tx_enable=mac.tx_enable,
            i_ctl_tx_send_rfi=mac.send_rfi,
            o_tx_axis_tready=mac.tx_tready,
            **{f"i_tx_axis_{name}": getattr(mac, f"tx_{name}") for name in stream},
            **{f"o_rx_axis_{name}": getattr(mac, f"rx_{name}") for name in stream},
            **{f"i_{name}": mac.rs_fec for name in _RS_FEC},
            **_zeros(_CMAC_UNUSED),
        )
        self._place(m, f"cmac{n}", cmac)
