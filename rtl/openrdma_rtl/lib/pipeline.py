"""Feed-forward pipelines without the bookkeeping."""

from typing import Any

from amaranth import Module, Signal, Value

from .bits import Expr, choose, named
from .ram import Ram
from .stream import Stream, stallable
from .table import Table


class Pipeline:
    """Set `p.x` in one stage and read it in any later one; `step` puts registers between them.

    A stage moves when the next is empty, so a stall goes back one stage a cycle and no logic, at
    one item every 2 cycles. An `elastic` one also moves when the next does, at an item a cycle; so
    does one whose input cannot be stalled. If that is also `free_running`, its registers load in
    every cycle, which spares a late `valid` their enables.

    In waveforms, `x_2` is `x` in stage 2. Call `finish` last, outside any `m.If`.
    """

    def __init__(
        self,
        m: Module,
        i: Stream,
        name: str = "",
        *,
        elastic: bool = False,
        free_running: bool = False,
    ) -> None:
        if free_running and stallable(i):
            raise ValueError("a pipeline whose input can be stalled cannot be free-running")
        self._free_running = free_running
        self._elastic = elastic or not stallable(i)
        self._stalls = stallable(i)
        self._m = m
        self._prefix = f"{name}_" if name else ""
        self._valid = [i.valid]
        self._ready = [Signal(name=f"{self._prefix}ready_0")]
        self._moves: list[Signal] = []
        self._lookups_end = 0
        self._loads: list[list[Expr]] = [[]]
        self._wires: list[Expr] = [i.ready.eq(self._ready[0])] if stallable(i) else []
        self._values: dict[str, dict[int, Expr]] = {}

    @property
    def valid(self) -> Expr:
        return self._valid[-1]

    @property
    def ready(self) -> Expr:
        return self._ready[-1]

    @property
    def moves(self) -> Expr:
        """An item leaves the current stage."""
        return self._moves_from(self._stage)

    @property
    def latency(self) -> int:
        """Cycles from the input to the current stage, without stalls."""
        return self._stage

    @property
    def _stage(self) -> int:
        return len(self._valid) - 1

    def _moves_from(self, stage: int) -> Signal:
        """A lookup needs these of stages that are yet to be described."""
        for later in range(len(self._moves), stage + 1):
            self._moves.append(Signal(name=f"{self._prefix}moves_{later}"))
        return self._moves[stage]

    def _signal(self, name: str, stage: int, like: Expr) -> Expr:
        return Signal.like(like, name=f"{self._prefix}{name}_{stage}", reset_less=True)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
            return
        wire = self._signal(name, self._stage, value)
        self._wires.append(wire.eq(value))
        self._values[name] = {self._stage: wire}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        copies = self._values[name]
        if max(copies) > self._stage:
            raise ValueError(f"{name} comes in stage {max(copies)}, not {self._stage}")
        for stage in range(max(copies), self._stage):
            assert self._loads, f"{name} was first read after finish"
            copies[stage + 1] = self._signal(name, stage + 1, copies[stage])
            self._loads[stage].append(copies[stage + 1].eq(copies[stage]))
        return copies[self._stage]

    def step(self, keep: Expr = 1, *, hold: Value | None = None) -> None:
        """End a stage. An item for which `keep` is false goes no further.

        While `hold` is high, the item stays in this stage.
        """
        if hold is not None and not self._stalls:
            raise ValueError("an item cannot be held if the input cannot be stalled")
        stage = self._stage + 1
        if self._stalls and stage <= self._lookups_end and isinstance(keep, Value):
            raise ValueError("an item cannot be dropped while its lookup is under way")
        valid = Signal(name=f"{self._prefix}valid_{stage}")
        ready = Signal(name=f"{self._prefix}ready_{stage}")
        room = ready | ~valid if self._elastic else ~valid
        self._wires.append(self.ready.eq(room if hold is None else room & ~hold))
        leaves = self.valid if self._free_running else self.moves
        self._m.d.sync += valid.eq(leaves & keep | valid & ~ready)
        self._valid.append(valid)
        self._ready.append(ready)
        self._loads.append([])

    def read(
        self,
        name: str,
        ram: Table | Ram,
        index: Expr,
        *,
        transparent: bool = False,
        bypass: bool = False,
        wide: bool = False,
    ) -> None:
        """Start a lookup. The entry comes as `name`, as many stages on as the table's latency.

        With `bypass` it holds all writes of earlier cycles for as long as the item is in that
        stage. So the item may write it back from there, or at half rate from the next stage.
        A `wide` table spans so many block RAMs that no LUT may lie before their enable.
        `transparent` is the like for a bare `Ram`, and covers only a write in the read's cycle.
        """
        if isinstance(ram, Ram):
            arrives, entry = self._stage + 1, ram.read(index, self.moves, transparent=transparent)
        else:
            arrives = self._stage + ram.latency
            moves = [self._moves_from(stage) for stage in range(self._stage, arrives + 1)]
            if wide and not self._elastic:
                # Read whenever the next stage is empty. The last such read is the item's.
                vacant = Signal(init=1, name=f"{self._prefix}{name}_reading")
                self._m.d.sync += vacant.eq(~moves[0] & (vacant | moves[1]))
                # An UltraRAM must read once for each item. Its enable at least gets its own LUT.
                once = f"{self._prefix}{name}_reads"
                moves[0] = named(self._m, once, vacant & self.valid) if ram.ultra else vacant
            wire, bypass = f"{self._prefix}{name}_{arrives}", bypass or transparent
            entry = ram.lookup(wire, index, moves, stalls=self._stalls, bypass=bypass)
            self._lookups_end = max(self._lookups_end, arrives)
        self._values[name] = {arrives: entry}

    def wait_for(self, *names: str) -> None:
        """End stages until these entries have come."""
        while any(max(self._values[name]) > self._stage for name in names):
            self.step()

    def latch(self, name: str, value: Expr, when: Expr) -> None:
        """The next stage has, as `name`, the value of the latest item for which `when` held."""
        register = self._signal(name, self._stage + 1, value)
        with self._m.If(self.moves & when):
            self._m.d.sync += register.eq(value)
        self._values[name] = {self._stage + 1: register}

    def rotate(self, name: str, amount: str, unit: int) -> None:
        """Rotate `name` right by `amount` units, four ways in each stage: one LUT for each bit."""
        bits = len(getattr(self, amount))
        for low in reversed(range(0, bits, 2)):
            value, digit = Value.cast(getattr(self, name)), getattr(self, amount)[low : low + 2]
            options = [value.rotate_right(n * unit << low) for n in range(1 << len(digit))]
            setattr(self, name, choose(digit, options))
            self.step()

    def finish(self, o: Expr = None) -> None:
        """Give the last stage to `o`, whose payload the caller drives; without one, never stall."""
        m = self._m
        m.d.comb += self._wires
        m.d.comb += self.ready.eq(getattr(o, "ready", 1))
        if o is not None:
            m.d.comb += o.valid.eq(self.valid)
        for stage, loads in enumerate(self._loads):
            moves = self._valid[stage] & self._ready[stage]
            m.d.comb += self._moves_from(stage).eq(1 if self._free_running else moves)
            with m.If(self._moves[stage]):
                m.d.sync += loads
        self._loads = []
