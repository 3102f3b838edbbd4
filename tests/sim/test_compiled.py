"""The compiled modules give what their Python gives, and are used only when they are asked for."""

import ast
import json
import os
import pkgutil
import shutil
import struct
import subprocess
import sys
from collections import deque
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import openrdma_sim
from openrdma.abi.records import EVENT, PACKET, PROGRESS
from openrdma_sim import compiled
from openrdma_sim.agenda import Agenda
from openrdma_sim.compiled import twins
from openrdma_sim.compiled.prepare import prepare
from openrdma_sim.compiled.structs import encoder, unpacker
from openrdma_sim.scenario import built_ins
from tests.common import ROOT, slow

COMMAND = Path(sys.executable).with_name("openrdma")
IN_USE = "from openrdma_sim import compiled, model; print(compiled.in_use(), model.codec.__file__)"


@pytest.fixture
def binaries():
    if not compiled.binary(compiled.folder(), compiled.LIBRARY).exists():
        pytest.skip("no binaries match the sources: run `uv sync --reinstall-package openrdma`")


def output_of(command, value, **variables):
    environment = {name: it for name, it in os.environ.items() if name != compiled.VARIABLE}
    environment |= variables | ({compiled.VARIABLE: value} if value else {})
    run = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def files_of_a_run(out, value, *arguments):
    output_of([COMMAND, "sim", "--backend", "model", "--out", out, *arguments], value)
    found = {path.name: path.read_bytes() for path in out.iterdir() if path.suffix != ".html"}
    results = json.loads(found["results.json"]) | {"wall_s": 0, "cycles_per_s": 0}
    # As text, so that 100 and 100.0 differ.
    return found | {"results.json": json.dumps(results, indent=1)}


def assert_same_run(folder, *arguments):
    plain, quick = (files_of_a_run(folder / value, value, *arguments) for value in "01")
    assert plain["results.json"] == quick["results.json"]
    assert [name for name in plain if plain[name] != quick[name]] == []


@pytest.mark.usefixtures("binaries")
@pytest.mark.parametrize("name", ["demo", *slow(*sorted({*built_ins()} - {"demo", "incast-63"}))])
def test_a_built_in_scenario_leaves_the_same_files(name, tmp_path):
    assert_same_run(tmp_path, name)


@pytest.mark.slow
@pytest.mark.usefixtures("binaries")
def test_so_does_a_clos_with_a_fault_and_the_cost_of_pcie(tmp_path):
    sets = ["fabric.nodes=8", "fabric.leaves=2", "fabric.spines=2", "host.pcie=gen3x16"]
    sets += ["fault.switch=spine1", "fault.at_us=20", "fault.until_us=60", "qp.envelope=srv6"]
    scenario = ROOT / "examples/clusters/oversubscribed.toml"
    assert_same_run(tmp_path, scenario, *(word for it in sets for word in ("--set", it)))


@pytest.mark.usefixtures("binaries")
@pytest.mark.parametrize("seed", [1, *slow(*range(2, 13))])
def test_a_random_seed_ends_alike_in_lock_step_with_the_rtl(seed):
    plain, quick = (output_of([COMMAND, "verify", "seed", seed], value) for value in "01")
    assert "OK" in plain and plain.rpartition(",")[0] == quick.rpartition(",")[0]


@pytest.mark.usefixtures("binaries")
@pytest.mark.parametrize(("value", "used"), [("", False), ("0", False), ("1", True)])
def test_a_program_gets_them_only_if_it_asks(value, used):
    said, file = output_of([sys.executable, "-c", IN_USE], value).split(maxsplit=1)
    assert (said, file.strip().endswith(".py")) == (str(used), not used)


@pytest.mark.usefixtures("binaries")
def test_a_command_asks_for_them():
    program = "import sys, openrdma_cli\nsys.argv = ['openrdma', 'sim', '--list']\n"
    program += f"try: openrdma_cli.main()\nfinally: {IN_USE}"
    assert output_of([sys.executable, "-c", program], "").splitlines()[-1].startswith("True")


@pytest.mark.usefixtures("binaries")
def test_an_edit_to_the_model_takes_effect_at_once(tmp_path):
    copy = shutil.copytree(compiled.PACKAGE, tmp_path / compiled.PACKAGE.name)
    command = [sys.executable, "-c", IN_USE]
    assert output_of(command, "1", PYTHONPATH=str(tmp_path)).startswith(f"True {copy}")
    with (copy / "model/nscc.py").open("a") as file:
        file.write("\n")
    assert output_of(command, "1", PYTHONPATH=str(tmp_path)).startswith(f"False {copy}")


