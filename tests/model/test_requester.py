import pytest
from pytest import approx

from openrdma.abi import tables as t
from openrdma.abi.causes import Cause
from openrdma.abi.records import EventKind, PacketKind
from openrdma_sim.model.codec import Packet
from openrdma_sim.model.context import Descriptor
from openrdma_sim.model.envelope import Udp
from openrdma_sim.model.headers import Aeth, Bth, CcState, NackReason, Neth, Seth
from openrdma_sim.model.nscc import Nscc
from openrdma_sim.model.registers import Settings
from openrdma_sim.model.requester import Requester
from openrdma_sim.model.tables import Entry

NSCC = {"base_rtt": 80, "target": 60, "min_cwnd": 4000, "max_cwnd": 200_000, "alpha": 32}
NSCC |= {"fi": 20_000, "eta": 600, "fi_scale": 64, "gamma": 192, "adjust_bytes": 8000}
NSCC |= {"qa_threshold": 240, "qa_bytes": 25_000}
SETTINGS = Settings(**{f"nscc_{name}": value for name, value in NSCC.items()})


def requester(sent=200, **attrs):
    start = Entry(t.QP_START, cwnd=100_000)
    result = Requester(Entry(t.QP, mpr=4, **attrs), start, SETTINGS)
    for psn in range(sent):
        packet = Descriptor(PacketKind.PUT, value=172, psn=psn)
        result.schedule(packet, queue_empty=False)
        result.logged(packet)
    return result


def feedback(psn=0, **headers):
    return Packet(None, None, Udp(length=960), Bth(0, psn=psn), **headers)


def sack(cack, rcvd=0, **seth):
    return feedback(seth=Seth(cack_psn=cack, **seth), cc_state=CcState(rcvd_bytes=rcvd))


@pytest.mark.parametrize(
    "packet",
    [
        feedback(9, aeth=Aeth()),
        feedback(200, aeth=Aeth()),
        sack(200),
        sack(199 - 8192 + (1 << 24)),
        feedback(neth=Neth(NackReason.TRIMMED, nack_psn=10)),
    ],
)
def test_stale_feedback_is_ignored(packet):
    sender = requester()
    sender.feedback(feedback(10, aeth=Aeth(msn=11)), 0)
    assert sender.feedback(packet, 0).counter == "rx_stale_feedback"
    assert (sender.scoreboard.cack, sender.completed) == (10, 11)


def test_inflight_follows_rcvd_bytes_forwards_only():
    sender = requester()
    for rcvd in 50, 20:
        sender.feedback(sack(5, rcvd), 0)
    assert sender.inflight == 200 * 260 - 50 * 256


def test_dynamic_mpr_comes_only_from_a_sack_that_advances():
    sender = requester(dynamic_mpr=1)
    sender.feedback(sack(5, mpr=1), 0)
    sender.feedback(sack(5, mpr=3), 0)
    assert (sender.mpr, sender.windows_open) == (1, False)
    sender.feedback(sack(6, mpr=9), 0)
    assert (sender.mpr, sender.windows_open) == (4, True)


def test_path_feedback_and_a_fatal_nack():
    sender = requester()
    assert sender.feedback(sack(1, m=1, entropy=7), 0).skip == 7
    assert [e.kind for e in sender.feedback(sack(1, m=2), 0).events] == [EventKind.BAD_PATH]
    fatal = feedback(neth=Neth(NackReason.UNEXP_EVENT, nack_psn=5))
    assert sender.feedback(fatal, 0).cause == Cause.REMOTE_OPERATION


def test_a_trimmed_packet_shrinks_the_window_once():
    sender = requester(nscc=1)
    sender.feedback(feedback(neth=Neth(NackReason.TRIMMED, nack_psn=5)), 0)
    sender.resend(Descriptor(PacketKind.PUT, value=172, psn=5))
    assert sender.cwnd == 99_000
    sender.resend(Descriptor(PacketKind.PUT, value=172, psn=6))
    assert sender.cwnd == 99_000 - SETTINGS.nscc_min_cwnd


@pytest.mark.parametrize(
    ("rtt", "marked", "penalty", "cwnd"),
    [
        (100, False, 0, 100_000 + 2 * 8000 * 40 / 100_000),
        (140, False, 0, 100_000 + 20_000 * 8000 / 100_000),
        (100, True, 0, 100_000),
        (100, True, 64, 96_000),
        (100, False, 64, 96_000),
        (140, False, 64, 96_000),
    ],
)
def test_nscc_cases(rtt, marked, penalty, cwnd):
    nscc = Nscc(SETTINGS, 100_000)
    nscc.sack(0, 8000, rtt, marked, 0, penalty)
    assert nscc.cwnd == approx(cwnd)


def test_nscc_decreases_once_in_a_base_rtt():
    nscc = Nscc(SETTINGS, 100_000)
    nscc.average_delay = 120
    for now in 0, 79:
        nscc.sack(now, 0, 200, True, 0)
    assert nscc.cwnd == approx(100_000 * (1 - 0.75 * 0.5))


def test_nscc_adds_an_adjustment_to_a_decrease_before_it_applies_the_floor():
    nscc = Nscc(SETTINGS, 6000)
    nscc.sack(0, 0, 100, True, 0)
    nscc.average_delay = 240
    nscc.sack(80, 0, 320, True, 0)
    assert nscc.cwnd == SETTINGS.nscc_min_cwnd > 6000 / 2 + SETTINGS.nscc_eta


def test_nscc_grows_fast_after_a_calm_window():
    nscc = Nscc(SETTINGS, 100_000)
    nscc.sack(0, 100_004, 70, False, 0)
    assert nscc.cwnd == approx(125_001)


def test_nscc_quick_adapt_falls_to_what_was_delivered_then_ignores_marks():
    nscc = Nscc(SETTINGS, 100_000)
    nscc.sack(0, 9000, 100, True, 0)
    nscc.nack(140, 4000, 50_000)
    nscc.average_delay = 500
    nscc.sack(150, 4000, 600, True, 0)
    assert nscc.cwnd == 9000
