"""What a proof is written with: free inputs, properties, and a view into the block."""

from unittest.mock import patch

from amaranth import (
    C,
    Cat,
    Format,
    Instance,
    Module,
    Mux,
    ResetSignal,
    Shape,
    ShapeCastable,
    Signal,
    Value,
)
from amaranth.hdl import Fragment
from amaranth.hdl._ast import AnyConst, AnySeq, Initial
from amaranth.lib import wiring

from openrdma_rtl.lib.bits import delayed, fit, log2, named, struct
from openrdma_rtl.lib.ram import Ram
from openrdma_rtl.lib.stream import new_stream, stallable


def implies(condition, *consequences):
    holds = C(1)
    for consequence in consequences:
        holds &= Value.cast(consequence).bool()
    return ~Value.cast(condition).bool() | holds


def differ(a, b, *fields):
    """Whether any of these fields is not the same in both."""
    return ~implies(1, *(Value.cast(a[name]) == Value.cast(b[name]) for name in fields))


class Harness(wiring.Component):
    """Registers and RAMs power up with any value. Reset is high in the first cycle alone.

    With `step`, it is the step of a k-induction: there is no reset, and all that is to be proved is
    assumed for that many cycles and then checked.
    """

    def __init__(self, step=0):
        super().__init__({})
        self.m = Module()
        self.promises, self.covers = [], []
        self.ram_shapes = {}
        self._count = 0
        self._cell("assume", None, ResetSignal() == (0 if step else Initial()), C(1))
        self._hypothesis = None
        if step:
            later = Signal(step, name="cycles_before", reset_less=True)
            cycles = Mux(Initial(), 1, Cat(C(0, 1), later))
            self.m.d.sync += later.eq(cycles)
            self._hypothesis = self.named("hypothesis", cycles[:step].any())
        self.first = Signal(init=1, name="first_cycle")
        self.m.d.sync += self.first.eq(0)

    def elaborate(self, platform):
        return self.m

    def add(self, name, block):
        make = Ram.__init__

        def note_shape(ram, *arguments, **options):
            make(ram, *arguments, **options)
            self.ram_shapes[id(ram._memory.data)] = ram._shape

        with patch.object(Ram, "__init__", note_shape):
            fragment = self.m.submodules[name] = Fragment.get(block, None)
        return Inside(self, fragment)

    def free(self, name, shape=1):
        """Any value, anew in each cycle."""
        return self._wire(name, shape, AnySeq)

    def fixed(self, name, shape=1):
        """Any value, the same in all cycles. What holds for it holds for every one."""
        return self._wire(name, shape, AnyConst)

    def past(self, value):
        return delayed(self.m, self._name("past"), value)

    def named(self, name, value):
        return named(self.m, name, value)

    def assume(self, condition):
        self._cell("assume", None, condition)

    def given(self, condition):
        """Holds in the first cycle after reset: it is what the driver has set up."""
        self.assume(implies(self.first, condition))

    def promise(self, name, condition):
        self.promises.append(name)
        self._prove(name, condition)

    def lemma(self, name, condition):
        """Proved like a promise, and there only to close the induction."""
        self._prove(f"lemma_{name}", condition)

    def cover(self, name, condition):
        self.covers.append(f"cover_{name}")
        self._cell("assert", f"cover_{name}", ~condition)

    def source(self, name, port):
        """Offers anything at any time, and holds it until it is taken."""
        self.m.d.comb += [
            port.valid.eq(self.free(f"{name}_valid")),
            port.payload.eq(self.free(name, port.payload.shape())),
        ]
        if stallable(port):
            self.assume(self._holds(port))
        return port

    def new_source(self, name, shape):
        return self.source(name, new_stream(shape, f"{name}_in"))

    def sink(self, name, port):
        """Stalls at any time, for any length of time."""
        self.m.d.comb += port.ready.eq(self.free(f"{name}_ready"))

    def steady(self, name, port):
        self.promise(f"{name}_holds_until_taken", self._holds(port))

    def fresh(self, port):
        """Whether this is the first cycle of an offer."""
        return port.valid & ~self.past(port.valid & ~port.ready)

    def within(self, name, cycles, waiting):
        """Promises that `waiting` never lasts for more than so many cycles."""
        waited = Signal(range(cycles + 2), name=f"{name}_waited")
        self.m.d.sync += waited.eq((waited + 1) * waiting)
        self.promise(name, waited <= cycles)

    def _prove(self, name, condition):
        condition = self.named(f"{name}_holds", Value.cast(condition).bool())
        if self._hypothesis is None:
            self._cell("assert", name, condition)
        else:
            self._cell("assume", None, condition, self._hypothesis)
            self._cell("assert", name, condition, ~self._hypothesis)

    def _holds(self, port):
        payload = Value.cast(port.payload)
        stalled = self.past(port.valid & ~port.ready)
        return implies(stalled, port.valid, payload == self.past(payload))

    def _wire(self, name, shape, kind):
        signal = Signal(shape, name=name)
        self.m.d.comb += signal.eq(kind(Shape.cast(shape).width))
        return signal

    def _name(self, kind):
        self._count += 1
        return f"{kind}_{self._count}"

    def _cell(self, kind, name, condition, enable=None):
        enable = ~ResetSignal() if enable is None else enable
        cell = Instance(kind, i_A=Value.cast(condition).bool(), i_EN=enable)
        self.m.submodules[name or self._name(kind)] = cell


def _layout(printed):
    """A signal forgets its layout, but not how to print its fields."""
    if isinstance(printed, Format.Struct):
        return struct(**{name: _layout(field) for name, field in printed._fields.items()})
    return len(printed._value if isinstance(printed, Format.Enum) else printed._chunks[0][0])


class Inside:
    """Reads a block's signals, states and RAMs by the names that they have in waveforms."""

    def __init__(self, harness, fragment):
        self._harness, self._fragment = harness, fragment

    def __call__(self, name):
        driven = (s._lhs_signals() for s in self._fragment.statements.values())
        found = [signal for signals in driven for signal in signals if signal.name == name]
        if len(found) != 1:
            raise LookupError(f"the block has {len(found)} signals called {name}")
        layout = _layout(found[0]._format)
        return found[0] if isinstance(layout, int) else layout(found[0])

    def child(self, name):
        return Inside(self._harness, self._fragment.find_subfragment(name))

    @property
    def states(self):
        return self._fragment.find_generated("fsm").encoding

    def at(self, *states):
        """Whether the block's state machine is in one of these states."""
        return self("fsm_state").matches(*(self.states[state] for state in states))

    def read(self, name, port=0):
        """What the block last read from a RAM."""
        memory = self._fragment.find_subfragment(name)
        return self._shaped(memory, memory._read_ports[port]._data)

    def entry(self, name, index):
        """What a RAM holds now, through a read port that only the proof has."""
        memory = self._fragment.find_subfragment(name)
        data = Signal(memory._data.shape, name=f"{name}_entry")
        address = self._harness.named(f"{name}_index", fit(index, log2(memory._data.depth)))
        memory.read_port(domain="comb", addr=address, data=data, en=C(1), transparent_for=())
        return self._shaped(memory, data)

    def _shaped(self, memory, data):
        shape = self._harness.ram_shapes[id(memory._data)]
        return shape(data) if isinstance(shape, ShapeCastable) else data
