"""The pure pieces, against values worked out from the protocol."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openrdma.abi import tables as t
from openrdma.abi import token
from openrdma.abi.causes import Cause
from openrdma.abi.config import NicConfig
from openrdma.abi.records import PacketKind
from openrdma_sim.model.context import messages, source_address, write_opcode, write_reth
from openrdma_sim.model.doorbell import Ring, check_token, decode_beat, decode_burst
from openrdma_sim.model.headers import Opcode
from openrdma_sim.model.responder import length_is_valid
from openrdma_sim.model.scoreboard import Mark, Scoreboard
from openrdma_sim.model.segmenter import Segmenter
from openrdma_sim.model.sprayer import Sprayer
from openrdma_sim.model.tables import Entry, Tables
from openrdma_sim.model.translation import bursts, locate, writable
from openrdma_sim.model.window import Arrival, ReorderWindow


def context(**changes):
    fields = {"src_base": 1000, "src_stride": 7408, "dst_base": 50, "dst_stride": 3, "unit": 4096}
    fields |= {"src_limit": 4, "dst_limit": 8, "flag_limit": 2, "flag_base": 400, "own_flag": 1}
    return Entry(t.CONTEXT, **fields | changes)


def test_doorbell_beats():
    assert decode_beat(0x308, 5, 0) is None
    assert decode_beat(0x308, 5, 0x0F) == Ring(3, 5, torn=True)
    rings = list(decode_burst(0xFC, bytes(range(1, 13))))
    assert rings == [Ring(0, 0x04030201 << 32, torn=True), Ring(1, 0x0C0B0A0908070605)]


@pytest.mark.parametrize(
    ("ring", "changes", "cause"),
    [
        (Ring(0, token.put(3, 7, 1 << 19)), {}, Cause.NONE),
        (Ring(0, 0, torn=True), {}, Cause.TORN_TOKEN),
        (Ring(0, token.put(9, 0, 0) | 1 << 20), {}, Cause.BAD_OP),
        (Ring(0, token.signal(0, 0) | 1 << 52), {}, Cause.BAD_OP),
        (Ring(0, token.put(4, 0, 0xFFFFF)), {}, Cause.BAD_INDEX),
        (Ring(0, token.put(0, 8, 0)), {}, Cause.BAD_INDEX),
        (Ring(0, token.put_signal(0, 2, 0)), {"flag_by_destination": 1}, Cause.BAD_INDEX),
        (Ring(0, token.put(0, 0, 0)), {"flag_limit": 0}, Cause.NONE),
        (Ring(0, token.put(0, 0, (1 << 19) + 1)), {}, Cause.BAD_LENGTH),
    ],
)
def test_token_checks_in_order(ring, changes, cause):
    assert check_token(ring, context(**changes)) == cause


def test_put_signal_becomes_numbered_packets_as_counters_wrap():
    entry = context(unit=100, count=0xFFFFFFFF)
    start = Entry(t.QP_START, sq_psn=0xFFFFFE, messages=0xFFFE, sq_rqmsn=9)
    segmenter = Segmenter(0, Entry(t.QP), start)
    segmenter.tokens.append(messages(Ring(0, token.put_signal(2, 5, 6)), entry))
    packets = [segmenter.take() for _ in range(4)]
    assert [
        (write_opcode(p, 256), p.psn, p.msn, p.rqmsn, write_reth(p, entry).va, p.payload_bytes(256))
        for p in packets
    ] == [
        (Opcode.WRITE_FIRST, 0xFFFFFE, 0xFFFF, 0, 65, 256),
        (Opcode.WRITE_MIDDLE, 0xFFFFFF, 0xFFFF, 0, 321, 256),
        (Opcode.WRITE_LAST, 0, 0xFFFF, 0, 577, 88),
        (Opcode.WRITE_ONLY_IMM, 1, 0, 9, 404, 0),
    ]
    assert source_address(packets[0], entry) == 1000 + 2 * 7408
    assert (packets[3].kind, packets[3].value, segmenter.head) == (PacketKind.SIGNAL, 0, None)


@settings(deadline=None)
@given(st.integers(0, 1 << 14), st.integers(0, 1 << 14))
def test_bursts_cover_an_access_in_one_piece_a_page(address, size):
    pieces = bursts(address, size)
    assert [at for start, n in pieces for at in range(start, start + n)] == [
        *range(address, address + size)
    ]
    assert all(start // 4096 == (start + n - 1) // 4096 for start, n in pieces)
    assert all(start % 4096 == 0 for start, _ in pieces[1:])


def test_regions_check_key_domain_and_bounds_then_translate():
    tables = Tables(NicConfig(pages=16, regions=4))
    bounds = {"first": 0x10010, "last": 0x2FFFF, "page_size": 4, "page_bias": 14}
    tables.regions.set(1, key=0x505, pd=2, remote_write=1, tag=7, **bounds)
    tables.pages.set(15, frame=0x900, tag=7)
    tables.pages.set(0, frame=0x100, tag=7)
    spans = writable(tables, 0x505, 2, 0x1FFFE, 6)
    assert [(locate(tables, s), s.size) for s in spans] == [(0x90FFFE, 2), (0x100000, 4)]
    for wrong in (0x105, 2, 0x20000), (0x505, 3, 0x20000), (0x505, 2, 0x1000F), (0x505, 2, 0x2FFFF):
        assert writable(tables, *wrong, 2) is None
    tables.pages.set(0, frame=0x100, tag=8)
    assert locate(tables, spans[1]) is None


def test_sprayer_walks_usable_evs_and_passes_over_a_skip_once():
    config = NicConfig(ports=2)
    tables, path = Tables(config), Entry(t.QP_PATH, profile=1, last_ev_word=1)
    sprayer = Sprayer(config, tables)
    assert sprayer.pick_ev(path, 1) == 128
    tables.health.set(16 + 8, usable=0b1010)
    tables.health.set(16 + 9, usable=1)
    tables.ev_index.set(t.fold(0x1234), index=131)
    sprayer.skip(path, 0x1234)
    assert [sprayer.pick_ev(path, 1) for _ in range(5)] == [129, 144, 129, 131, 144]


def test_port_that_was_away_does_not_take_everything():
    sprayer, picks = Sprayer(NicConfig(ports=2), None), []
    for candidates in [0b01] * 9 + [0b11] * 4:
        picks.append(sprayer.pick_port(candidates))
        sprayer.charge(picks[-1], 100)
    assert sorted(picks[-4:]) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("psn", "arrival"),
    [
        (0xFFFFF0, Arrival.NEW),
        (0xFFFFEF, Arrival.DUPLICATE),
        (0x6F, Arrival.NEW),
        (0x70, Arrival.OUT_OF_WINDOW),
        (0x7FFFF0, Arrival.OUT_OF_WINDOW),
        (0x7FFFF1, Arrival.DUPLICATE),
    ],
)
def test_window_edges(psn, arrival):
    assert ReorderWindow(0xFFFFF0).classify(psn, 128)[0] is arrival


def test_sack_base_follows_the_specifications_example():
    window = ReorderWindow(406)
    for psn in (673, 675, 800):
        window.record(psn, 257)
    window.lowest_unsacked = 673
    assert (window.sack(), window.ooo_count, window.rcvd_bytes) == ((268, 0b101), 3, 4)
    assert window.sack() == (800 - 64 - 405, 0)


def test_ack_request_beyond_a_hole_draws_a_second_sack():
    window, drawn = ReorderWindow(0), []
    for psn, ar in (2, True), (0, False), (1, False), (3, False):
        window.record(psn, 0)
        drawn.append(window.draws_sack(psn, 0, ar, False, 16384))
    assert (drawn, window.sack()) == ([True, False, True, False], (0, 1))


@pytest.mark.parametrize(
    ("opcode", "payload", "dmalen", "valid"),
    [
        (Opcode.WRITE_FIRST, 256, 257, True),
        (Opcode.WRITE_FIRST, 256, 256, False),
        (Opcode.WRITE_MIDDLE, 252, 999, False),
        (Opcode.WRITE_LAST, 0, 512, False),
        (Opcode.WRITE_LAST_IMM, 1, 257, True),
        (Opcode.WRITE_ONLY, 4, 5, False),
        (Opcode.WRITE_ONLY, 257, 257, False),
    ],
)
def test_payload_length_must_suit_its_opcode(opcode, payload, dmalen, valid):
    assert length_is_valid(opcode, payload, dmalen, 256) is valid


def test_holes_are_reported_by_aligned_word_once_they_are_old():
    board = Scoreboard(62)
    board.sent = 70
    board.set_arrived(60, ~0b100100 & (1 << 64) - 1)
    assert board.arrived == 0b111110110
    assert board.late_below(67, 0xFFF0, 24) == board.late_below(68, 7, 24) == board.cack
    assert board.holes(board.late_below(None, 8, 24)) == [(0, 1 << 62), (64, 1 << 1)]
    assert board.mark == Mark(67, 8)
