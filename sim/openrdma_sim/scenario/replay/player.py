"""Sets a NIC up as responder, plays a capture into it and keeps what it did."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from openrdma.abi.tables import Envelope
from openrdma.abi.wire import MIN_FRAME
from openrdma.verbs import Completion, Paths, PeerInfo, QpAttributes
from openrdma_flow import files
from openrdma_flow.claims import claim_folder
from openrdma_flow.progress import RunProgress

from ...cluster import Cluster
from ...cluster.errors import noting_faults, refusing_settings
from ...cluster.node import Addresses, Endpoint, Node
from ...ports import wire_time
from ...views.capture import reader
from ...views.capture.writer import PcapWriter
from ...views.waves.journal import FST_NAME
from ...world.kernel import NS, US
from ...world.memory import Buffer
from ...world.settings import FabricSettings
from ..buffers import page_size_for
from ..output import Output
from .setup import QpSetup, Setup, family, load_setup

_QUIET = 20 * US
"""A responder that has been silent this long has nothing left to do, and time can skip ahead."""


class _Player:
    """Keeps the capture's clock and the simulation's in step, across the silences skipped."""

    def __init__(self, cluster: Cluster, answers: PcapWriter) -> None:
        self.sent = 0
        self._cluster = cluster
        self._answers = answers
        self._ahead = 0
        self._link_free = self._last_output = cluster.kernel.now
        (node,) = cluster.nodes
        node.tx_taps.append(self._answer)
        node.bus.write_watchers.append(self._wrote)

    def play(self, frames: Iterable[reader.Captured], total: int, progress: RunProgress) -> None:
        cluster, kernel = self._cluster, self._cluster.kernel
        for n, captured in enumerate(frames):
            stamp = captured.time_ns * NS
            if stamp - self._ahead > self._link_free + _QUIET and n:
                self._settle(before=stamp - self._ahead)
            if not n or self._is_quiet():
                self._ahead = stamp - kernel.now
            start = max(stamp - self._ahead, self._link_free, kernel.now)
            frame = captured.frame.ljust(MIN_FRAME, b"\0")
            cluster.fabric.inject(
                0, frame, bad=captured.bad_fcs, delay_ns=(start - kernel.now) / NS
            )
            self._link_free = start + wire_time(len(frame), cluster.board.link_gbps)
            if start > kernel.now + kernel.step:
                kernel.run_to(start)
                progress("Replaying", n, total)
        self._settle(before=1 << 90)

    def _is_quiet(self) -> bool:
        return self._cluster.kernel.now >= max(self._link_free, self._last_output) + _QUIET

    def _settle(self, before: int) -> None:
        kernel = self._cluster.kernel
        kernel.run_until(lambda: self._is_quiet() or kernel.now + kernel.step > before)

    def _answer(self, time: int, port: int, frame: bytes) -> None:
        self.sent += 1
        self._last_output = time
        self._answers.write(max(time + self._ahead, 0) // NS, frame)

    def _wrote(self, axi_id: int, address: int, data: bytes) -> None:
        self._last_output = self._cluster.kernel.now


def _connect(node: Node, qp: QpSetup) -> Endpoint:
    attributes = QpAttributes(
        mtu=qp.mtu,
        queue_depth=2,
        mpr=1,
        max_wimm=1,
        mpr_dest=qp.mpr,
        max_wimm_dest=qp.max_wimm,
        flag_mode=qp.immediates == "flags",
        ordered=qp.placement == "ordered",
        p_key=qp.p_key,
    )
    address: dict[str, Any] = {family(qp.peer_ip): qp.peer_ip}
    peer = PeerInfo(
        qpn=qp.peer_qpn,
        mac=qp.peer_mac,
        psn=qp.start_psn,
        mtu=qp.mtu,
        rqmsn=qp.first_rqmsn,
        **address,
    )
    end = node.create_qp(attributes, qpn=qp.qpn)
    end.qp.connect(peer, Paths(envelope=Envelope[family(qp.peer_ip).upper()]))
    return end


def _register(node: Node, setup: Setup) -> list[Buffer]:
    page_size = page_size_for(sum(region.bytes for region in setup.region), node.driver.config)
    return [
        node.buffer(region.bytes, address=region.va, page_size=page_size, key=region.rkey)
        for region in setup.region
    ]


def _cluster(setup: Setup, backend: str, lockstep: bool, waves: Path | None) -> Cluster:
    own = Addresses(setup.node.mac, **{family(ip): ip for ip in setup.node.ip})
    return Cluster(
        backend,
        config=setup.nic.nic_config(),
        fabric=FabricSettings(nodes=1, link_gbps=setup.node.link_gbps, queue=1 << 30),
        clock_mhz=setup.nic.clock_mhz,
        lockstep=lockstep,
        waves=waves,
        driver={"completion_entries": 4096},
        addresses=[own],
    )


def replay(
    capture: Path,
    setup_file: Path,
    backend: str,
    out: Path,
    *,
    lockstep: bool = False,
    waves: bool = False,
    progress: RunProgress = lambda doing, done, total: None,
) -> dict[str, Any]:
    """Returns what results.json holds. A damaged capture is refused before anything runs."""
    setup, began = load_setup(setup_file), time.perf_counter()
    frames = cut = 0
    for captured in reader.read(capture):
        frames, cut = frames + 1, cut + captured.cut
    errors: list[str] = []
    found: dict[str, Any] = {
        "cycles": 0,
        "answers": 0,
        "completions": [],
        "qps": [],
        "counters": {},
    }
    with claim_folder(out):
        output = Output(out, [capture])
        with noting_faults(errors), output, ExitStack() as stack:
            with refusing_settings(str(setup_file)):
                cluster = _cluster(setup, backend, lockstep, out / FST_NAME if waves else None)
                (node,) = stack.enter_context(cluster).nodes
                regions, ends = _register(node, setup), [_connect(node, qp) for qp in setup.qp]
                cluster.flush()
            if cluster.recording:
                cluster.recording.begin(cluster.kernel.now)
            answers = PcapWriter(out / "tx.pcap", _QUIET // NS)
            output.callback(answers.close)
            player, origin, completions = _Player(cluster, answers), cluster.kernel.now, []
            cluster.kernel.every(US, lambda: completions.extend(node.driver.poll_cq()))
            with noting_faults(errors):
                player.play(reader.read(capture), frames, progress)
            for n, region in enumerate(regions):
                files.write(out / f"region{n}.bin", region.read())
            found["cycles"] = (cluster.kernel.now - origin) // cluster.board.cycle_ps
            found["answers"] = player.sent
            found["completions"] = [_completion(entry) for entry in completions]
            found["qps"] = [_state(end) for end in ends]
            found["counters"] = node.driver.counters()
        results = {"ok": not errors, "errors": errors, "backend": backend, "frames": frames}
        results |= {"frames_cut": cut, "wall_s": round(time.perf_counter() - began, 3), **found}
        output.results(results)
    return results


def _completion(entry: Completion) -> dict[str, int]:
    return {"qpn": entry.qpn, "immediate": entry.immediate, "length": entry.length}


def _state(end: Endpoint) -> dict[str, Any]:
    return {"qpn": end.qp.qpn, "state": end.qp.state.name, "cause": end.qp.cause.name}
