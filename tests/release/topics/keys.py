"""The keys of scenarios, replay setups and boards, and the names that commands take."""

import json
import math
import re

from ..record import Topic, allows_as_much, requires
from ..stored import openrdma


def survey(release):
    from openrdma_sim.boards.catalog import BoardSpec, boards
    from openrdma_sim.replay import Setup

    from openrdma_sim.scenario import built_ins, load

    files = {"scenario": type(load("lossless").document), "setup": Setup, "board": BoardSpec}
    facts = {}
    for name, model in files.items():
        schema = model.model_json_schema()
        facts |= _describe(name, schema, schema.get("$defs", {}))
    benches = re.findall(r"^\S+", openrdma("bench", "--list"), re.MULTILINE)
    for kind, names in {"scenario": built_ins(), "board": boards(), "bench": benches}.items():
        facts |= {f"the {kind} {name}": "built in" for name in names}
    return facts


def _describe(key, schema, definitions):
    """Yields the facts of one part of a JSON schema."""
    if isinstance(schema.get("default"), bool | int | float | str):
        default = schema["default"]
        yield (
            f"{key}, its default",
            f"{default:.15g}" if type(default) is float else json.dumps(default),
        )
    for option in schema.get("anyOf", [schema]):
        # A limit may stand beside the alternatives, or inside one.
        own = schema | definitions.get(option.get("$ref", "").rpartition("/")[2], option)
        if "properties" in own:
            yield key, requires(own.get("required"))
            for name, inner in own["properties"].items():
                yield from _describe(f"{key}.{name}", inner, definitions)
        elif "items" in own:
            yield from _describe(f"{key}[]", own["items"], definitions)
        elif own.get("type") in ("integer", "number"):
            yield key, own["type"]
            yield f"{key}, its range", f"from {_limit(own, -1)} to {_limit(own, 1)}"
        elif own.get("type") != "null":
            yield key, own.get("type", "any")
            yield from (
                (f"{key} = {json.dumps(choice)}", "choice") for choice in own.get("enum", ())
            )


def _limit(schema, side):
    """Pydantic spells a limit in its own way where a validator comes before it."""
    included, excluded = {
        -1: (("minimum", "ge"), ("exclusiveMinimum", "gt")),
        1: (("maximum", "le"), ("exclusiveMaximum", "lt")),
    }[side]
    step = side if schema["type"] == "integer" else 0
    limits = [schema[name] for name in included if name in schema]
    limits += [schema[name] - step for name in excluded if name in schema]
    return limits[0] if limits else side * math.inf


def keeps(released, now):
    return allows_as_much(released, now) or (released, now) == ("integer", "number")


TOPIC = Topic("keys", survey, keeps=keeps)
