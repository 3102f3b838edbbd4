"""The responder's bitmaps: which PSNs above cack have arrived, and what they complete."""

from amaranth import Module, Mux, Signal

from openrdma.abi import tables
from openrdma.abi.config import NicConfig
from openrdma.abi.tables import WINDOW_WORD

from ...lib.bits import Expr, assign, count_ones, in_slice, log2, named, struct
from ...lib.ram import Ram
from ...lib.table import share_writes
from ...lib.table_bus import depth

BIT = log2(WINDOW_WORD)
_WORD = struct(last=WINDOW_WORD, other=WINDOW_WORD)
"""Two bits for each PSN: neither until it arrives, `last` if it ends a message, both if that has an
immediate, and `other` alone if it ends none."""
_COUNTED = ("arrived", "last", "immediate")
_PART = 16
_PARTS = range(WINDOW_WORD // _PART)


def arrived(word: Expr) -> Expr:
    return word.last | word.other


class Window:
    """A ring of bits for each QP, worked on a word at a time. Bits are cleared as cack passes them.

    Each method gives the statements of one cycle, for use inside the caller's state machine.
    """

    def __init__(self, m: Module, config: NicConfig, bus: Expr) -> None:
        self._m = m
        words = depth(config, tables.WINDOW)
        ram = Ram(m, "window", _WORD, words)
        self._address = Signal(range(words), name="word_address")
        self._held = Signal(range(words))
        self._reading, self._writing = Signal(name="word_read"), Signal(name="word_write")
        self._after = Signal(_WORD, name="word_after")
        self._run = Signal(WINDOW_WORD, name="run", reset_less=True)
        counts = {f"{name}{part}": range(_PART + 1) for name in _COUNTED for part in _PARTS}
        self._counts = Signal(struct(**counts), name="run_counts")
        self.fetched = ram.read(self._address, self._reading)
        self.word = Signal(_WORD, name="word", reset_less=True)
        self.runs_on = Signal(name="runs_on")
        """The last run reached the end of its word."""
        m.d.comb += self._after.eq(self.word)
        ram.write(*share_writes(m, bus, tables.WINDOW, 0, self._held, self._after, self._writing))

    def fetch(self, qp: Expr, psn: Expr) -> None:
        """`fetched` has the PSN's word from the next cycle."""
        self._fetch_word(qp, psn[BIT:])

    def fetch_next(self, qp: Expr) -> None:
        """The word after the one fetched last."""
        self._fetch_word(qp, self._held + 1)

    def _fetch_word(self, qp: Expr, number: Expr) -> None:
        address = in_slice(qp.window_base, qp.window_bits, number)
        self._m.d.comb += [self._address.eq(address), self._reading.eq(1)]
        self._m.d.sync += self._held.eq(address)

    def keep(self) -> None:
        self._m.d.sync += self.word.eq(self.fetched)

    def record(self, enable: Expr, bit: Expr, last: Expr, immediate: Expr) -> None:
        """Write the kept word back with the one-hot `bit` set."""
        word = self.word
        self._m.d.comb += self._writing.eq(enable)
        self._m.d.comb += assign(
            self._after,
            last=word.last | Mux(last, bit, 0),
            other=word.other | Mux(immediate | ~last, bit, 0),
        )

    def find_run(self, start: Expr) -> None:
        """The unbroken run of arrivals in the kept word from the one-hot `start`."""
        held = arrived(self.word)
        self._m.d.sync += self._run.eq(held & ~(held + start))

    def take_run(self) -> None:
        """Clear the run. From the next cycle, `count` has its sizes."""
        m, run = self._m, self._run
        word = self.word
        m.d.comb += [self._writing.eq(1), self._after.eq(word.as_value() & ~run.replicate(2))]
        m.d.sync += self.runs_on.eq(run[-1])
        masks = (run, run & word.last, run & word.last & word.other)
        for name, mask in zip(_COUNTED, masks, strict=True):
            bits = named(m, f"run_{name}", mask)
            for part in _PARTS:
                count = count_ones(bits.word_select(part, _PART))
                m.d.sync += self._counts[f"{name}{part}"].eq(count)

    def count(self, plane: str) -> Expr:
        return sum(self._counts[f"{plane}{part}"] for part in _PARTS)
