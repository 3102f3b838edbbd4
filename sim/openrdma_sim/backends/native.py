"""The fast back end: a C++ harness drives each NIC's buses, in this process."""

import ctypes
import os
import uuid
from functools import partial
from importlib.resources import files
from pathlib import Path

from openrdma.abi.wire import MIN_FRAME
from openrdma_flow import shortage, verilate
from openrdma_flow.cache import digest
from openrdma_flow.design import NIC, Design

from ..ports import WIRE_OVERHEAD, Board
from . import messages
from .probes import probed
from .rehearsal import can_complete
from .simulator import SimulatorBackend

COVERAGE_VARIABLE = "OPENRDMA_COVERAGE"
"""Names a folder, in which each run of the default NIC leaves its line coverage."""
GATING_VARIABLE = "OPENRDMA_GATED"
"""0 has all of the design evaluated in every cycle."""

# Python may have loaded an older C++ library than the compiler's own. Each simulator hides its
# copy, because two that share the numbering of locale facets crash.
_FLAGS = ["-LDFLAGS", "-shared -static-libstdc++ -Wl,--version-script=../exports.map"]
_EXPORTS = b"{ global: openrdma_*; local: *; };"


class _Settings(ctypes.Structure):
    """`struct Settings` in harness/link.h."""

    _fields_ = (
        ("nodes", ctypes.c_uint64),
        ("ports", ctypes.c_uint64),
        ("cycle_ps", ctypes.c_uint64),
        ("port_full_bytes", ctypes.c_uint64),
        ("port_queue_bytes", ctypes.c_uint64),
        ("seed", ctypes.c_uint64),
        ("link_gbps", ctypes.c_double),
        ("stall", ctypes.c_double),
    )


class NativeBackend(SimulatorBackend):
    def _start(self, design: Design, board: Board, waves: Path | None) -> None:
        self._coverage = os.environ.get(COVERAGE_VARIABLE) if design == Design() else None
        self._library = _load(build(design, waves=waves is not None, coverage=bool(self._coverage)))
        settings = _Settings(
            len(self.nics),
            design.config.ports,
            board.cycle_ps,
            board.port_full_bytes,
            board.port_queue_bytes,
            verilate.power_up_seed(board.seed),
            board.link_gbps,
            board.stall,
        )
        self._answer, self._waves = ctypes.c_void_p(), waves and waves.absolute()
        self._cluster = self._library.openrdma_open(settings, waves and os.fsencode(waves))
        _need_memory(self._cluster is not None)

    def _exchange(self, batch: bytes, cycles: int) -> bytes:
        if self._waves:
            self._library.openrdma_window(self._cluster, self._window.start, self._window.end)
        size = self._library.openrdma_run(self._cluster, batch, len(batch), cycles, self._answer)
        _need_memory(size >= 0)
        return ctypes.string_at(self._answer, size) if size else b""

    def _stop(self) -> None:
        close = partial(self._library.openrdma_close, self._cluster)
        if self._waves and not can_complete(self._waves, lambda: close(None)):
            # The file then has no header, and the recording reports why.
            return
        file = None
        if self._coverage:
            folder = coverage_folder(Path(self._coverage))
            folder.mkdir(parents=True, exist_ok=True)
            file = os.fsencode(folder / f"{uuid.uuid4().hex}.dat")
        _need_memory(close(file))
        if self._coverage:
            shortage.require_room(folder)


def _need_memory(had_enough: bool) -> None:
    if not had_enough:
        raise MemoryError("in the native simulator")


def coverage_folder(root: Path) -> Path:
    """Counts of one Verilog text mean nothing for another."""
    return root / digest(files=[Design().verilog()])


def build(design: Design, *, waves: bool, coverage: bool = False) -> Path:
    harness = files(__package__) / "harness"
    sources = {file.name: file.read_bytes() for file in sorted(harness.iterdir(), key=str)}
    sources["constants.h"] = _constants(design).encode()
    sources["exports.map"] = _EXPORTS
    sources[f"{NIC}.v"] = probed(design).verilog
    flags = [*_FLAGS, *(["--coverage-line"] if coverage else [])]
    # Waves and coverage are taken by code that only Verilator's own evaluation runs.
    gated = not (waves or coverage or os.environ.get(GATING_VARIABLE) == "0")
    title = "Compiling the native simulator"
    return verilate.build(title, NIC, sources, flags, waves=waves, gated=gated)


def _constants(design: Design) -> str:
    inputs = " ".join(f"X({pin.name})" for pin in design.ports() if pin.is_input)
    kinds = ", ".join(f"{kind.name} = {kind.value}" for kind in messages.Kind)
    return f"""#pragma once
#define FOR_EACH_INPUT(X) {inputs}
enum class Kind : unsigned char {{ {kinds} }};
enum Bus {{ {", ".join(messages.BUSES).upper()}, BUS_COUNT }};
constexpr const char* kBusNames[] = {{ {", ".join(f'"{bus}"' for bus in messages.BUSES)} }};
constexpr unsigned kResetCycles = {messages.RESET_CYCLES};
constexpr unsigned kMinFrame = {MIN_FRAME};
constexpr unsigned kDoorbellResponses = {messages.DOORBELL_RESPONSES};
constexpr double kRxStallShare = {messages.RX_STALL_SHARE};
constexpr unsigned kPage = {messages.PAGE};
constexpr unsigned kWireOverhead = {WIRE_OVERHEAD};
"""


def _load(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    handle, number = ctypes.c_void_p, ctypes.c_uint64
    library.openrdma_open.argtypes = ctypes.POINTER(_Settings), ctypes.c_char_p
    library.openrdma_open.restype = handle
    library.openrdma_run.argtypes = handle, ctypes.c_char_p, number, number, ctypes.POINTER(handle)
    library.openrdma_run.restype = ctypes.c_int64
    library.openrdma_window.argtypes = handle, number, number
    library.openrdma_window.restype = None
    library.openrdma_close.argtypes = handle, ctypes.c_char_p
    library.openrdma_close.restype = ctypes.c_bool
    return library
