"""The reference back end: cocotb and cocotbext-axi drive each NIC's buses, under Verilator.

cocotb runs inside the simulator and wants the main loop, so the simulator is a child process that
serves `advance` over a pipe.
"""

import contextlib
import subprocess
import tempfile
from multiprocessing import Pipe
from pathlib import Path

from openrdma_flow import cocotb_sim, shortage
from openrdma_flow.design import NIC, Design, Pin
from openrdma_flow.toolchain import ToolError, log_tail

from ...ports import Board
from ..probes import ADMISSION, probed
from ..simulator import SimulatorBackend

PIPE_VARIABLE = "OPENRDMA_PIPE"
_TOP = "openrdma_cluster"
_NODE = "openrdma_node"
_EXIT_SECONDS = 60


class CocotbBackend(SimulatorBackend):
    """As NativeBackend, but cocotbext-axi's sources offer each input one cycle later."""

    def _start(self, design: Design, board: Board, waves: Path | None) -> None:
        simulator = build(design, len(self.nics), waves=waves is not None)
        self._scratch = tempfile.TemporaryDirectory(prefix="openrdma-")
        self._log = Path(self._scratch.name) / "cocotb.log"
        self._waves = waves
        results = self._log.with_name("results.xml")
        environment = cocotb_sim.environment(_TOP, f"{__name__}.server", results, board.seed)
        environment |= cocotb_sim.window_setting(self._window)
        self._pipe, theirs = Pipe()
        with theirs, self._log.open("w") as log:
            self._child = subprocess.Popen(
                cocotb_sim.command(simulator, waves, board.seed),
                cwd=self._scratch.name,
                env=environment | {PIPE_VARIABLE: str(theirs.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                # Ctrl-C then reaches us alone, and the child can still complete its waves.
                process_group=0,
            )
        self._ask((design.config, board, len(self.nics)))

    def _exchange(self, batch: bytes, cycles: int) -> bytes:
        return self._ask((batch, cycles, self._window))

    def _ask(self, request: object) -> bytes:
        try:
            self._pipe.send(request)
            return self._pipe.recv_bytes()
        except (EOFError, ConnectionError):
            self._end_child()
            tail = log_tail(self._log)
            self.close()
            shortage.check_memory("the cocotb simulator", self._child.returncode, tail)
            written = self._waves or self._log
            shortage.check_disk("the cocotb simulator", self._child.returncode, tail, written)
            raise ToolError(f"the cocotb simulator ended early:\n{tail}") from None

    def _end_child(self) -> None:
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_SECONDS)
        self._child.kill()
        self._child.wait()

    def _stop(self) -> None:
        self._end_child()
        self._scratch.cleanup()


def build(design: Design, nodes: int, *, waves: bool) -> Path:
    simulated = probed(design)
    cluster = _cluster([*design.ports(), simulated.pin, ADMISSION], nodes)
    sources = {f"{NIC}.v": simulated.verilog, f"{_TOP}.v": cluster.encode()}
    visible = f"""
public_flat_rw -module "{_TOP}" -var "clk"
public_flat_rw -module "{_NODE}" -var "*"
no_inline -module "{_NODE}"
"""
    return cocotb_sim.build(_TOP, sources, visible, waves=waves)


def _cluster(pins: list[Pin], nodes: int) -> str:
    """Each node holds a NIC and a variable for each of its pins."""
    declarations = "".join(
        f"  reg {pin.range} {pin.name} = 0;\n"
        if pin.is_input
        else f"  wire {pin.range} {pin.name};\n"
        for pin in pins
    )
    instances = "".join(f"  {_NODE} node{n}(.clk);\n" for n in range(nodes))
    return f"""module {_NODE}(input clk);
  /* verilator tracing_off */
  reg rst = 1;
{declarations}  /* verilator tracing_on */
  {NIC} nic(.*);
endmodule

module {_TOP}(input clk);
{instances}endmodule
"""
