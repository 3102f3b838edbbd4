"""Which samples are dropped when NSCC falls behind."""

import pytest
from amaranth import Module
from amaranth.sim import Simulator

from openrdma_rtl.feedback.nscc.backlog import sample_queue
from openrdma_rtl.layouts import Sample
from openrdma_rtl.lib.stream import new_pulses


@pytest.mark.covers("congestion")
def test_a_flood_of_sacks_leaves_room_for_trims_and_resends():
    m, samples = Module(), new_pulses(Sample, "samples")
    queued = sample_queue(m, "queued", samples)
    flood = [{}] * 40 + [{"trimmed": 1}, {}, {"resent": 1}] * 8
    kept = [*range(16), *(n for n, sample in enumerate(flood) if sample)]

    async def flood_twice(sim):
        for _ in range(2):
            sim.set(queued.ready, 0)
            for n, sample in enumerate(flood):
                sim.set(samples.p, {"timestamp": n} | sample)
                sim.set(samples.valid, 1)
                await sim.tick()
            sim.set(samples.valid, 0)
            sim.set(queued.ready, 1)
            taken = []
            while sim.get(queued.valid):
                taken.append(sim.get(queued.p.timestamp))
                await sim.tick()
            assert taken == kept
            await sim.tick()

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(flood_twice)
    simulator.run()
