"""Runs a scenario on a back end and gathers its results."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from openrdma.verbs import ArgumentError, CapacityError, DriverError

from ..backends.batched import BusError
from ..lockstep import Mismatch
from ..world.cluster import BackendChoice, Cluster
from ..world.faults import NEVER, Outage
from ..world.kernel import NS, US, SimulationFault
from . import buffers, results
from .measures import Measures
from .output import Output
from .plan import Scenario
from .reader import InputError
from .report import render
from .traffic import Traffic

Progress = Callable[[str, int, int], object]
"""Takes what is going on, the bytes in memory so far and their total."""

_FAULTS = (SimulationFault, Mismatch, BusError, DriverError)


@contextmanager
def noting_faults(errors: list[str]) -> Iterator[None]:
    """Keeps the first fault that the simulation finds; later ones only follow from it."""
    try:
        yield
    except _FAULTS as fault:
        errors[:] = errors or [str(fault)]


@contextmanager
def refusing_settings(name: str) -> Iterator[None]:
    """What the driver refuses while setting up is bad input."""
    try:
        yield
    except CapacityError as error:
        raise InputError(f"{name}: nic.{error.setting}: {error}") from None
    except ArgumentError as error:
        raise InputError(f"{name}: {error}") from None


def run(
    scenario: Scenario,
    backend: BackendChoice | Sequence[BackendChoice] = "model",
    out: Path | None = None,
    *,
    lockstep: bool = False,
    waves: bool = False,
    progress: Progress = lambda doing, done, total: None,
) -> dict[str, Any]:
    """Returns what results.json holds. Without `out`, no file is written."""
    document, began = scenario.document, time.perf_counter()
    output = Output(out, (flow.file for flow in scenario.flows if flow.file)) if out else None
    errors: list[str] = []
    found: dict[str, Any] = {"cycles": 0, "flows": [], "nodes": []}
    with noting_faults(errors), output or ExitStack(), ExitStack() as stack:
        with refusing_settings(scenario.name):
            cluster = Cluster(
                backend,
                config=scenario.config,
                fabric=document.fabric,
                host=document.host,
                clock_mhz=document.nic.clock_mhz,
                seed=document.seed,
                lockstep=lockstep,
                waves=out / "waves.fst" if out and waves else None,
            )
            stack.enter_context(cluster)
            flows = _set_up(cluster, scenario, progress)
        found = _simulate(cluster, scenario, flows, output, errors, progress)
    errors += [f"flow {n}: {f['error']}" for n, f in enumerate(found["flows"]) if f["error"]]
    outcome = {
        "ok": not errors,
        "errors": errors,
        "scenario": scenario.name,
        "backend": backend if isinstance(backend, str) else "mixed",
        "lockstep": lockstep,
        "seed": document.seed,
        "wall_s": round(time.perf_counter() - began, 3),
        **found,
    }
    if output:
        output.results(outcome)
        (output.folder / "report.html").write_text(render(outcome), encoding="utf-8")
    return outcome


def _set_up(cluster: Cluster, scenario: Scenario, progress: Progress) -> list[Traffic]:
    progress("Setting up", 0, 1)
    spans = buffers.allocate(cluster, scenario)
    flows = [Traffic(cluster, plan, *own) for plan, own in zip(scenario.flows, spans, strict=True)]
    cluster.flush()
    return flows


def _record(cluster: Cluster, flows: list[Traffic], output: Output) -> None:
    for node in cluster.nodes:
        node.tx_taps.append(output.capture(f"node{node.index}-tx.pcap", cluster))
        node.rx_taps.append(output.capture(f"node{node.index}-rx.pcap", cluster))
    for n, flow in enumerate(flows):
        flow.sink = output.appender(f"flow{n}.bin")


def _patience_us(cluster: Cluster, scenario: Scenario, outages: list[Outage]) -> float:
    """Waiting for a fault to end, or for a flow to start, is not a hang."""
    faults = sum(outage.end - outage.start for outage in outages if outage.end != NEVER) / US
    start = max(flow.settings.start_us for flow in scenario.flows)
    return (scenario.document.watchdog_us or cluster.patience_us) + faults + start


def _simulate(
    cluster: Cluster,
    scenario: Scenario,
    flows: list[Traffic],
    output: Output | None,
    errors: list[str],
    progress: Progress,
) -> dict[str, Any]:
    kernel, cycle, began = cluster.kernel, cluster.board.cycle_ps, time.perf_counter()
    if output:
        _record(cluster, flows, output)
    outages = [cluster.add_fault(fault) for fault in scenario.document.fault]
    measures = Measures(cluster, flows, outages)
    total = sum(flow.plan.size for flow in flows)
    kernel.every(4 * US, lambda: progress("Simulating", measures.placed_bytes, total))
    for flow in flows:
        flow.start()
    waiting = list(flows)

    def ended() -> bool:
        while waiting and waiting[-1].ended:
            waiting.pop()
        return not waiting

    with noting_faults(errors):
        cluster.run_until(ended, _patience_us(cluster, scenario, outages))
    cycles, seconds = (kernel.now - measures.origin) // cycle, time.perf_counter() - began
    counters: list[dict[str, int]] = [{} for _ in cluster.nodes]
    with noting_faults(errors):
        # Frames still on their way belong in the captures and the counters alike.
        cluster.run_for(cluster.base_rtt_ns / NS)
        counters = [node.driver.counters() for node in cluster.nodes]
    return {
        "cycles": cycles,
        "setup_cycles": measures.origin // cycle,
        "cycles_per_s": round(cycles / seconds),
        **results.collect(cluster, measures, flows, counters),
    }
