"""Lays out a run for GTKWave: one put's two ends, then every block of every node."""

from contextlib import suppress

from vcd.gtkw import GTKWColor

from . import gtkw, labels, story
from .fst import Scope, WavesError
from .gtkw import Group, Trace
from .journal import Run
from .puts import Choice, Puts
from .signals import BLOCKS, OVERVIEW
from .steps import Stage, Step

_MOST_NODES = 8
_OF_A_PACKET = (Stage.SENT, Stage.LOST, Stage.RESENT)
_LEAST_MARGIN_CYCLES = 50
_BEFORE_FAILURE_CYCLES = 1000


def write(run: Run, choice: Choice | None = None) -> None:
    """Without a choice, the markers are at any failure, and the first loss."""
    sender = next(iter(run.nics))
    receiver: int | None = sender
    texts: dict[str, dict[int, str]] = {}
    markers = {} if choice else _failure_markers(run)
    # Whoever is changing the RTL's ports still gets the rest of the layout.
    with suppress(WavesError):
        puts = choice.puts if choice else Puts(run)
        if puts.all:
            choice = choice or puts.choose()
            markers |= _markers(story.tell(choice), choice.psn)
            sender, receiver = choice.put.node, puts.destination(choice.put)
        texts = labels.of_node(puts, sender)
    ends = [node for node in (sender, receiver) if node in run.nics]
    nodes = list(dict.fromkeys([*ends, *run.nics]))[:_MOST_NODES]
    groups = [*_overview(run, sender, receiver, texts), *(_blocks(run, n) for n in sorted(nodes))]
    gtkw.save(run.path, groups, markers, _view(run, markers))


def _failure_markers(run: Run) -> dict[str, int]:
    journal = run.journal
    if journal.failed_at is None or not journal.start <= journal.failed_at <= journal.end:
        return {}
    return {"failure": journal.failed_at}


def _markers(steps: list[Step], psn: int) -> dict[str, int]:
    def first(stage: Stage) -> int | None:
        own = (s for s in steps if s.stage == stage and (s.psn == psn or stage not in _OF_A_PACKET))
        return next((step.time for step in own), None)

    wanted = {"sent" if first(Stage.LOST) is None else "drop": Stage.SENT, "resend": Stage.RESENT}
    wanted |= {"flag": Stage.FLAG, "token": Stage.TOKEN, "stop": Stage.STOPPED}
    return {
        f"{name} PSN {psn}" if stage in _OF_A_PACKET else name: time
        for name, stage in wanted.items()
        if (time := first(stage)) is not None
    }


def _view(run: Run, markers: dict[str, int]) -> tuple[int, int]:
    journal = run.journal
    times = [time for name, time in markers.items() if name != "token"]
    if "failure" in markers:
        times = [markers["failure"] - _BEFORE_FAILURE_CYCLES * journal.cycle_ps, markers["failure"]]
    elif not times:
        return max(journal.origin, journal.start), journal.end
    elif markers.get("token", 0) > 2 * min(times) - max(times):
        # A token that waited long in its queue would leave the rest too small to read.
        times.append(markers.get("token", times[0]))
    margin = max((max(times) - min(times)) // 25, _LEAST_MARGIN_CYCLES * journal.cycle_ps)
    return max(min(times) - margin, journal.start), max(times) + margin


def _overview(
    run: Run, sender: int, receiver: int | None, texts: dict[str, dict[int, str]]
) -> list[Group]:
    groups = []
    for section in OVERVIEW:
        node = sender if section.at_sender else receiver
        if node in run.nics:
            nic, color = run.nics[node], GTKWColor.green if section.at_sender else GTKWColor.orange
            traces = [
                Trace(nic, signal, label, color, texts.get(signal) or _power_up(nic, signal))
                for label, signal in section.rows.items()
            ]
            groups.append(Group(f"node {node} {section.title}", [*traces]))
    return groups


def _power_up(nic: Scope, signal: str) -> dict[int, str]:
    """Hides the random value that a register starts with, if it is too wide to come again."""
    value = nic.sample(signal, 0) if signal in nic and nic.width(signal) >= 8 else None
    return {value: labels.NOTHING} if value else {}


def _blocks(run: Run, node: int) -> Group:
    nic, states = run.nics[node], run.journal.states
    group = Group(f"node {node} by block", closed=True)
    for block, rows in BLOCKS.items():
        traces = [Trace(nic, name, label, texts=states.get(name, {})) for label, name in rows]
        group.members.append(Group(block, [*traces], closed=True))
    return group
