"""Runs a scenario on a back end and gathers its results."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from openrdma.recovery.policy import PolicyFactory
from openrdma_flow import files
from openrdma_flow.claims import claim_folder
from openrdma_flow.progress import RunProgress

from ..cluster import BackendChoice, Cluster
from ..cluster.errors import noting_faults, refusing_settings
from ..cluster.recording import Recording
from ..views.report import Recorder, render
from ..views.waves.journal import FST_NAME
from ..world.faults import NEVER, Outage
from ..world.kernel import NS, US
from . import results
from .flags import watch_flags
from .measures import Measures
from .messages.completions import as_csv
from .mix import Mix
from .output import Output
from .plan import Scenario


def run(
    scenario: Scenario,
    backend: BackendChoice | Sequence[BackendChoice] = "model",
    out: Path | None = None,
    *,
    lockstep: bool = False,
    waves: bool = False,
    window_us: tuple[float, float] | None = None,
    captures: bool = True,
    flow_files: bool = True,
    policy: PolicyFactory | None = None,
    progress: RunProgress = lambda doing, done, total: None,
) -> dict[str, Any]:
    """Returns what results.json holds. Without `out`, no file is written."""
    document, began = scenario.document, time.perf_counter()
    inputs = [each.file for each in scenario.flows if each.file]
    inputs += [each.file for each in scenario.traffic if each.file]
    errors: list[str] = []
    found: dict[str, Any] = {"cycles": 0, "flows": [], "nodes": []}
    recorder = None
    with claim_folder(out) if out else nullcontext():
        output = Output(out, inputs) if out else None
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
                    policy=policy,
                    waves=Recording(out / FST_NAME, window_us) if out and waves else None,
                )
                stack.enter_context(cluster)
                progress("Setting up", 0, 1)
                mix = Mix(cluster, scenario)
            if output:
                if captures:
                    _capture(cluster, output)
                for n, flow in enumerate(mix.flows if flow_files else ()):
                    flow.sink = output.appender(f"flow{n}.bin")
                recorder = Recorder(cluster, mix.transfers)
            found = _simulate(cluster, scenario, mix, recorder, errors, progress)
            if output and recorder:
                for n, exchange in enumerate(mix.traffic):
                    completions = exchange.completions()
                    files.write(output.folder / f"completions{n}.csv", as_csv(completions))
                    recorder.add_traffic([(it.completion_us, it.slowdown) for it in completions])
        errors += [f"flow {n}: {f['error']}" for n, f in enumerate(found["flows"]) if f["error"]]
        outcome = {
            "ok": not errors,
            "errors": errors,
            "scenario": scenario.name,
            "backend": backend if isinstance(backend, str) else "mixed",
            "lockstep": lockstep,
            "waves": bool(out and waves),
            "captures": bool(out and captures),
            "seed": document.seed,
            "wall_s": round(time.perf_counter() - began, 3),
            **found,
        }
        if output:
            page = render(outcome, document.description, recorder.finish() if recorder else None)
            files.write(output.folder / "report.html", page)
            output.results(outcome)
    return outcome


def _capture(cluster: Cluster, output: Output) -> None:
    for node in cluster.nodes:
        node.tx_taps.append(output.capture(f"node{node.index}-tx.pcap", cluster))
        node.rx_taps.append(output.capture(f"node{node.index}-rx.pcap", cluster))


def _patience_us(cluster: Cluster, scenario: Scenario, outages: list[Outage]) -> float:
    """Waiting for a fault to end, or for a flow to start, is not a hang."""
    faults = sum(outage.end - outage.start for outage in outages if outage.end != NEVER) / US
    start = max((flow.settings.start_us for flow in scenario.flows), default=0)
    return (scenario.document.watchdog_us or cluster.patience_us) + faults + start


def _simulate(
    cluster: Cluster,
    scenario: Scenario,
    mix: Mix,
    recorder: Recorder | None,
    errors: list[str],
    progress: RunProgress,
) -> dict[str, Any]:
    kernel, cycle, began = cluster.kernel, cluster.board.cycle_ps, time.perf_counter()
    if cluster.recording:
        cluster.recording.begin(kernel.now)
    outages = [cluster.add_fault(fault) for fault in scenario.document.fault]
    measures = Measures(cluster, mix.transfers, outages)
    watch_flags(cluster, mix.transfers)
    kernel.every(10 * US, lambda: progress("Simulating", measures.placed_bytes, mix.total_bytes))
    mix.start()
    with noting_faults(errors):
        cluster.run_until(mix.ended, _patience_us(cluster, scenario, outages))
    cycles, seconds = (kernel.now - measures.origin) // cycle, time.perf_counter() - began
    counters: list[dict[str, int]] = [{} for _ in cluster.nodes]
    with noting_faults(errors):
        cluster.wind_down()
        if recorder:
            recorder.stop_sampling()
        counters = cluster.counters()
    return {
        "cycles": cycles,
        "setup_cycles": measures.origin // cycle,
        "failed_at_ns": None if cluster.failed_at is None else cluster.failed_at // NS,
        "cycles_per_s": round(cycles / seconds),
        "traffic": [exchange.result() for exchange in mix.traffic],
        "workloads": [launch.result() for launch in mix.launches],
        **results.collect(cluster, measures, mix.transfers, counters),
    }
