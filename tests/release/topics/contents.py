"""Every value that the release read from its stored files. A later tree must read the same."""

import json
from dataclasses import asdict

from .. import stored
from ..record import Topic


def survey(release):
    from openrdma_sim.boards.catalog import load_card
    from openrdma_sim.replay import load_setup

    from openrdma.verbs import PeerInfo
    from openrdma_sim.scenario import load

    folder = release / "stored"
    peer = PeerInfo.from_dict(json.loads((folder / "peer.json").read_text()))
    files = {
        "scenario.toml": load(folder / "scenario.toml").document.model_dump(exclude_unset=True),
        "setup.toml": load_setup(folder / "setup.toml").model_dump(exclude_unset=True),
        "my_board": load_card(folder / "my_board").spec.model_dump(exclude_unset=True),
        "peer.json": asdict(peer),
        "run": _by_step(stored.followed(release)),
    }
    return {key: value for name, values in files.items() for key, value in _values(name, values)}


def _by_step(put):
    """Steps go by their kind and time, so that more may be told, and in other words."""
    steps = {
        f"{step['stage']} at {step['time_ps']} ps": [step[key] for key in ("cycle", "node", "psn")]
        for step in put["steps"]
    }
    return put | {"steps": steps}


def _values(path, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _values(f"{path}.{key}", inner)
    elif isinstance(value, list) and any(isinstance(inner, dict) for inner in value):
        for index, inner in enumerate(value):
            yield from _values(f"{path}[{index}]", inner)
    else:
        yield path, json.dumps(int(value) if isinstance(value, float) and value % 1 == 0 else value)


TOPIC = Topic("contents", survey)
