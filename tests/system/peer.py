"""The other end of a QP, played frame by frame as another implementation might."""

from dataclasses import asdict, replace
from ipaddress import ip_address
from random import Random

from openrdma.abi import token
from openrdma.verbs import Envelope, Paths, PeerInfo, QpAttributes
from openrdma_sim.cluster.node import Addresses
from openrdma_sim.model.codec import MIN_FRAME, NOMINAL_OVERHEAD, Packet, encode
from openrdma_sim.model.envelope import ECT0, Ethernet, Ipv4, Ipv6, Udp
from openrdma_sim.model.headers import (
    Aeth,
    Bth,
    CcState,
    ImmDt,
    Meth,
    Neth,
    Opcode,
    Reth,
    Seth,
    Syndrome,
)

from .flows import Tap, post

ADDRESSES = Addresses("02:00:00:00:07:07", "192.0.2.7", "2001:db8::7")
QPN, FIRST_PSN, PORT = 0xABCDEF, 1000, 0xC123
ANSWER_US = 4


def packed_mac(mac):
    return bytes.fromhex(mac.replace(":", ""))


def nominal(packets):
    return sum(packet.udp.length + NOMINAL_OVERHEAD for packet in packets)


class Peer:
    """Talks to a new QP of node 0. Both directions start at FIRST_PSN, and `n` counts from there.

    The QP may write `memory` to the peer, and the peer may write to `memory` and `flags`.
    `peer` has changes to what the QP is told of its peer.
    """

    def __init__(self, cluster, envelope=Envelope.IPV4, size=1 << 16, peer=None, **attributes):
        self.cluster, self.node, self.envelope = cluster, cluster.nodes[0], envelope
        own = QpAttributes(start_psn=FIRST_PSN, **attributes)
        self.end = self.node.create_qp(own)
        self.qp = self.end.qp
        info = PeerInfo(QPN, **asdict(ADDRESSES), psn=FIRST_PSN, dynamic_mpr=own.dynamic_mpr)
        self.info = replace(info, **peer or {})
        self.qp.connect(self.info, Paths(envelope=envelope, count=16))
        self.memory, self.flags = self.node.buffer(size), self.node.buffer(64)
        self.context = self.end.context(self.memory, self.memory, self.flags)
        self.tap = Tap(self.node)
        self.rng = Random(size)
        cluster.flush()

    def close(self):
        self.node.tx_taps.remove(self.tap.take)
        self.node.driver.destroy_qp(self.qp)
        self.node.release(self.memory)
        self.node.release(self.flags)

    def packet(self, opcode, n=0, *, ar=0, rtx=0, **headers):
        own = self.node.addresses
        if self.envelope == Envelope.IPV4:
            ip = Ipv4(ip_address(ADDRESSES.ipv4).packed, ip_address(own.ipv4).packed, ecn=ECT0)
        else:
            ip = Ipv6(ip_address(ADDRESSES.ipv6).packed, ip_address(own.ipv6).packed, ecn=ECT0)
        ethernet = Ethernet(packed_mac(own.mac), packed_mac(ADDRESSES.mac))
        bth = Bth(opcode, self.qp.qpn, FIRST_PSN + n, ar=ar, rtx=rtx)
        return Packet(ethernet, ip, Udp(PORT), bth, **headers)

    def write(self, n, offset=0, size=8, *, opcode=Opcode.WRITE_ONLY, dmalen=None, **more):
        """With random payload, no timestamp, and an MSN that means nothing."""
        dmalen = size if dmalen is None else dmalen
        headers = {
            "meth": Meth(more.pop("rqmsn", 0), self.rng.getrandbits(16)),
            "reth": Reth(self.memory.address + offset, self.memory.key, dmalen),
            "payload": self.rng.randbytes(size),
        }
        return self.packet(opcode, n, **headers | more)

    def flag(self, n, rqmsn, value):
        fields = {"reth": Reth(self.flags.address, self.flags.key), "immdt": ImmDt(value)}
        return self.write(n, size=0, opcode=Opcode.WRITE_ONLY_IMM, rqmsn=rqmsn, ar=1, **fields)

    def ack(self, n, msn=0, syndrome=Syndrome.ACK):
        return self.packet(Opcode.ACK, n, aeth=Aeth(syndrome, msn))

    def sack(self, arrived, *, m=0, mpr=0, **cc_state):
        """For these writes, which are all that the QP has sent up to the last of them."""
        last = arrived[-1]
        seth = Seth(m, entropy=last.ev, cack_psn=last.bth.psn, mpr=mpr, sack_bitmap=1)
        state = CcState(last.timestamp, rcvd_bytes=-(-nominal(arrived) // 256), **cc_state)
        return self.packet(Opcode.SACK, last.bth.psn - FIRST_PSN, seth=seth, cc_state=state)

    def nack(self, write, reason):
        psn = write.bth.psn
        neth = Neth(reason, entropy=write.ev, nack_psn=psn, tx_timestamp=write.timestamp)
        packet = self.packet(Opcode.NACK, psn - FIRST_PSN, rtx=write.bth.rtx, neth=neth)
        return replace(packet, udp=Udp(PORT, length=write.udp.length if reason <= 2 else 0))

    def send(self, *packets, wait_us=ANSWER_US, bad=False):
        """Takes packets or frames. Returns the MRC packets that the NIC sends meanwhile."""
        before = len(self.tap.packets)
        for packet in packets:
            frame = packet if isinstance(packet, bytes) else encode(packet)
            self.cluster.fabric.inject(0, frame.ljust(MIN_FRAME, b"\0"), bad=bad)
        self.cluster.run_for(wait_us)
        return self.tap.packets[before:]

    def pull(self, packets, wait_us=ANSWER_US):
        """Has the GPU put so many full packets to the peer. Returns those that leave."""
        self.thread = self.post(token.put(0, 0, packets * self.qp.attributes.mtu))
        return self.send(wait_us=wait_us)

    def post(self, *tokens):
        return post(self.end, self.context.doorbell, tokens)
