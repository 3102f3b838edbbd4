"""Both RTL back ends carry the same transactions and enforce the same rules."""

import random

import pytest
from pywellen import Waveform

from openrdma.abi.config import NicConfig
from openrdma_flow.toolchain import ToolError
from openrdma_sim.backends.batched import BusError
from openrdma_sim.backends.cocotb import CocotbBackend
from openrdma_sim.backends.native import NativeBackend
from openrdma_sim.ports import Board, Window
from tests.common import slow

from .puppet import ECHO, JAM, REFUSE, WRONG_ID
from .stage import CYCLE, Stage

KINDS = {
    "native": (NativeBackend, 512, False),
    "native-1024": (NativeBackend, 1024, False),
    "cocotb": (CocotbBackend, 512, True),
}
noise = random.Random(1).randbytes


@pytest.fixture(params=["native", *slow("native-1024", "cocotb")])
def start(request, tmp_path):
    backend_type, width, waves = KINDS[request.param]
    stages = []

    def start(**board):
        config, file = NicConfig(data_width=width, ports=3), tmp_path / "waves.fst"
        stages.append(Stage(backend_type, config, Board(**board), file if waves else None))
        return stages[-1]

    yield start
    for stage in stages:
        stage.backend.close()


@pytest.mark.parametrize("stall", [0, 0.6])
def test_outputs_arrive_whole(start, stall):
    s = start(stall=stall)
    writes = [(2, 0x1003, noise(300)), (1, (1 << 63) + 0xFFC, noise(4)), (0, 0x2000, noise(128))]
    frames = [(0, noise(60)), (2, noise(257)), (1, noise(256))]
    first, second, (address, *beats) = (s.write(*write) for write in writes)
    script = [s.burst("ar", 0x3005, 3), *first, *second, *beats, address]
    script += [s.burst("aw", 0x4004, 1), s.w(0, True), *s.frame(noise(9), user=1)]
    script += [step for port, frame in frames for step in s.frame(frame, dest=port)]
    s.play(script, 200)
    assert s.seen.reads == [(0x3005, 3 * s.width)]
    assert s.seen.writes == [*writes, (0, 0x4004, b"")]
    assert [frame[1:] for frame in s.seen.frames] == frames
    assert not any(vars(s.bystander).values())
    counts = s.backend.bus_cycles(1)
    assert counts["tx"].busy == sum("m_axis_tx_tvalid" in step for step in script)
    assert (counts["tx"].stalled > 0) == (counts["dma_w"].stalled > 0) == (stall > 0)


@pytest.mark.parametrize("stall", [0, 0.6])
def test_inputs_arrive_whole(start, stall):
    s = start(stall=stall)
    s.play([s.burst("ar", 0, 3), s.burst("ar", 0, 2), *s.write(1, 0, b"a"), *s.write(2, 0, b"b")])
    before = s.sums()
    data, frames = noise(3 * s.width), [noise(size) for size in (1, 60, 256, 257, 300)]
    s.nic.read_done(s.now, data, False)
    s.nic.read_done(s.now, b"", True)
    s.nic.write_done(s.now, 2, True)
    s.nic.write_done(s.now, 1, False)
    for frame in frames:
        s.nic.receive(s.now, 2, frame, len(frame) == 257)
    s.nic.doorbell(s.now, 0x706, bytes([1, 2, 3, 4]))
    s.nic.set_port_up(s.now, 0b101)
    s.run(200)
    added = {name: value - before[name] for name, value in s.sums().items()}
    assert added.pop("rx_junk") > 0
    assert added == {
        "tokens": 10,
        "strobes": 0xC0 + 0x03,
        "r": sum(data[:: s.width]) + sum(data[s.width - 1 :: s.width]),
        "r_lasts": 2,
        "r_errors": 2,
        "b": (2 | 2 << 2) + 1,
        "rx": sum(map(sum, frames)),
        "rx_bad": 1,
        "rx_ports": 2 * len(frames),
        "full": 0,
        "up": 0b101 - 0b111,
    }


