"""EV lists and profiles in the NIC's tables, shared by the QPs that can share them."""

from dataclasses import dataclass, replace
from random import Random

from ..abi.tables import EV, EV_INDEX, EV_LIST, HEALTH, HEALTH_WORD, QP_PATH, Envelope, fold
from ..driver.addresses import parse_mac
from ..driver.allocator import Slots
from ..driver.control import Control
from ..driver.settings import PeerInfo, Settings
from ..errors import ArgumentError, CapacityError
from .entropy import Ev, Paths, build_list
from .health import EvState, PathHealth

_PINS = 16
"""Pinned QPs to one peer are spread over this many EVs, as ECMP would spread them."""


@dataclass(eq=False)
class EvList:
    index: int
    key: tuple[Paths, int]
    evs: tuple[Ev, ...]
    users: int = 0


class Profile:
    """The paths to one destination, and what software knows of them."""

    def __init__(
        self,
        control: Control,
        index: int,
        key: tuple[Paths, int, int],
        ev_list: EvList,
        health: PathHealth,
    ) -> None:
        self.index = index
        self.key = key
        self.paths, self.peer_ip, _ = key
        self.ev_list = ev_list
        self.health = health
        self.peers: dict[int, PeerInfo] = {}
        """By the index of each QP that uses the profile."""
        self.indices = {ev.entropy: ev.index for ev in ev_list.evs if ev.index in health.states}
        self._control = control
        self._per_port = control.config.evs_per_port
        self._last_word = max(ev % self._per_port for ev in health.states) // HEALTH_WORD
        self._peer_ports = -1
        self._written = ~health.usable  # So that every word is written at first.
        self.port_mask = 0
        self.sync()

    def states(self) -> dict[int, EvState]:
        """By entropy value."""
        return {entropy: self.health.states[ev] for entropy, ev in self.indices.items()}

    @property
    def usable_share(self) -> float:
        return self.health.usable.bit_count() / self.health.wanted

    def deny(self, entropy: int) -> None:
        """Keeps all traffic off an EV until `allow`."""
        ev = self._find(entropy)
        if all(state == EvState.DENIED for at, state in self.health.states.items() if at != ev):
            raise ArgumentError(f"EV {entropy:#x} is the last one that is not denied")
        self.health.deny(ev)
        self.sync()

    def allow(self, entropy: int) -> None:
        self.health.allow(self._find(entropy))
        self.sync()

    def set_peer_ports(self, mask: int) -> None:
        self._peer_ports = mask
        self._update_ports()

    def attach(self, qp_index: int, peer: PeerInfo) -> None:
        self.peers[qp_index] = peer
        self._write_path(qp_index)

    def sync(self) -> None:
        """Tells the NIC what has changed in `health`."""
        if self._written != self.health.usable:
            self._write_health()
            self._update_ports()

    def _find(self, entropy: int) -> int:
        if entropy not in self.indices:
            raise ArgumentError(f"the profile has no EV {entropy:#x}")
        return self.indices[entropy]

    def _write_health(self) -> None:
        usable, word_mask = self.health.usable, (1 << HEALTH_WORD) - 1
        for port in range(self._control.config.ports):
            for word in range(self._last_word + 1):
                first = port * self._per_port + word * HEALTH_WORD
                if (usable ^ self._written) >> first & word_mask:
                    index = (self.index * EV_LIST + first) // HEALTH_WORD
                    self._control.write_entry(HEALTH, index, usable=usable >> first & word_mask)
        self._written = usable

    def _update_ports(self) -> None:
        """The sprayer picks a port before an EV, so a port with no usable EV must be masked."""
        alive = sum(
            1 << port
            for port in range(self._control.config.ports)
            if self.health.usable >> port * self._per_port & (1 << self._per_port) - 1
        )
        mask = alive & self._peer_ports or alive
        if mask != self.port_mask:
            self.port_mask = mask
            for qp_index in self.peers:
                self._write_path(qp_index)

    def _write_path(self, qp_index: int) -> None:
        peer = self.peers[qp_index]
        self._control.write_entry(
            QP_PATH,
            qp_index,
            peer_qpn=peer.qpn,
            peer_mac=parse_mac(peer.mac),
            envelope=self.paths.envelope,
            profile=self.index,
            ev_list=self.ev_list.index,
            last_ev_word=self._last_word,
            port_mask=self.port_mask,
            peer_ip=self.peer_ip,
        )


