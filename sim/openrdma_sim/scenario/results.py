"""What results.json says of the flows, the nodes and the fabric."""

from dataclasses import asdict
from typing import Any

from openrdma.abi.causes import Cause

from ..world.cluster import Cluster
from ..world.kernel import US
from .measures import FlowCounts, Measures, goodput
from .traffic import Traffic


def problem(flow: Traffic) -> str | None:
    if flow.wrong_at is not None:
        return f"wrong data at byte {flow.wrong_at}"
    for side, end in (("receiver", flow.receiver), ("sender", flow.sender)):
        if (cause := end.queue.error or end.qp.cause) != Cause.NONE:
            return f"the {side}'s QP stopped: {cause.name}"
    if flow.last_flag is None:
        return f"only {flow.delivered} of {flow.plan.size} bytes were delivered"
    return None


def _flow(
    cluster: Cluster, measures: Measures, flow: Traffic, counts: FlowCounts
) -> dict[str, Any]:
    settings = flow.plan.settings
    first, last = flow.first_doorbell, flow.last_flag
    return {
        "src": settings.src,
        "dst": settings.dst,
        "ok": problem(flow) is None,
        "error": problem(flow),
        "bytes": flow.plan.size,
        "delivered_bytes": flow.delivered,
        "goodput_gbps": goodput(flow) or 0.0,
        "first_doorbell_us": None if first is None else (first - measures.origin) / US,
        "last_flag_us": None if last is None else (last - measures.origin) / US,
        "packets": counts.packets,
        "resent": counts.resent,
        "duplicates": measures.window(flow).duplicates,
        "lost": cluster.fabric.lost[settings.dst, flow.receiver.qp.qpn],
        "path_packets": counts.paths,
        "usable_ev_share": round(counts.usable_evs / counts.samples, 4) if counts.samples else None,
        "recovery": asdict(flow.sender.qp.stats),
        "src_qpn": flow.sender.qp.qpn,
        "dst_qpn": flow.receiver.qp.qpn,
        **settings.model_dump(include={"queue_depth", "mpr", "max_wimm"}),
    }


def _fabric(cluster: Cluster) -> dict[str, Any]:
    fabric = cluster.fabric
    paths = [
        dict(zip(("src", "dst", "port", "path"), key, strict=True)) | asdict(path.stats)
        for key, path in sorted(fabric.paths.items())
    ]
    last_hops = [
        {"node": node, "port": port} | asdict(hop.stats)
        for node, hops in enumerate(fabric.last_hops)
        for port, hop in enumerate(hops)
    ]
    return {"paths": paths, "last_hops": last_hops}


def collect(
    cluster: Cluster, measures: Measures, flows: list[Traffic], counters: list[dict[str, int]]
) -> dict[str, Any]:
    pairs = zip(flows, measures.counts, strict=True)
    return {
        "flows": [_flow(cluster, measures, flow, counts) for flow, counts in pairs],
        "nodes": [
            {"node": node.index, **asdict(node.addresses), "reports": node.driver.reports}
            | {"counters": own}
            for node, own in zip(cluster.nodes, counters, strict=True)
        ],
        "faults": [watch.result() for watch in measures.faults],
        "incasts": measures.incasts(),
        "fabric": _fabric(cluster),
        "timeline": [[(time - measures.origin) / US, size] for time, size in measures.timeline],
    }