def test_inputs_wait_for_their_time_and_then_move_a_beat_a_cycle(start):
    s = start()
    for _ in range(10):
        s.nic.receive(s.now + 20 * CYCLE, 0, noise(2 * s.width), False)
        s.nic.doorbell(s.now + 20 * CYCLE, 0, noise(16))
    for cycles, beats in (20, 0), (21, 20):
        s.run(cycles)
        counts = s.backend.bus_cycles(1)
        assert counts["rx"] == counts["doorbell_w"] == (beats, 0)


def test_register_accesses_keep_their_order(start):
    s = start()
    s.nic.write_register(0, 0x44, 0x44)
    s.nic.read_register(0, 0x2C)
    s.nic.read_register(0, 0xFFC)
    s.nic.write_register(0, 0x44, 0x45)
    s.run(20)
    assert s.seen.answers == [(0, False), (0b111, False), (0, True), (0, True)]


def test_the_mac_paces_frames_and_pushes_back(start):
    s = start(link_gbps=10, port_full_bytes=256, port_queue_bytes=512)
    s.play(s.frame(noise(256), dest=1) * 5, 400)
    starts = [time for time, _, _ in s.seen.frames]
    on_wire = (256 + 24) * 800
    assert starts == [starts[0] + n * on_wire for n in range(5)]
    # Some frame waits from the cycle after the second is queued until the last one starts.
    beats = 256 // s.width
    assert s.sums()["full"] == 4 * on_wire // CYCLE - beats - 1
    # The fifth may begin once the third has started, and nothing but the queue holds it up.
    assert s.backend.bus_cycles(1)["tx"].stalled == 2 * on_wire // CYCLE - 3 * beats - 1


def test_a_reset_drops_what_was_on_the_way(start):
    s = start()
    s.play([s.burst("ar", 0, 1), *s.write(1, 0, b"a"), s.burst("aw", 0, 2), s.w(1, False)])
    s.nic.receive(s.now, 0, noise(4000), False)
    s.nic.reset(s.now + 5 * CYCLE)
    s.run(20)
    s.nic.read_done(s.now, noise(s.width), False)
    s.nic.write_done(s.now, 1, False)
    s.run(20)
    assert {name for name, value in s.sums().items() if value} == {"up"}
    s.play(s.write(3, 0x80, b"new"))
    assert s.seen.writes == [(1, 0, b"a"), (3, 0x80, b"new")]


def hasty(*steps):
    return [{**step, "hasty": 1} for step in steps]


def whole(s):
    return (1 << s.width) - 1


BREACHES = {
    "dma_ar: valid fell": lambda s: hasty(s.burst("ar", 0, 1), {}) * 9,
    "dma_w: the payload changed": lambda s: hasty(*(s.w(1, False, n) for n in range(18))),
    "dma_ar: the burst at 0x40 is not full-width": lambda s: [s.burst("ar", 0x40, 1, size=2)],
    "dma_aw: the burst at 0x40 is not full-width": lambda s: [s.burst("aw", 0x40, 1, burst=0)],
    "burst of 2 beats at 0x1fff crosses 4 KiB": lambda s: [s.burst("ar", 0x1FFF, 2)],
    "wlast is 1 on beat 1 of 2": lambda s: [s.burst("aw", 0, 2), s.w(1, True)],
    "wlast is 0 on beat 1 of 1": lambda s: [s.burst("aw", 0, 1), s.w(1, False)],
    "at 0x100 are not contiguous": lambda s: [s.burst("aw", 256, 1), s.w(0b101, True)],
    "at 0x200 are not contiguous": lambda s: [s.burst("aw", 512, 2), s.w(1, 0), s.w(1, 1)],
    "a strobe below the address 0x2": lambda s: [s.burst("aw", 2, 1), s.w(0b110, True)],
    "a pause inside a frame": lambda s: [s.tx(whole(s), False), {}],
    "tkeep is not contiguous": lambda s: [s.tx(whole(s) - 2, True)],
    "first byte to its last beat": lambda s: [s.tx(whole(s) >> 1, False), s.tx(1, True)],
    "a frame of 59 bytes": lambda s: s.frame(bytes(59)),
    "tdest changed": lambda s: [s.tx(whole(s), False), s.tx(1, True, dest=1)],
    "there is no port 3": lambda s: s.frame(bytes(60), dest=3),
}


