"""The guard fails, and names the cause, when the product loses something or changes it."""

import copy
import dataclasses
import sys

import pytest
import typer
from amaranth.lib.wiring import In, Signature

from . import stored
from .record import RELEASES, allows_as_much
from .topics import abi, commands, headers, keys, modules, names, ports, results, signatures

V1 = RELEASES[0]


def test_a_module_path_that_is_removed(monkeypatch):
    monkeypatch.setitem(sys.modules, "openrdma_sim.tools.design", None)
    assert "openrdma_sim.tools.design is gone" in modules.TOPIC.breaks(V1)


def test_a_name_that_is_removed_and_arguments_that_change_places(monkeypatch):
    from openrdma.verbs import Driver

    monkeypatch.delattr("openrdma.verbs.usid_address")
    monkeypatch.setattr(Driver, "create_context", lambda self, binding, qp: None)
    assert names.TOPIC.breaks(V1) == [
        "openrdma.verbs.Driver.create_context was def (qp, binding), and is now def (binding, qp)",
        "openrdma.verbs.usid_address is gone",
    ]


def test_a_flag_that_is_removed_and_a_default_that_changes(monkeypatch):
    from openrdma_sim.cli import app

    group = type(typer.main.get_command(app))

    def get_command(self, context, name, original=group.get_command):
        command = copy.copy(original(self, context, name))
        if name == "sim":
            command.params = [copy.copy(p) for p in command.params if "--lockstep" not in p.opts]
            next(p for p in command.params if "--backend" in p.opts).default = "model"
        return command

    monkeypatch.setattr(group, "get_command", get_command)
    assert commands.TOPIC.breaks(V1) == [
        'openrdma sim --backend, its default was "cocotb", and is now "model"',
        "openrdma sim --lockstep is gone",
        "openrdma sim --lockstep, its default is gone",
    ]


def test_a_setup_key_that_is_removed_and_one_that_becomes_required(monkeypatch):
    from openrdma_sim.replay import Setup

    schema = Setup.model_json_schema()
    del schema["$defs"]["NodeSetup"]["properties"]["mac"]
    schema["required"].append("region")
    monkeypatch.setattr(Setup, "model_json_schema", lambda: schema)
    assert keys.TOPIC.breaks(V1) == [
        "setup was requires node, and is now requires node region",
        "setup.node.mac is gone",
    ]


def test_a_result_key_that_is_renamed(monkeypatch):
    files = dict(stored.simulated(V1))
    files["results.json"] = files["results.json"].replace(b'"resent"', b'"sent_again"')
    monkeypatch.setattr(stored, "simulated", lambda release: files)
    assert results.TOPIC.breaks(V1) == ["sim.flows[].resent is gone"]


def test_a_port_that_is_removed_and_one_that_widens(monkeypatch):
    from openrdma_rtl.blocks import BLOCKS

    def sprayer(config, original=BLOCKS["sprayer"]):
        block = original(config)
        block._MustUse__silence = True
        members = dict(block.signature.members) | {"port_up": In(8)}
        del members["port_full"]
        return Signature(members).create()

    monkeypatch.setitem(BLOCKS, "sprayer", sprayer)
    assert ports.TOPIC.breaks(V1) == [
        "openrdma_sprayer port_up was in 1 / in 3, and is now in 8",
        "openrdma_sprayer port_full is gone",
    ]


def test_a_register_that_moves_and_a_counter_that_is_removed(monkeypatch):
    from openrdma.abi import registers

    monkeypatch.setattr(registers, "ID", dataclasses.replace(registers.ID, offset=0xFFC))
    rest = {name: counter for name, counter in registers.COUNTERS.items() if name != "flags"}
    monkeypatch.setattr(registers, "COUNTERS", rest)
    moved, *removed = abi.TOPIC.breaks(V1)
    assert moved.startswith("registers.ID was ID at 0x000") and "is now ID at 0xffc" in moved
    assert removed == [f"registers.COUNTERS[flags]{fact} is gone" for fact in ("", ", its bits")]


@pytest.mark.parametrize(
    ("released", "edited", "message"),
    [
        ("#define OPENRDMA_TICK_NS 128u", "", "openrdma_abi.h OPENRDMA_TICK_NS is gone"),
        ("kTimeout = 256", "kTimeout = 300", "openrdma_gpu.h kTimeout was 256, and is now 300"),
        ("src_step, dst_step;", "dst_step, src_step;", "openrdma_gpu.h Context::src_step was"),
        ("Status quiet(", "Status drain(", "openrdma_gpu.h quiet is gone"),
        (
            "describe(Status status)",
            "describe(Status status, int n)",
            "openrdma_gpu.h describe was",
        ),
        ("describe(Status status)", "describe(Status status, int n = 0)", None),
        ("src_step, dst_step;", "src_step, dst_step, more;", None),
    ],
)
def test_an_edited_header(monkeypatch, released, edited, message):
    from openrdma import gpu

    def edited_headers(config, original=gpu.headers):
        files = original(config)
        assert released in "".join(files.values())
        return {name: text.replace(released, edited) for name, text in files.items()}

    monkeypatch.setattr(gpu, "headers", edited_headers)
    breaks = headers.TOPIC.breaks(V1)
    assert breaks[0].startswith(message) if message else not breaks


@pytest.mark.parametrize(
    ("released", "now", "is_kept"),
    [
        ("(a, b=...)", "(a=..., b=..., c=..., *, d=...)", True),
        ("(a, *, b)", "(a, b)", True),
        ("(a, /, **rest)", "(b, /, *, c=..., **others)", True),
        ("(a, b=...)", "(a, b)", False),
        ("(a, b=...)", "(a, c=..., b=...)", False),
        ("(a, b=...)", "(a, *, b=...)", False),
        ("(a, b=...)", "(a)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, *, b)", False),
        ("(*rest)", "(a=..., *rest)", False),
        ("(**rest)", "()", False),
    ],
)
def test_a_signature_is_kept_if_it_takes_every_released_call(released, now, is_kept):
    assert signatures.takes_every_call(released, now) == is_kept


def test_a_limit_may_loosen_and_may_not_tighten():
    assert allows_as_much("from 1 to 32", "from 0 to inf")
    assert not allows_as_much("from 1 to 32", "from 1 to 16")
    assert not allows_as_much("from 1 to 32", "from 2 to 32")
    assert allows_as_much("requires mac ip", "requires nothing")
    assert not allows_as_much("requires nothing", "requires mac")
