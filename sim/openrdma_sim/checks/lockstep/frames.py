"""Frames: the NIC's choices are read off each one and checked, then the model builds it."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from openrdma.abi.causes import Cause
from openrdma.abi.tables import HEALTH_WORD, Envelope

from ...model.codec import DecodeError, Packet, decode
from ...model.framer import Body, build_frame
from ...model.headers import WRITES, Aeth, Opcode, Seth, Syndrome
from ...model.serial import MASK_16, MASK_32, PSN_MASK, unwrap
from ...model.sprayer import Sprayer, ev_entry, health_index
from ...model.tables import Entry
from ...model.work import Ack, nak_syndrome
from .history import PIPELINE_PS, Owed
from .life import Life, Send
from .mismatch import Mismatch, same, same_bytes, same_frame, within
from .reads import Reads
from .replies import merged_ack
from .sends import claim, claim_probe, logged_as, pair
from .shadow import Shadow
from .walk import Walk

T = TypeVar("T")
CLOCK_ERROR = 2
"""Ticks by which the NIC's time may lead the shadow's."""


@dataclass(frozen=True, slots=True)
class _Seen:
    """A frame from the NIC, with the QP that sent it and the paths that it may have used."""

    frame: bytes
    packet: Packet
    port: int
    life: Life
    paths: list[Entry]


class Frames:
    def __init__(self, shadow: Shadow, reads: Reads) -> None:
        self.shadow, self.reads = shadow, reads
        self._sprayer = Sprayer(shadow.config, shadow.tables)
        self._by_entropy: dict[tuple[int, ...], dict[int, list[int]]] = {}
        queue_ps = round(8000 * shadow.board.port_queue_bytes / shadow.board.link_gbps)
        self._lag_ps = PIPELINE_PS + queue_ps
        """From the sprayer's choice to the MAC."""
        self._walk = Walk(shadow, self._lag_ps)

    def check(self, port: int, frame: bytes) -> None:
        if self._check_raw(port, frame):
            return
        try:
            packet = decode(frame, (self.shadow.settings.udp_port,), ())
        except DecodeError as error:
            return self._not_mrc(frame, error)
        life, paths = self._sender(packet)
        seen = _Seen(frame, packet, port, life, paths)
        if packet.bth.opcode in WRITES:
            self._check_write(seen)
        elif packet.peth:
            send = claim_probe(self.shadow, life, packet.peth.probe_id)
            self._check_request(f"{life} probe", seen, send)
        else:
            body = self._reply(life, packet)
            what = f"{life} {Opcode(body.bth.opcode).name}"
            self._compare(what, seen, body, None)

    def _check_raw(self, port: int, frame: bytes) -> bool:
        for send in self.shadow.raw_sends:
            found = self.reads.find(send, frame)
            if found and found[1] == frame and self._pinned_port(send) == port:
                self.reads.take("raw frame", send, frame)
                self.shadow.raw_sends.remove(send)
                self.shadow.counts["tx_raw"] += 1
                return True
        return False

    def _pinned_port(self, send: Send) -> int:
        return self.shadow.config.port_of(send.descriptor.ev)

    def _not_mrc(self, frame: bytes, error: DecodeError) -> None:
        for send in self.shadow.raw_sends[:1]:
            same_bytes("raw frame", self.reads.take("raw frame", send, frame), frame)
            raise Mismatch("raw frame port", self._pinned_port(send), "another")
        raise Mismatch("frame", "an MRC packet", f"{frame[:96].hex()}: {error}")

    def _sender(self, packet: Packet) -> tuple[Life, list[Entry]]:
        peer, mask = int.from_bytes(packet.ip.dst), (1 << 8 * len(packet.ip.dst)) - 1
        for life in self.shadow.by_peer_qpn[packet.bth.dqp]:
            recent = life.paths.since(self.shadow.before_hold(self.shadow.now - self._lag_ps))
            if paths := [path for path in recent if path.peer_ip & mask == peer]:
                return life, paths
        raise Mismatch("frame's peer", "no such QP", f"QP {packet.bth.dqp:#x} at {peer:#x}")

    def _check_write(self, seen: _Seen) -> None:
        life, packet = seen.life, seen.packet

        def took(ev: int) -> bool:
            entropy = ev_entry(self.shadow.tables, seen.paths[0], ev).entropy
            return packet.ev in (entropy, entropy & MASK_16)

        psn, resent = packet.bth.psn, packet.bth.rtx
        send = logged_as(life, psn, resent, packet.timestamp, took)
        send = send or claim(self.shadow, life, psn, resent, "frame", took)
        what = f"{life} PSN {psn}"
        evs = self._check_request(what, seen, send)
        send.frame = evs, packet.timestamp
        pair(life, send)

    def _check_request(self, what: str, seen: _Seen, send: Send) -> list[int]:
        clock, now, body, packet = self.shadow.clock, self.shadow.now, send.body, seen.packet
        assert body is not None
        self.shadow.sent_at = now
        earliest, latest = clock.ticks(now - self._lag_ps), clock.ticks(now) + CLOCK_ERROR
        within(f"{what} timestamp", earliest, latest, packet.timestamp, 16)
        body.payload = self.reads.take(what, send, packet.payload)
        if send.descriptor.is_write:
            # Asking for a SACK is always allowed.
            body.bth.ar |= packet.bth.ar
        pinned = send.descriptor.ev if send.descriptor.pinned else None
        return self._compare(what, seen, body, pinned)

    def _next(self, life: Life, queue: deque[Owed[T]], is_it: Callable[[T], bool]) -> T | None:
        """The head of a stream, less what was dropped because no port was up."""
        while len(queue) > 1 and self.shadow.found_no_port(life, queue[0].since):
            if is_it(queue[0].item):
                # Of two that are alike, either may be the one that was dropped.
                for twin in (owed for owed in queue if is_it(owed.item)):
                    twin.since = queue[0].since
                break
            queue.popleft()
        return queue.popleft().item if queue else None

    def _reply(self, life: Life, packet: Packet) -> Body:
        if packet.aeth:
            return self._ack(life, packet, packet.aeth)
        if packet.seth:
            return self._sack(life, packet, packet.seth)

        def is_it(body: Body) -> bool:
            return bool(packet.neth and replace(packet.neth, spdcid=0, dpdcid=0) == body.neth)

        body = self._next(life, life.nacks, is_it)
        if body is None:
            sent = f"opcode {packet.bth.opcode:#x} with PSN {packet.bth.psn}"
            raise Mismatch(f"{life} reply", "no NACK to send", sent)
        return body

    def _sack(self, life: Life, packet: Packet, seth: Seth) -> Body:
        may_penalize = bool(life.qp.attrs.flow_control)
        if not seth.pr:
            could_wait = partial(self.shadow.could_wait, life)
            return life.sacks.take(f"{life} SACK", packet, could_wait, may_penalize)

        def dropped(since: int, _until: int) -> bool:
            """Replies to probes are never merged."""
            return self.shadow.found_no_port(life, since)

        return life.probe_replies.take(f"{life} probe reply", packet, dropped, may_penalize)

    def _ack(self, life: Life, packet: Packet, aeth: Aeth) -> Body:
        def is_it(ack: Ack) -> bool:
            return (ack.psn & PSN_MASK, ack.syndrome) == (packet.bth.psn, aeth.syndrome)

        ack = None
        if aeth.syndrome == Syndrome.ACK:
            could_wait = partial(self.shadow.could_wait, life)
            ack = merged_ack(f"{life} ACK", life.acks, packet.bth.psn, could_wait)
        else:
            life.nak_at, life.nak_owed_at = self.shadow.now, None
            while life.acks and life.acks[0].optional:
                life.acks.popleft()
            refusal_is_next = life.acks and life.only_refused
            if not refusal_is_next and not any(is_it(owed.item) for owed in life.acks):
                return self._untimed_nak(life, packet.bth.psn, aeth).body()
        ack = ack or self._next(life, life.acks, is_it)
        if ack is None:
            sent = f"an ACK of PSN {packet.bth.psn}"
            raise Mismatch(f"{life} ACK", "none to send, or one that still waits for memory", sent)
        if ack.syndrome == Syndrome.ACK:
            life.acked_psn = ack.psn
        return ack.body()

    def _untimed_nak(self, life: Life, wire_psn: int, aeth: Aeth) -> Ack:
        """A repeat, or the NAK of an error that took effect at a time of its own."""
        causes = {life.shown} if life.shown else life.possible
        syndromes = {nak_syndrome(cause) for cause in causes}
        if life.qp.acks_cancelled:
            syndromes.add(Syndrome.REMOTE_OPERATION)
        if aeth.syndrome not in syndromes or not life.naks_allowed:
            raise Mismatch(f"{life} NAK", "no cause for it", f"syndrome {aeth.syndrome:#x}")
        life.naks_allowed -= 1
        psn = self._nak_psn(life, causes, wire_psn)
        in_memory = life.qp.committed_msn
        msn = within(f"{life} NAK aeth.msn", in_memory - PSN_MASK // 2, in_memory, aeth.msn, 24)
        return Ack(psn, msn, aeth.syndrome)

    def _nak_psn(self, life: Life, causes: set[Cause], wire_psn: int) -> int:
        window, refused = life.qp.responder.window, life.qp.responder.nak_psn
        if refused is not None and (life.only_refused or refused & PSN_MASK == wire_psn):
            low = high = refused
        elif wire_psn in life.psns_in_error and unwrap(wire_psn, window.cack) <= window.cack:
            return wire_psn
        else:
            # The NIC may have refused a request that the model took, if its memory has gone.
            highest = window.max_rcv if Cause.ACCESS_VIOLATION in causes else window.cack
            low, high = life.acked_psn + 1, max(highest, window.cack + 1)
        return within(f"{life} NAK bth.psn", low, high, wire_psn, 24)

    def _compare(self, what: str, seen: _Seen, body: Body, pinned: int | None) -> list[int]:
        """Returns the EV indices that give this frame."""
        shadow, life, packet, port = self.shadow, seen.life, seen.packet, seen.port
        qp, hop = life.qp, shadow.tables.next_hops[port]
        built, good = [], []
        if not any(up >> port & 1 for up in shadow.ports_up.since(shadow.now - self._lag_ps)):
            raise Mismatch(f"{what} port", "one that is up", port)
        if pinned is not None:
            same(f"{what} port", shadow.config.port_of(pinned), port)
        for path in seen.paths:
            for ev in self._legal_evs(path, port, packet.ev) if pinned is None else [pinned]:
                entry, stamp = ev_entry(shadow.tables, path, ev), packet.timestamp
                built.append(
                    build_frame(
                        body, shadow.settings, qp.attrs, path, entry, stamp, qp.options, hop
                    )
                )
                if built[-1] == seen.frame and ev not in good:
                    good.append(ev)
                    taken = path
        if not built:
            chosen = f"entropy {packet.ev:#x} on port {port}"
            raise Mismatch(f"{what} EV", "a usable EV of a port in port_mask", chosen)
        if not good:
            same_frame(what, built[0], seen.frame)
        shadow.counts[body.counter] += 1
        if pinned is None:
            self._walk.took(what, taken, self._sprayer.evs(taken, port), good)
        return good

    def _legal_evs(self, path: Entry, port: int, entropy: int) -> list[int]:
        if not path.port_mask >> port & 1:
            return []
        evs, since = self._sprayer.evs(path, port), self.shadow.now - self._lag_ps

        def words(ev: int) -> list[int]:
            return self.shadow.health[health_index(path, ev)].since(since)

        def legal(ev: int) -> bool:
            if any(word >> ev % HEALTH_WORD & 1 for word in words(ev)):
                return True
            return ev == evs[0] and all(0 in words(first) for first in evs[::HEALTH_WORD])

        return [ev for ev in self._with_entropy(path, evs).get(entropy, ()) if legal(ev)]

    def _with_entropy(self, path: Entry, evs: range) -> dict[int, list[int]]:
        mask = MASK_16 if path.envelope == Envelope.IPV4 else MASK_32
        key = self.shadow.ev_version, path.ev_list, evs.start, evs.stop, mask
        if key not in self._by_entropy:
            index = self._by_entropy.setdefault(key, defaultdict(list))
            for ev in evs:
                index[ev_entry(self.shadow.tables, path, ev).entropy & mask].append(ev)
        return self._by_entropy[key]
