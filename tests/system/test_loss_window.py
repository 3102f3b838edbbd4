"""What a loss costs the congestion window, to the byte, in the RTL and in the model alike.

Lock step holds a window under NSCC only between its bounds, so it would not see a difference.
"""

import pytest

from openrdma.abi import registers, token
from openrdma_sim.model.headers import NackReason

from .flows import pause_cpus
from .peer import Peer, nominal
from .test_hangs import command, log_records

PUT_SIZES = (8, 300, 1024, 4096)
FLAG = len(PUT_SIZES)
"""The place of the flag, which follows the puts."""


class Losses:
    """A QP that has sent a put of each size and a flag, none of them acknowledged."""

    def __init__(self, cluster):
        self.peer = peer = Peer(cluster)
        self.records = log_records(peer.node)
        self.full_packet = peer.node.device.read_register(registers.NSCC_MIN_CWND.offset)
        pause_cpus(cluster)
        peer.post(*(token.put(0, 0, size) for size in PUT_SIZES), token.signal(0, 1))
        self.sent = peer.send()
        self._cwnd = peer.qp.progress().cwnd

    def feedback(self, packet):
        """Returns the bytes by which the window shrank, as `resend` does."""
        self.peer.send(packet)
        before, self._cwnd = self._cwnd, self.peer.qp.progress().cwnd
        return before - self._cwnd

    def nack(self, n, reason):
        return self.feedback(self.peer.nack(self.sent[n], reason))

    def resend(self, n, **changes):
        command(self.peer.node, self.records[n], **changes)
        self.peer.send(wait_us=1)
        # A command that is cancelled publishes no progress. This ACK covers nothing, but does.
        return self.feedback(self.peer.ack(-1))


@pytest.fixture(params=["rtl", "model"])
def losses(request, network, backend):
    return Losses(network(backend if request.param == "rtl" else "model", nodes=1))


@pytest.mark.covers("congestion")
def test_a_lost_put_of_any_size_costs_a_full_packet_and_a_lost_flag_nothing(losses):
    assert [losses.resend(n) for n in range(FLAG + 1)] == [losses.full_packet] * FLAG + [0]
    assert losses.resend(0, force=1) == 0


def test_a_loss_counts_unless_cack_has_passed_it(losses):
    """Even if a SACK's bitmap then cancels the resend."""
    sack = losses.peer.sack(losses.sent[:1])
    sack.seth.sack_bitmap = 0b101
    losses.feedback(sack)
    assert (losses.resend(0), losses.resend(2)) == (0, losses.full_packet)
    assert not losses.peer.tap.resent


def test_a_trim_costs_its_own_size_and_pays_for_the_next_resend(losses):
    assert losses.nack(1, NackReason.TRIMMED) == nominal(losses.sent[1:2])
    assert (losses.resend(0), losses.resend(1)) == (0, losses.full_packet)


def test_another_nack_leaves_the_cost_to_its_resend(losses):
    assert (losses.nack(1, NackReason.NO_BITMAP), losses.resend(1)) == (0, losses.full_packet)
