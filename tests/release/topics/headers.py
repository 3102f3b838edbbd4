"""The constants, structs and functions of the C header and of the GPU header."""

import re
from collections import defaultdict

from ..record import Topic

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_INSIDE = re.compile(r"^namespace (detail|platform) \{.*?^\} *// namespace \1", re.M | re.S)
_FUNCTION = re.compile(r"^OPENRDMA_(?:INLINE|CALL) ([^(\n]*?)(\w+)\(([^)]*)\)", re.M)


def survey(release):
    from openrdma.abi.config import NicConfig
    from openrdma.gpu import headers

    return {
        f"{file} {name}": value
        for file, text in headers(NicConfig()).items()
        for part in (_constants, _structs, _functions)
        for name, value in part(_COMMENT.sub("", _INSIDE.sub("", text)))
    }


def _constants(text):
    for name, number in re.findall(r"^#define (\w+) +(\d\w*?)u?\s*$", text, re.M):
        yield name, str(int(number, 0))
    for name, arguments in re.findall(r"^#define (\w+)\(([^)]*)\)", text, re.M):
        yield name, f"macro of {len(arguments.split(','))} arguments"
    for kind, name, value in re.findall(r"^constexpr (\w+) (\w+) = ([^;]+);", text, re.M):
        yield name, f"{kind} {value}"
    for name, base, body in re.findall(r"^enum .*?(\w+)( : \w+)? \{([^}]*)", text, re.M):
        yield name, f"enum{base}"
        yield from re.findall(r"(\w+) = (\w+)", body)


def _structs(text):
    """Members may only be added at the end, so that none moves."""
    for struct, body in re.findall(r"^struct (\w+) \{(.*?)^\};", text, re.M | re.S):
        place = 0
        for kind, names in re.findall(r"\s*([^;]+?[ *])((?:\w+, *)*\w+);", body):
            for name in re.findall(r"\w+", names):
                yield f"{struct}::{name}", f"member {place}, {kind.strip()}"
                place += 1


def _functions(text):
    overloads = defaultdict(list)
    for result, name, parameters in _FUNCTION.findall(text):
        kinds = re.findall(r"\s*([^,=]+?) *\w+( = [^,]+)?(?:,|$)", parameters)
        listed = ", ".join(kind + default for kind, default in kinds)
        overloads[name].append(f"{result.strip()} ({listed})")
    yield from ((name, " or ".join(signatures)) for name, signatures in overloads.items())
    yield from ((name, "function") for name in re.findall(r"^using \w+::(\w+);", text, re.M))


def keeps(released, now):
    """A function may gain overloads, and parameters that have defaults."""
    if released == "function":
        return now == released or now.endswith(")")
    return all(
        any(
            re.fullmatch(re.escape(old[:-1]) + r"((, )?[^,]+ = [^,]+)*\)", new)
            if old.endswith(")")
            else old == new
            for new in now.split(" or ")
        )
        for old in released.split(" or ")
    )


TOPIC = Topic("headers", survey, keeps=keeps)
