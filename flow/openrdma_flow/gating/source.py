"""Reads the C++ that Verilator has written: its variables, and what each statement does to them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = "Vtop___024root"
MEMBER = "vlSelfRef."
_EDGE = f"{ROOT}___nba_sequent__TOP__0"
_BUS_WORDS = 4

_COMMENT = re.compile(r"/\*.*?\*/|//.*")
_DECLARATION = re.compile(r"^ +([CSIQ]Data|Vl(?:Wide|Unpacked)<.*>) (\w+);$", re.M)
_PORT = re.compile(r"VL_(IN|OUT)(\w*)\((\w+),.*?(\d+)\);")
_PORT_TYPES = {"8": "CData", "16": "SData", "": "IData", "64": "QData", "W": "VlWide<{}>"}
_NAME = re.compile(rf"\b(?:{re.escape(MEMBER)})?[A-Za-z_]\w*")
_WIDE_OPERATION = re.compile(
    r"VL_(ASSIGN|ZERO|CONST|SEL|CONCAT|AND|OR|XOR|NOT|ADD|SUB|NEGATE|MULS?|EXTENDS?|REPLICATE"
    r"|SHIFTL|SHIFTRS?|COND)_W\w*\(( ?\d+,)* ?"
)
"""The first variable that follows takes the result."""
_WITHOUT_EFFECT = re.compile(
    r"if|else|[CSIQ]Data|Vtop__ConstPool__\w+|VL_(RED(XOR|OR|AND)|N?EQ|[LG]TE?S?)_\w+"
    r"|VL_(SEL|BITSEL|SHIFTL|SHIFTRS?|EXTENDS|MULS|REPLICATE)_[IQ]\w*"
)
# The bodies of two functions, without white space: the only trigger, and all that it runs.
_ONE_CLOCK = {
    "eval_triggers_vec__act": "vlSelfRef.__VactTriggered[0U]=(QData)((IData)("
    "((IData)(vlSelfRef.clk)&(~(IData)(vlSelfRef.__Vtrigprevexpr___TOP__clk__1)))));"
    "vlSelfRef.__Vtrigprevexpr___TOP__clk__1=vlSelfRef.clk;",
    "eval_body__nba": f"if((1ULL&vlSelfRef.__VnbaTriggered[0U])){{{_EDGE}(vlSelf);}}",
}


class CannotGate(Exception):
    """The design, or this release of Verilator, has something whose effects are not known here."""


@dataclass(eq=False)
class Statement:
    text: str
    reads: set[str]
    writes: set[str]
    """It may write them, or a part of them."""
    size: int
    """Roughly its cost: the names in it."""
    is_datapath: bool = False
    """It touches a bus."""
    overwrites: str | None = None
    """The variable that it always writes whole, whatever that held before."""

    @property
    def touches(self) -> set[str]:
        return self.reads | self.writes


class Source:
    def __init__(self, folder: Path) -> None:
        self._file = folder / f"{ROOT}__0.cpp"
        self._text = self._file.read_text("utf-8") if self._file.exists() else ""
        for name, expected in _ONE_CLOCK.items():
            if "".join(self._function(f"{ROOT}___{name}")[1].split()) != expected:
                raise CannotGate("it runs on more than the rising edge of `clk`")
        header = _COMMENT.sub("", (folder / f"{ROOT}.h").read_text("utf-8"))
        self.types = {MEMBER + name: kind for kind, name in _DECLARATION.findall(header)}
        self.inputs: list[str] = []
        for direction, width, name, words in _PORT.findall(header):
            self.types[MEMBER + name] = _PORT_TYPES[width].format(words)
            self.inputs += [MEMBER + name] * (direction == "IN")
        self.constants: list[str] = re.findall(r"^extern const .*;$", self._text, re.M)
        self.settle: list[str] = []
        """The logic that follows the inputs, as blocks of code."""
        self.settled: set[str] = set()
        """What that logic writes."""
        for name in re.findall(r"(\w+)\(vlSelf\);", self._function(f"{ROOT}___eval_body__ico")[1]):
            declarations, body = self._function(name)
            temporaries = self._declare(declarations)
            head = "".join(f"{self.types[it]} {it}{{}}; " for it in temporaries)
            self.settle.append(head + body)
            self.settled |= self._parse(body).writes.difference(temporaries)
        declarations, edge = self._function(_EDGE)
        self.locals = set(self._declare(declarations))
        self.edge = [self._parse(it) for it in re.split(r"\n(?=    [^ }])", edge) if it.strip()]

    def is_memory(self, name: str) -> bool:
        return self.types[name].startswith("VlUnpacked")

    def is_wide(self, name: str) -> bool:
        """It has more than 64 bits."""
        return self.types[name].startswith("VlWide")

    def is_bus(self, name: str) -> bool:
        """It, or each entry of a memory, is so wide that it most likely holds payload."""
        match = re.search(r"VlWide<(\d+)>", self.types[name])
        return match is not None and int(match[1]) >= _BUS_WORDS

    def remove_edge(self) -> None:
        """It would take as long to compile again, and `clk` will never rise."""
        start, end = self._span(_EDGE)
        self._file.write_text(self._text[:start] + self._text[end:], "utf-8")

    def _span(self, function: str) -> tuple[int, int]:
        match = re.search(rf"^\w+ {function}\(.*\) {{$", self._text, re.M)
        if not match:
            raise CannotGate(f"it has no function {function}")
        return match.end(), self._text.index("\n}\n", match.end())

    def _function(self, name: str) -> tuple[str, str]:
        """Its declarations and its statements."""
        start, end = self._span(name)
        declarations, _, body = self._text[start:end].partition("    // Body\n")
        return _COMMENT.sub("", declarations), _COMMENT.sub("", body)

    def _declare(self, declarations: str) -> list[str]:
        types = {name: kind for kind, name in _DECLARATION.findall(declarations)}
        self.types |= types
        return list(types)

    def _parse(self, text: str) -> Statement:
        text = " ".join(text.split())
        statement = Statement(text, set(), set(), size=0)
        for part in filter(None, map(str.strip, re.split(r"[{};]", text))):
            operation = _WIDE_OPERATION.match(part)
            part = part[operation.end() :] if operation else part
            names = _NAME.findall(part)
            variables = [name for name in names if name in self.types]
            for name in names:
                is_known = name in self.types or _WITHOUT_EFFECT.fullmatch(name)
                if not is_known or name == f"{MEMBER}clk":
                    raise CannotGate(f"it uses {name}")
            statement.size += sum(not name.endswith("Data") for name in names)
            if names[0] not in ("if", "else"):
                if names[0] not in self.types:
                    raise CannotGate(f"a statement begins with {names[0]}")
                target = variables.pop(0)
                statement.writes.add(target)
                is_whole = not part.removeprefix(target).lstrip().startswith("[")
                if is_whole and target not in variables and "{" not in text:
                    statement.overwrites = target
            statement.reads.update(variables)
        statement.is_datapath = any(map(self.is_bus, statement.touches))
        return statement
