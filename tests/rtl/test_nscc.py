"""Fixed-point NSCC against the model's floating-point statement of the same formulas."""

from dataclasses import dataclass, replace

import cocotb
import pytest

from openrdma.abi import tables
from openrdma.abi.records import TICK_NS
from openrdma.driver.tuning import Tuning, nominal_size
from openrdma.verbs import Settings as DriverSettings
from openrdma_sim.model.codec import NOMINAL_OVERHEAD
from openrdma_sim.model.nscc import Nscc
from openrdma_sim.model.registers import Settings
from openrdma_sim.testbench.bench import Bench
from openrdma_sim.testbench.streams import Mismatch

from .common import small

TOLERANCE = 0.03
"""Of the model's window, after every sample. Neither side is ever corrected by the other."""
PACKET = nominal_size(4096)


@pytest.mark.covers("congestion")
def test_nscc(run_bench):
    run_bench("nscc", small())


@dataclass(frozen=True)
class Weather:
    """Delays are multiples of the target, and the gap between samples is in ticks."""

    samples: int
    delay: tuple[float, float]
    marks: float = 0
    trims: float = 0
    losses: float = 0
    penalty: int = 0
    packets: int = 5
    gap: int = 14


SEASONS = [
    Weather(40, (0, 0.05), packets=16),
    Weather(6, (0.2, 0.9), penalty=100),
    Weather(30, (0.2, 0.9), marks=0.3, losses=0.1),
    Weather(110, (1.5, 3.5), marks=0.9),
    Weather(25, (1, 2)),
    Weather(25, (0.2, 1.2), marks=0.3, trims=0.3, packets=1, gap=60),
    Weather(25, (0, 0.05)),
    Weather(15, (4.5, 6), marks=0.7, packets=1, gap=60),
    Weather(40, (0.1, 0.9)),
]


