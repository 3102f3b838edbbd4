"""The ports of the core, the shell and each block, as the Verilog names them.

They are read from the signatures, which takes no elaboration.
"""

from ..record import Topic

# Widths follow the settings, so each port is given for the default NIC and for this one.
_OTHER = {"ports": 3, "mtu": 1024, "qps": 4096, "contexts": 8192, "regions": 64, "pages": 4096}
_OTHER_WIDTH = 1024


def survey(release):
    from openrdma_sim.boards.designs import SHELL_BLOCKS, shell
    from openrdma_sim.tools.design import Design, blocks

    from openrdma.abi.config import NicConfig

    default, other = NicConfig(), NicConfig(**_OTHER, data_width=_OTHER_WIDTH)
    pairs = [
        (Design(default, block, maker), Design(other, block, maker))
        for block, maker in {None: None, **dict.fromkeys(blocks()), **SHELL_BLOCKS}.items()
    ]
    pairs.append((shell(default), shell(NicConfig(**_OTHER))))  # it has one data width
    facts = {}
    for pair in pairs:
        first, second = map(_ports, pair)
        for name in first | second:
            both = dict.fromkeys(ports.get(name, "absent") for ports in (first, second))
            facts[f"{pair[0].top} {name}"] = " / ".join(both)
    return facts


def _ports(design):
    from openrdma_rtl.export import ports

    component = design.component()
    component._MustUse__silence = True  # or Amaranth warns that it was never elaborated
    return {
        port.name: f"{'in' if port.is_input else 'out'} {len(port.value)}"
        for port in ports(component)
    }


TOPIC = Topic("ports", survey)
