"""Runs scripts on two puppets and records what comes out of the second."""

from openrdma_flow.design import Design
from openrdma_sim.ports import Board

from .puppet import PUSH, SUMS, step_layout

PUPPET = Design(maker="tests.backends.puppet:Puppet")
CYCLE = Board().cycle_ps


class Recorder:
    def __init__(self):
        self.frames, self.reads, self.writes, self.answers = [], [], [], []

    def transmit(self, time, port, frame):
        self.frames.append((time, port, frame))

    def dma_read(self, time, address, size):
        self.reads.append((address, size))

    def dma_write(self, time, axi_id, address, data):
        self.writes.append((axi_id, address, data))

    def register_done(self, time, value, error):
        self.answers.append((value, error))


class Stage:
    def __init__(self, backend_type, config, board, waves, window=None):
        self.config, self.width = config, config.beat_bytes
        self.bystander, self.seen = Recorder(), Recorder()
        outputs = [self.bystander, self.seen]
        self.backend = backend_type(
            config, board, outputs, waves=waves, window=window, design=PUPPET
        )
        self.nic = self.backend.nics[1]
        self.now = 0
        self._slowness = 6 if board.stall else 1
        self.run(10)

    def run(self, cycles):
        self.now += cycles * CYCLE
        self.backend.advance(self.now)

    def play(self, steps, cycles=60):
        layout = step_layout(self.config)
        size = -(-layout.size // 64) * 8
        for step in steps:
            self.nic.doorbell(self.now, PUSH, layout.const(step).as_bits().to_bytes(size, "little"))
        self.run(self._slowness * (len(steps) * size // 8 + 5))
        self.nic.write_register(self.now, 0, 0)
        self.run(cycles)

    def sums(self):
        for n in range(len(SUMS)):
            self.nic.read_register(self.now, 4 * n)
        self.run(2 * self._slowness * len(SUMS))
        return {n: v for n, (v, _) in zip(SUMS, self.seen.answers[-len(SUMS) :], strict=True)}

    def burst(self, channel, address, beats, **changes):
        size = self.width.bit_length() - 1
        fields = {"addr": address, "len": beats - 1, "size": size, "burst": 1, **changes}
        return _step(f"m_axi_dma_{channel}", fields)

    def w(self, strobes, last, data=0):
        return _step("m_axi_dma_w", {"data": data, "strb": strobes, "last": last})

    def write(self, axi_id, address, payload):
        """The address, and then each beat."""
        beats = list(self._beats(payload, address % self.width))
        return [self.burst("aw", address, len(beats), id=axi_id)] + [self.w(*b) for b in beats]

    def tx(self, keep, last, data=0, **more):
        return _step("m_axis_tx_t", {"data": data, "keep": keep, "last": last, **more})

    def frame(self, payload, **more):
        return [self.tx(*beat, **more) for beat in self._beats(payload, 0)]

    def _beats(self, payload, skip):
        mask, end = (1 << len(payload)) - 1 << skip, skip + len(payload)
        padded = b"\xee" * skip + payload + b"\xee" * self.width
        for at in range(0, end, self.width):
            word = int.from_bytes(padded[at : at + self.width], "little")
            yield mask >> at & (1 << self.width) - 1, at + self.width >= end, word


def _step(channel, fields):
    return {channel + name: int(value) for name, value in {**fields, "valid": 1}.items()}
