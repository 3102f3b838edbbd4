"""Fixed-point NSCC against the model's floating-point statement of the same formulas."""

from dataclasses import dataclass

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

    def __init__(self, bench, source, settings, qp):
        self.bench, self.source, self.settings, self.qp = bench, source, settings, qp
        self.model = Nscc(settings, settings.nscc_max_cwnd // 2)
        self.received = 0
        """In units of 256 bytes, as the peer reports them."""

    async def start(self, nscc=1):
        await self.bench.write_table(tables.QP, self.qp, nscc=nscc)
        await self.bench.write_table(tables.QP_START, self.qp, cwnd=self.model.cwnd)

    async def step(self, now, weather):
        """Gives both one sample, and returns the block's window."""
        rng, settings, model = self.bench.rng, self.settings, self.model
        # The block counts in units of 256 bytes. With sizes in between, its rounding would decide
        # which packet is the last to be ignored after a quick adapt. test_nscc_steps has those.
        size, inflight = rng.randrange(256, PACKET, 256), rng.randrange(0, 8 * PACKET, 256)
        udp_length, kind = size - NOMINAL_OVERHEAD, rng.random()
        if kind < weather.trims:
            model.nack(now, size, inflight)
            await self._give(now, inflight, trimmed=1, udp_length=udp_length)
        # After a trim this is the resend that its NACK asks for, which must cost nothing more.
        if kind < weather.trims + weather.losses:
            model.loss()
            return await self._give(now, inflight, resent=1, udp_length=udp_length)
        units = (rng.randrange(weather.packets) * PACKET + size) // 256
        rtt = settings.nscc_base_rtt + round(settings.nscc_target * rng.uniform(*weather.delay))
        marked = rng.random() < weather.marks
        self.received += units
        model.sack(now, 256 * units, rtt, marked, inflight, weather.penalty)
        sack = {"marked": marked, "timestamp": now - rtt & 0xFFFF, "rcvd_bytes": self.received}
        return await self._give(now, inflight, rcv_cwnd_pen=weather.penalty, **sack)

    async def _give(self, now, inflight, **sample):
        bench, dut = self.bench, self.bench.dut
        bench.set(time=now, tails_valid=1, tails_index=self.qp)
        bench.set(tails_entry_sent_words=(256 * self.received + inflight) // 4)
        await bench.wait()
        self.source.send({"qp": self.qp, **sample})
        await bench.until(lambda: dut.cwnd_valid.value, "the window")
        return int(dut.cwnd_entry_cwnd.value)


def tune(bench, link_gbps, base_rtt_ns, trimming):
    """Gives the block the parameters that the driver would, and returns them."""
    own = {"link_gbps": link_gbps, "base_rtt_ns": base_rtt_ns, "trimming": trimming}
    tuning = Tuning(bench.config, DriverSettings("02:00:00:00:00:01", "10.0.0.1", **own), 250)
    values = {r.name.lower(): v for r, v in tuning.registers().items() if "NSCC" in r.name}
    values["nscc_qa_bytes"] &= -256  # The block ignores the low bits, which would decide a tie.
    bench.set(**{f"settings_{name}": value for name, value in values.items()})
    return Settings(**values)


@cocotb.test()
@cocotb.parametrize(
    (
        ("link_gbps", "base_rtt_ns", "trimming"),
        [(100, 9500, False), (100, 9500, True), (400, 9500, False), (25, 30_000, True)],
    )
)
async def the_window_follows_the_model(dut, link_gbps, base_rtt_ns, trimming):
    bench = await Bench.start(dut)
    settings, source = tune(bench, link_gbps, base_rtt_ns, trimming), bench.source("i")
    bench.sink("opened")
    pairs = [Pair(bench, source, settings, qp) for qp in (0, bench.config.qps - 1)]
    for pair in pairs:
        await pair.start()
    now, windows, worst = 0xFFFF - 2000, [], 0
    for weather in SEASONS:
        for _ in range(weather.samples):
            now += bench.rng.randint(1, weather.gap * base_rtt_ns // (40 * TICK_NS))
            for pair in pairs:
                windows.append(await pair.step(now, weather))
                worst = max(worst, abs(windows[-1] / pair.model.cwnd - 1))
                if worst > TOLERANCE:
                    raise Mismatch(
                        f"cycle {bench.cycle}: cwnd of QP {pair.qp} is {windows[-1]} in the RTL "
                        f"and {pair.model.cwnd:.0f} in the model, in {weather}"
                    )
    dut._log.info(f"The windows differed by at most {worst:.2%}")
    assert min(windows) < 3 * PACKET and max(windows) == settings.nscc_max_cwnd