@pytest.mark.covers("bus-rules")
@pytest.mark.parametrize("rule", BREACHES)
def test_a_broken_rule_is_named(start, rule):
    s = start(stall=0.5)
    with pytest.raises(BusError, match=rf"node 1, cycle \d+: .*{rule}"):
        s.play(BREACHES[rule](s))
    with pytest.raises(BusError, match=rule):
        s.run(1)


@pytest.mark.covers("host-ports")
def test_a_doorbell_that_waits_is_a_fault(start):
    s = start()
    s.nic.doorbell(50 * CYCLE, JAM, bytes(16))
    with pytest.raises(BusError, match="made a write wait") as caught:
        s.run(100)
    assert caught.value.cycle == (52 if isinstance(s.backend, CocotbBackend) else 51)


@pytest.mark.covers("host-ports")
@pytest.mark.parametrize(
    ("offset", "rule"),
    [(WRONG_ID, "which is not due"), (REFUSE, "an error response"), (ECHO, "to no request")],
)
def test_a_wrong_response_on_a_host_port_is_named(start, offset, rule):
    s = start()
    s.nic.doorbell(s.now, offset, bytes(8))
    with pytest.raises(BusError, match=rule):
        s.run(10)


def test_stalls_reach_every_bus(start):
    s = start(stall=0.5)
    for _ in range(10):
        s.nic.receive(s.now, 0, noise(4 * s.width), False)
    s.run(41)
    assert 20 < s.backend.bus_cycles(1)["rx"].busy < 40
    for n in range(12):
        s.play([s.burst("ar", 0, 1), *s.write(1, 0, b"a"), *s.frame(noise(60))])
        s.nic.read_register(s.now, 4 * n)
    stalled = {name for name, cycles in s.backend.bus_cycles(1).items() if cycles.stalled}
    assert stalled >= {"doorbell_aw", "doorbell_w", "doorbell_b", "ctrl_b", "ctrl_r"}
    assert stalled >= {"dma_ar", "dma_aw", "dma_w", "tx"}


def test_inputs_that_no_bus_could_carry_are_refused(start):
    s = start()
    with pytest.raises(ValueError, match="doorbell offset"):
        s.nic.doorbell(0, 2048 * 256, bytes(8))
    with pytest.raises(ValueError, match="not one burst"):
        s.nic.doorbell(0, 0xFF8, bytes(16))
    with pytest.raises(ValueError, match="port must be"):
        s.nic.receive(0, 3, bytes(60), False)
    s.nic.read_done(0, bytes(s.width), False)
    with pytest.raises(BusError, match="read_done without a read"):
        s.run(1)
    s.backend.close()
    with pytest.raises(RuntimeError, match="closed"):
        s.run(1)


@pytest.mark.slow
@pytest.mark.parametrize("backend_type", [NativeBackend, CocotbBackend])
def test_waves_hold_their_window_and_a_frame_at_its_time(backend_type, tmp_path):
    window, file = Window(1 << 60, 1 << 60), tmp_path / "waves.fst"
    s = Stage(backend_type, NicConfig(ports=3), Board(), file, window)
    window.start, window.end = 12 * CYCLE, 70 * CYCLE
    s.play(s.frame(noise(60)))
    s.backend.close()
    signals = sorted(Waveform(str(file)).all_vars(), key=lambda signal: signal.full_name)
    clock = list(next(signal for signal in signals if signal.name == "clk").tv)
    assert (clock[0][0], clock[-1][0]) == (window.start, window.end)
    idle, *_, busy = (list(signal.tv) for signal in signals if signal.name == "m_axis_tx_tvalid")
    sent = s.seen.frames[0][0]
    assert idle[1:] == [] and busy[1:] == [(sent - CYCLE, 1), (sent, 0)]


@pytest.mark.parametrize("start", slow("cocotb"), indirect=True)
@pytest.mark.parametrize(
    ("end", "error", "says"),
    [("terminate", ToolError, "ended early"), ("kill", MemoryError, "was killed")],
)
def test_a_simulator_that_dies_is_reported(start, end, error, says):
    s = start()
    getattr(s.backend._child, end)()
    with pytest.raises(error, match=says):
        s.run(1)
