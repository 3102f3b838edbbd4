"""Steps of NSCC that are exact, and that a comparison within a tolerance would let slip."""

import cocotb

from openrdma.abi import tables
from openrdma.abi.wire import NOMINAL_OVERHEAD
from openrdma_sim.testbench.bench import Bench

from .common import small

PACKET, TRIMMED = 4200, 1000
SIZES = (96, TRIMMED, PACKET)
TRIM = {"trimmed": 1, "udp_length": TRIMMED - NOMINAL_OVERHEAD}
RESEND = {"resent": 1}


def test_nscc_steps(run_bench):
    run_bench("nscc", small())


async def window_after(dut, cwnd, *samples, min_cwnd=PACKET):
    """Gives one QP these samples back to back, while time stands still.

    Returns its window, and how often the scheduler was told that it had opened.
    """
    bench = await Bench.start(dut)
    settings = {"base_rtt": 80, "target": 60, "min_cwnd": min_cwnd, "max_cwnd": 1 << 20}
    settings |= {"fi_scale": 64, "adjust_bytes": 1 << 19, "qa_threshold": 240}
    bench.set(**{f"settings_nscc_{name}": value for name, value in settings.items()})
    await bench.write_table(tables.QP, 0, nscc=1)
    await bench.write_table(tables.QP_START, 0, cwnd=cwnd)
    opened = bench.sink("opened")
    bench.source("i").send(*samples)
    windows = []
    for _ in range(64 * len(samples)):
        await bench.wait()
        if dut.cwnd_valid.value:
            windows.append(int(dut.cwnd_entry_cwnd.value))
    return windows[-1], len(opened.cycles)


@cocotb.test()
async def each_trim_takes_its_nominal_size(dut):
    trims = [{"trimmed": 1, "udp_length": size - NOMINAL_OVERHEAD} for size in SIZES]
    assert await window_after(dut, 50_000, *trims) == (50_000 - sum(SIZES), 0)


@cocotb.test()
async def each_loss_takes_a_full_packet_whatever_its_size(dut):
    """With an MTU of 1,024 bytes."""
    resends = [{"resent": 1, "udp_length": size - NOMINAL_OVERHEAD} for size in (96, TRIMMED)]
    assert await window_after(dut, 50_000, *resends, min_cwnd=1112) == (50_000 - 2 * 1112, 0)


@cocotb.test()
@cocotb.parametrize(unpaid=[0, 2])
async def each_trim_pays_for_one_resend(dut, unpaid):
    samples = [TRIM] * 2 + [RESEND] * (2 + unpaid)
    assert await window_after(dut, 50_000, *samples) == (50_000 - 2 * TRIMMED - unpaid * PACKET, 0)


@cocotb.test()
async def a_calm_window_grows_by_a_share_of_what_arrived(dut):
    assert await window_after(dut, 8192, {"rcvd_bytes": 40}) == (8192 + 40 * 256 // 4, 1)


@cocotb.test()
async def an_adjustment_with_nothing_to_add_leaves_the_window_as_it_is(dut):
    """A mark without a delay asks for neither an increase nor a cut."""
    assert await window_after(dut, 50_000, {"rcvd_bytes": 4096, "marked": 1}) == (50_000, 0)
