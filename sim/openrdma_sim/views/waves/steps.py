"""What a put's story is made of."""

from dataclasses import dataclass
from enum import StrEnum

from . import names
from .fst import Beat, Scope


class Stage(StrEnum):
    TOKEN = "token"
    WQE = "WQE"
    SENT = "sent"
    LOST = "lost"
    FEEDBACK = "feedback"
    REPORT = "report"
    COMMAND = "command"
    RESENT = "resent"
    CARRIED = "carried"
    ARRIVED = "arrived"
    PLACED = "placed"
    FLAG = "flag"
    ACKED = "acked"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Step:
    time: int
    stage: Stage
    node: int | None
    """None in the fabric, which has no signals."""
    stream: str
    psn: int | None
    text: str
    copy: int | None = None
    """For a step at the destination, when its copy of the packet was sent."""


class Steps(list[Step]):
    def __init__(self, nics: dict[int, Scope]) -> None:
        self._nodes = {nic: node for node, nic in nics.items()}

    def add(
        self, stage: Stage, beat: Beat, text: str, psn: int | None = None, copy: int | None = None
    ) -> None:
        step = Step(beat.time, stage, self._nodes[beat.scope], beat.stream, psn, text, copy)
        if stage != Stage.STOPPED or step not in self:
            self.append(step)

    def stop(self, nic: Scope, qp: int, after: int) -> None:
        """Adds the stop of this QP, if it has one."""
        if beat := nic.first("faults.errors", {"entry.stopped": 1, "index": qp}, after):
            self.add(Stage.STOPPED, beat, f"QP {qp} stops: {names.of(beat, 'entry.cause')}")
