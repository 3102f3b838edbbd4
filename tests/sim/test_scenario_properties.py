"""Properties of the scenario reader, and its limits."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openrdma_sim.scenario import InputError, built_ins, load, run
from openrdma_sim.scenario.schema import Document, Flow, Host, NicSettings
from openrdma_sim.world.settings import FabricSettings, Fault

from .properties import damaged, many, peak_bytes, saved


def spellings(size):
    units = {"": 1, "B": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "kB": 1000}
    exact = [(size // factor, unit) for unit, factor in units.items() if size % factor == 0]
    text = st.builds(
        lambda it, gap, case: f'"{it[0]}{gap}{case(it[1])}"',
        st.sampled_from(exact),
        st.sampled_from(["", " ", "  "]),
        st.sampled_from([str, str.lower, str.upper]),
    )
    return text | st.sampled_from([f"{size}", f"{size:_}", f"{size:#x}", f"{size}.0"])


sizes = st.builds(
    lambda count, unit: count * unit, st.integers(1, 64), st.sampled_from([1, 1 << 10])
)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
newlines = st.sampled_from(["\n", "\r\n", "\r"])


@pytest.mark.covers("any-editor")
@many
@given(st.lists(st.tuples(sizes, sizes), min_size=1, max_size=3), encodings, newlines, st.data())
def test_no_way_of_saving_or_spelling_changes_a_scenario(tmp_path, flows, encoding, newline, data):
    def text(spell):
        tables = (f"[[flow]]\nbytes = {spell(a)} # größe\nmessage = {spell(b)}" for a, b in flows)
        return 'description = """two\nlines"""\n' + "\n".join(tables)

    plain = load(saved(tmp_path, text(str).encode()))
    other = text(lambda size: data.draw(spellings(size))).replace("\n", newline).encode(encoding)
    assert load(saved(tmp_path, other)) == plain
    assert [(flow.size, flow.settings.message) for flow in plain.flows] == flows


@pytest.mark.covers("any-editor")
def test_a_file_from_another_editor_gives_the_same_captures(tmp_path):
    texts = {
        "plain": b"[fabric]\nloss = 0.1\n[[flow]]\nbytes = 65536\n",
        "other": b'\xef\xbb\xbf[fabric]\r\nloss = 0.1\r\n[[flow]]\r\nbytes = "64kib"\r\n',
    }
    for name, text in texts.items():
        assert run(load(saved(tmp_path, text)), "model", tmp_path / name)["ok"]
    for file in ("node0-tx.pcap", "node0-rx.pcap", "flow0.bin"):
        assert (tmp_path / "plain" / file).read_bytes() == (tmp_path / "other" / file).read_bytes()


def loads_or_is_refused(path, sets=()):
    try:
        assert load(path, sets).document
    except InputError as refusal:
        assert str(refusal).startswith((str(path), "--set"))


SECTIONS = {
    "nic": NicSettings,
    "host": Host,
    "fabric": FabricSettings,
    "flow": Flow,
    "fault": Fault,
}
KEYS = [f"{name}.{key}" for name, model in SECTIONS.items() for key in model.model_fields]
KEYS += Document.model_fields
scalars = st.one_of(
    st.integers(-2, 300).map(str),
    st.integers(0, 200).map(lambda bits: str(1 << bits)),
    st.floats().map(str),
    st.text(max_size=12).map(json.dumps),
    st.sampled_from(["true", '"1 GiB"', '"0.5 B"', "1979-05-27", "[]", "[1]", "{}", "{a = 1}"]),
    st.sampled_from([f'"{"9" * 5000}"', "9" * 5000, "1e400", '"\\u0000"', '"~nobody/x"', '""']),
)


@pytest.mark.covers("any-scenario")
@settings(many, max_examples=600)
@given(st.lists(st.tuples(st.sampled_from(KEYS), scalars), min_size=1, max_size=2), st.booleans())
def test_any_value_of_any_key_loads_or_is_refused_in_one_message(tmp_path, chosen, in_file):
    sets = [f"{key}={value}" for key, value in chosen]
    text = "\n".join(["flow.bytes = 1", *(sets if in_file else [])])
    loads_or_is_refused(saved(tmp_path, text.encode()), [] if in_file else sets)


@pytest.mark.covers("any-scenario")
@many
@given(damaged(st.sampled_from([path.read_bytes() for path in built_ins().values()])))
def test_a_damaged_scenario_loads_or_is_refused_in_one_message(tmp_path, data):
    loads_or_is_refused(saved(tmp_path, data))


@many
@given(st.text("flowfabric.[]=01²-\"'\n ", max_size=16))
def test_any_override_is_taken_or_refused_in_one_message(tmp_path, setting):
    loads_or_is_refused(saved(tmp_path, b"flow.bytes = 1"), [f"flow.{setting}"])


@pytest.mark.covers("limits")
@pytest.mark.parametrize(
    ("at_limit", "beyond", "message"),
    [
        ("fabric.nodes=256", "fabric.nodes=257", "fabric.nodes: .* 256"),
        ("fabric.paths=256", "fabric.paths=257", "fabric.paths: .* 256"),
        ("flow.bytes=1GiB", f"flow.bytes={(1 << 30) + 1}", "flow.0.bytes: .* 1073741824"),
        ("flow.bytes=1GiB flow.count=2", "flow.bytes=1GiB flow.count=3", "the limit is 2 GiB"),
        ("flow.message=1 flow.bytes=1MiB", "flow.message=1 flow.bytes=1048577", "at most 1048576"),
        ("flow.count=512", "flow.count=65536", "nic.qps: is 512, but .* need 65536"),
        ("flow.count=512", "flow.count=1000000000", "flow.0.count: .* 65536"),
    ],
)
def test_a_limit_is_exact_and_refused_before_anything_is_made(tmp_path, at_limit, beyond, message):
    path = saved(tmp_path, b"flow.bytes = 1")

    def refuse():
        with pytest.raises(InputError, match=message):
            load(path, beyond.split())

    assert load(path, at_limit.split()).flows
    assert peak_bytes(refuse) < 9 << 20


def test_a_scenario_without_an_end_is_refused():
    with pytest.raises(InputError, match="over 8 MiB"):
        load("/dev/zero")
