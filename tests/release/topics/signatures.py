"""A signature as text, and whether one takes every call that another took."""

import inspect
from inspect import Parameter


def describe(function, *, bound=False):
    """Like `(pd, size=..., *, key=...)`: the names, their order, and which are optional."""
    parameters = list(inspect.signature(function).parameters.values())[bound:]
    bare = [
        Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else ...)
        for p in parameters
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def takes_every_call(released, now):
    old, new = _parse(released), _parse(now)
    by_name = {p.name: p for p in new}
    by_place = [p for p in new if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    kept = []
    for place, was in enumerate(old):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            match = next((p for p in new if p.kind == was.kind), None)
            if was.kind == was.VAR_POSITIONAL and len(by_place) != place:
                return False
        elif was.kind == was.KEYWORD_ONLY:
            match = by_name.get(was.name)
        else:
            match = by_place[place] if place < len(by_place) else None
        if match is None or (_is_required(match) and not _is_required(was)):
            return False
        if _takes_keyword(was) and not (_takes_keyword(match) and match.name == was.name):
            return False
        kept.append(match)
    return not any(_is_required(p) and p not in kept for p in new)


def _parse(text):
    return list(inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters.values())


def _is_required(p):
    return p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)


def _takes_keyword(p):
    return p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
