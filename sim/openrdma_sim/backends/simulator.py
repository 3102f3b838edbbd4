"""What the back ends share that build the NIC's Verilog and run it themselves."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from openrdma.abi.config import NicConfig
from openrdma_flow.design import Design

from ..ports import Board, NicOutputs, Window
from .batched import BatchedBackend
from .messages import Kind
from .probes import probed


class SimulatorBackend(BatchedBackend):
    """`waves` is the FST file to write. `design` stands in for the NIC's RTL."""

    def __init__(
        self,
        config: NicConfig,
        board: Board,
        outputs: Sequence[NicOutputs],
        *,
        waves: Path | None = None,
        window: Window | None = None,
        design: Design | None = None,
    ) -> None:
        super().__init__(config, board, outputs)
        design = replace(design or Design(), config=config)
        self._probed = probed(design)
        self._window = window or Window()
        self._start(design, board, waves)

    def stuck_blocks(self, node: int) -> dict[str, list[str]]:
        """Where work has waited for the last thousand cycles. See `probes.Probed.stuck`."""
        return self._probed.stuck(int.from_bytes(self._query(Kind.PROBE, node), "little"))

    @property
    def _tells_admissions(self) -> bool:
        return self._probed.tells_admissions

    @abstractmethod
    def _start(self, design: Design, board: Board, waves: Path | None) -> None: ...
