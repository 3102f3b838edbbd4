"""A GTKWave save file that opens a run at each node's buses."""

from pathlib import Path

from ..tools.design import Pin

_GROUPS = {
    "s_axi_doorbell": "awvalid awaddr wvalid wdata",
    "m_axi_dma": "arvalid arready araddr arlen rvalid rready rlast "
    "awvalid awready awid awaddr awlen wvalid wready wlast bvalid bid",
    "m_axis_tx": "tvalid tready tlast tdest tdata",
    "s_axis_rx": "tvalid tlast tid tdata",
}
_HEX, _GROUP_BEGIN, _GROUP_END = "@22", "@800200", "@1000200"


def prepare(waves: Path, scopes: list[str], pins: list[Pin]) -> None:
    """Writes the save file beside `waves`. `scopes` name each NIC, `pins` its ports."""
    ranges = {pin.name: pin.range for pin in pins}
    lines = [f'[dumpfile] "{waves.name}"', "[timestart] 0", "[signals_width] 320"]
    for node, scope in enumerate(scopes):
        lines += [_HEX, f"{scope}.rst"]
        for bus, members in _GROUPS.items():
            names = [f"{bus}_{member}" for member in members.split()]
            traces = [f"{scope}.{name}{ranges[name]}" for name in names]
            title = f"-node {node} {bus}"
            lines += [_GROUP_BEGIN, title, _HEX, *traces, _GROUP_END, title]
    waves.parent.mkdir(parents=True, exist_ok=True)
    # Verilator goes on in silence if it cannot write the file.
    waves.write_bytes(b"")
    waves.with_suffix(".gtkw").write_text("\n".join(lines) + "\n")