def test_no_plain_module_extends_a_compiled_class():
    """Compiled code would refuse its objects."""
    for module in pkgutil.walk_packages(openrdma_sim.__path__, "openrdma_sim."):
        if not module.name.endswith(("__main__", "compiled.build")):
            import_module(module.name)
    kinds = [
        kind
        for name in compiled.MODULES
        for kind in vars(import_module(name)).values()
        if isinstance(kind, type) and kind.__module__ == name
    ]
    children = {child for kind in kinds for child in type.__subclasses__(kind)}
    ours = {child for child in children if child.__module__.startswith("openrdma")}
    assert ours and {child for child in ours if child.__module__ not in compiled.MODULES} == set()


def test_each_function_keeps_its_line_for_tracebacks():
    def lines(text):
        nodes = ast.walk(ast.parse(text))
        functions = (it for it in nodes if isinstance(it, ast.FunctionDef))
        return {(it.name, it.lineno) for it in functions if not it.name.endswith("etattr__")}

    for source in compiled.SOURCES:
        if source.parent.name != compiled.HERE.name:
            text = (compiled.PACKAGE / source).read_text()
            assert lines(text) <= lines(prepare(text)), source


# Each event has a time, and the delays of those that it schedules in turn.
EVENTS = st.lists(st.tuples(st.integers(0, 20), st.lists(st.integers(-2, 5), max_size=3)))


@given(EVENTS, st.lists(st.integers(0, 30)), st.integers(0, 10))
def test_the_agendas_run_events_in_the_same_order(events, steps, failing):
    def history(agenda):
        ran = []

        def action(name, delays):
            ran.append((agenda.now, name))
            for n, delay in enumerate(delays):
                agenda.at(agenda.now + delay, action, (name, n), [])
            if name == failing:
                raise KeyError

        for name, (time, delays) in enumerate(events):
            agenda.at(time, action, name, delays)
        for until in *steps, 40, 40:
            try:
                agenda.run(until)
            except KeyError:
                ran.append("raised")
            ran.append(agenda.now)
        return ran

    assert history(twins.Agenda()) == history(Agenda())


@given(st.lists(st.one_of(st.none(), st.integers())))
def test_the_deques_hold_the_same(operations):
    twin, original = twins.Deque(), deque()
    for item in operations:
        if item is not None:
            twin.append(item)
            original.append(item)
        elif original:
            assert twin[0] == original[0] and twin.popleft() == original.popleft()
        else:
            with pytest.raises(IndexError):
                twin.popleft()
        assert (list(twin), len(twin), bool(twin)) == ([*original], len(original), bool(original))


@given(st.binary(max_size=10), st.sampled_from(["big", "little"]))
def test_bytes_give_the_same_integer(data, order):
    assert twins.from_bytes(data, order) == int.from_bytes(data, order)


@given(st.binary(max_size=40), st.integers(0, 9), st.sampled_from([">xBh2xIQ4s", "<BHIq?"]))
def test_a_written_out_struct_unpacks_the_same(data, at, layout):
    names = {"_struct": struct}
    exec(unpacker("unpack", layout), names)
    if at + struct.calcsize(layout) <= len(data):
        assert names["unpack"](data, at) == struct.unpack_from(layout, data, at)
    else:
        with pytest.raises(struct.error):
            names["unpack"](data, at)


@pytest.mark.parametrize("layout", [PACKET, PROGRESS, EVENT], ids=lambda it: it.name)
@given(st.binary(min_size=32, max_size=32), st.sampled_from([-1, 1 << 32]))
def test_a_written_out_layout_encodes_the_same_and_names_a_misfit(layout, record, misfit):
    names, values = {"LAYOUT": layout}, layout.decode(record)
    exec(encoder("encode", layout, "LAYOUT.encode"), names)
    assert names["encode"](**values) == layout.encode(**values)
    with pytest.raises(ValueError, match=f"time = {misfit} does not fit"):
        names["encode"](**values | {"time": misfit})


@pytest.mark.usefixtures("binaries")
def test_a_run_leaves_nothing_behind_though_its_events_are_hidden_from_the_collector():
    program = """if True:
        import gc
        from openrdma_sim.scenario import load, run
        from openrdma_sim.world.memory import Memory
        assert run(load("demo"))["ok"]
        gc.collect()
        print(sum(isinstance(it, Memory) for it in gc.get_objects()))"""
    assert output_of([sys.executable, "-c", program], "1").strip() == "0"