class Pair:
    """One QP of the block, and its model."""

    def __init__(self, bench, settings, qp):
        self.bench, self.settings, self.qp = bench, settings, qp

    async def start(self, cwnd):
        self.model = Nscc(self.settings, cwnd)
        self.received = 0
        """In units of 256 bytes, as the peer reports them."""
        await self.bench.write_table(tables.QP, self.qp, nscc=1)
        await self.bench.write_table(tables.QP_START, self.qp, cwnd=cwnd)

    async def draw(self, now, weather, count=1):
        """Returns samples that may follow each other at once, each with the model's window."""
        rng, settings, model = self.bench.rng, self.settings, self.model
        # The block counts in units of 256 bytes. With sizes in between, its rounding would decide
        # which packet is the last to be ignored after a quick adapt. test_nscc_steps has those.
        sizes = [rng.randrange(256, PACKET, 256) for _ in range(count)]
        arrivals = [(rng.randrange(weather.packets) * PACKET + size) // 256 for size in sizes]
        sent = 256 * (self.received + sum(arrivals)) + rng.randrange(0, 8 * PACKET, 256)
        await self._set_sent(sent)
        samples = []

        def note(**sample):
            samples.append(({"qp": self.qp, **sample}, model.cwnd))

        for size, units in zip(sizes, arrivals, strict=True):
            udp_length, kind = size - NOMINAL_OVERHEAD, rng.random()
            if kind < weather.trims:
                model.nack(now, size, sent - 256 * self.received)
                note(trimmed=1, udp_length=udp_length)
            # After a trim this is the resend that its NACK asks for, which must cost nothing more.
            if kind < weather.trims + weather.losses:
                model.loss()
                note(resent=1, udp_length=udp_length)
                continue
            rtt = settings.nscc_base_rtt + round(settings.nscc_target * rng.uniform(*weather.delay))
            marked = rng.random() < weather.marks
            self.received += units
            model.sack(now, 256 * units, rtt, marked, sent - 256 * self.received, weather.penalty)
            sack = {"marked": marked, "timestamp": now - rtt & 0xFFFF, "rcvd_bytes": self.received}
            note(rcv_cwnd_pen=weather.penalty, **sack)
        return samples

    async def _set_sent(self, sent):
        self.bench.set(tails_valid=1, tails_index=self.qp, tails_entry_sent_words=sent // 4)
        await self.bench.wait()


async def compare(bench, source, now, samples, weather):
    """Gives the block samples back to back while time stands still, and returns its windows."""
    dut, windows = bench.dut, []
    bench.set(time=now)
    source.send(*(sample for sample, _ in samples))
    for sample, expected in samples:
        await bench.wait()
        await bench.until(lambda: dut.cwnd_valid.value, "the window")
        qp, window = int(dut.cwnd_index.value), int(dut.cwnd_entry_cwnd.value)
        if qp != sample["qp"] or abs(window / expected - 1) > TOLERANCE:
            raise Mismatch(
                f"cycle {bench.cycle}: cwnd of QP {qp} is {window} in the RTL, and that of QP "
                f"{sample['qp']} is {expected:.0f} in the model, in {weather}"
            )
        windows.append(window)
    return windows


def tune(bench, link_gbps, base_rtt_ns, trimming, mtu=4096):
    """Gives the block the parameters that the driver would, and returns them."""
    own = {"link_gbps": link_gbps, "base_rtt_ns": base_rtt_ns, "trimming": trimming}
    config = replace(bench.config, mtu=mtu)
    tuning = Tuning(config, DriverSettings("02:00:00:00:00:01", "10.0.0.1", **own), 250)
    values = {r.name.lower(): v for r, v in tuning.registers().items() if "NSCC" in r.name}
    values["nscc_qa_bytes"] &= -256  # The block ignores the low bits, which would decide a tie.
    bench.set(**{f"settings_{name}": value for name, value in values.items()})
    return Settings(**values)


@cocotb.test()
@cocotb.parametrize(
    (
        ("link_gbps", "base_rtt_ns", "trimming", "mtu"),
        [
            (100, 9500, False, 4096),
            (100, 9500, True, 4096),
            (400, 9500, False, 4096),
            (25, 30_000, True, 4096),
            (100, 9500, True, 1024),
        ],
    )
)
async def the_window_follows_the_model(dut, link_gbps, base_rtt_ns, trimming, mtu):
    bench = await Bench.start(dut)
    settings, source = tune(bench, link_gbps, base_rtt_ns, trimming, mtu), bench.source("i")
    bench.sink("opened")
    pairs = [Pair(bench, settings, qp) for qp in (0, bench.config.qps - 1)]
    for pair in pairs:
        await pair.start(settings.nscc_max_cwnd // 2)
    now, windows = 0xFFFF - 2000, []
    for weather in SEASONS:
        for _ in range(weather.samples):
            now += bench.rng.randint(1, weather.gap * base_rtt_ns // (40 * TICK_NS))
            samples = [sample for pair in pairs for sample in await pair.draw(now, weather)]
            windows += await compare(bench, source, now, samples, weather)
    assert min(windows) < 3 * PACKET and max(windows) == settings.nscc_max_cwnd


@cocotb.test()
@cocotb.parametrize((("idle", "stall"), [(0, 0), (0.3, 0.9)]))
async def interleaved_qps_keep_their_own_state(dut, idle, stall):
    """Each QP has its own weather. Its samples come in runs, or with those of others between."""
    bench = await Bench.start(dut, idle=idle, stall=stall)
    settings, source, rng = tune(bench, 100, 9500, True), bench.source("i"), bench.rng
    opened, grown = bench.sink("opened"), []
    pairs = [Pair(bench, settings, qp) for qp in range(bench.config.qps)]
    windows = [rng.randrange(8 * PACKET, settings.nscc_max_cwnd) for _ in pairs]
    for pair, window in zip(pairs, windows, strict=True):
        await pair.start(window)
    now = 0xFFFF - 300
    for burst in range(28):
        now += rng.randint(1, 40)
        runs = [
            await pair.draw(now, SEASONS[(pair.qp + burst // 14) % len(SEASONS)], rng.randint(1, 4))
            for pair in rng.sample(pairs, 6)
        ]
        samples = []
        while runs := [run for run in runs if run]:
            samples.append(rng.choice(runs[:3]).pop(0))
        after = await compare(bench, source, now, samples, f"burst {burst}")
        for (sample, _), window in zip(samples, after, strict=True):
            if window > windows[sample["qp"]]:
                grown.append({"payload": sample["qp"]})
            windows[sample["qp"]] = window
    await bench.expect(opened, grown)
    await bench.finish()