class ProfileTable:
    def __init__(self, control: Control, settings: Settings) -> None:
        config = control.config
        self._control = control
        self._settings = settings
        self._list_slots = Slots[EvList]("ev_lists", "EV lists", config.ev_lists)
        self._slots = Slots[Profile]("profiles", "path profiles", config.profiles)
        self._lists: dict[tuple[Paths, int], EvList] = {}
        self._profiles: dict[tuple[Paths, int, int], Profile] = {}

    @property
    def profiles(self) -> list[Profile]:
        return list(self._profiles.values())

    def acquire(self, qp_index: int, peer: PeerInfo, paths: Paths) -> Profile:
        """Finds or makes the profile. The caller attaches its QP to it."""
        self._check_envelope(peer, paths)
        key = (paths, peer.ips[paths.ip_version], 0 if paths.spray else qp_index % _PINS)
        if key not in self._profiles:
            index = self._slots.vacancy()
            ev_list = self._acquire_list(paths, key[1])
            health = self._new_health(paths, ev_list.evs, pin=key[2])
            self._profiles[key] = Profile(self._control, index, key, ev_list, health)
            self._slots.fill(index, self._profiles[key])
        return self._profiles[key]

    def release(self, qp_index: int, profile: Profile) -> None:
        del profile.peers[qp_index]
        if profile.peers:
            return
        del self._profiles[profile.key]
        self._slots.free(profile.index)
        profile.ev_list.users -= 1

    def _check_envelope(self, peer: PeerInfo, paths: Paths) -> None:
        name = Envelope(paths.envelope).name.lower()
        if paths.envelope != Envelope.IPV4 and not getattr(self._control.config, name):
            raise CapacityError(name, f"this NIC was built without the {name} envelope")
        for who, ips in (("this node", self._settings.ips), ("the peer", peer.ips)):
            if paths.ip_version not in ips:
                raise ArgumentError(f"{name} needs an IPv{paths.ip_version} address for {who}")

    def _acquire_list(self, paths: Paths, peer_ip: int) -> EvList:
        direct = paths.envelope == Envelope.SRV6 and not paths.segments
        # Leave out what does not shape the list, so that more profiles share one.
        shape = replace(paths, envelope=Envelope.SRV6, spray=True, min_active=None)
        key = (shape, peer_ip if direct else 0)
        if key not in self._lists:
            rng = Random(f"{self._settings.seed} {self._settings.mac}")
            evs = build_list(paths, self._control.config, key[1], rng)
            self._make_room_for_a_list()
            self._lists[key] = ev_list = EvList(self._list_slots.vacancy(), key, evs)
            self._list_slots.fill(ev_list.index, ev_list)
            self._write_list(ev_list)
        self._lists[key].users += 1
        return self._lists[key]

    def _make_room_for_a_list(self) -> None:
        """An unused list stays until its place is needed: it takes hundreds of writes to make."""
        unused = [ev_list for ev_list in self._lists.values() if not ev_list.users]
        if unused and len(self._lists) == self._control.config.ev_lists:
            del self._lists[unused[0].key]
            self._list_slots.free(unused[0].index)

    def _write_list(self, ev_list: EvList) -> None:
        base, write = ev_list.index * EV_LIST, self._control.write_entry
        for ev in ev_list.evs:
            write(EV, base + ev.index, entropy=ev.entropy, segments=ev.segments)
            write(EV_INDEX, base + fold(ev.entropy), index=ev.index)

    def _new_health(self, paths: Paths, evs: tuple[Ev, ...], pin: int) -> PathHealth:
        active = [ev.index for ev in evs if not ev.spare]
        spares = [ev.index for ev in evs if ev.spare]
        if not paths.spray:
            active.sort(key=lambda ev: ev % self._control.config.evs_per_port)
            active, spares = [active[pin % len(active)]], []
        floor = paths.min_active or max(1, len(active) // 16)
        rtt = self._settings.base_rtt_ns
        return PathHealth(active, spares, floor, rtt, 2 * (rtt + self._settings.cpu_latency_ns))
