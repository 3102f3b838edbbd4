"""A gated simulator skips logic, and changes nothing by it."""

import json
import subprocess
from functools import partial
from importlib.resources import files
from random import Random

import pytest

from openrdma.abi.config import NicConfig
from openrdma_flow import verilate
from openrdma_flow.design import Design
from openrdma_flow.gating.clusters import cluster
from openrdma_flow.gating.source import Statement
from openrdma_sim.backends import native
from openrdma_sim.signoff.regression.constraints import BUILDS, draw
from openrdma_sim.signoff.regression.trial import Trial, cluster_for
from tests.common import cli, signoff, slow


def why_not_gated(simulator):
    note = simulator.with_name(verilate.NOT_GATED)
    return note.read_text() if note.exists() else None


@pytest.mark.parametrize("config", [NicConfig(), *slow(*list(BUILDS)[1:])])
def test_the_nic_is_gated(config):
    assert why_not_gated(native.build(Design(config), waves=False)) is None


@pytest.mark.slow
def test_a_run_is_the_same_with_waves_which_are_not_gated(tmp_path):
    def run(out, *options):
        arguments = "--set", "fabric.nodes=3", "--set", "moe.tokens=2", "--set", "fabric.loss=0.03"
        cli("sim", "moe", "--backend", "native", "--out", out, *arguments, *options)
        results = json.loads((out / "results.json").read_text())
        captures = {path.name: path.read_bytes() for path in out.glob("*.pcap")}
        return results | {"wall_s": 0, "cycles_per_s": 0, "waves": 0}, captures

    assert run(tmp_path / "gated") == run(tmp_path / "waves", "--window", "0:1")


class Recorded(native.NativeBackend):
    def __init__(self, answers, *arguments):
        self.answers = answers
        super().__init__(*arguments)

    def _exchange(self, batch, cycles):
        self.answers.append(super()._exchange(batch, cycles))
        return self.answers[-1]


@pytest.mark.parametrize("config", signoff(*BUILDS))
def test_every_output_comes_in_the_same_cycle_as_without_gating(config, monkeypatch):
    def outputs(seed, gated):
        monkeypatch.setenv(native.GATING_VARIABLE, gated)
        plan, answers = draw(seed, 60, config), []
        with cluster_for(plan, partial(Recorded, answers)) as nodes:
            Trial(nodes, plan).run()
        return answers

    for seed in range(1, 7):
        assert outputs(seed, "1") == outputs(seed, "0"), seed


def test_clusters_keep_each_variables_reads_and_writes_in_order():
    rng = Random(1)
    names = [f"vlSelfRef.top__DOT__block{n % 5}__DOT__signal{n}" for n in range(150)]
    statements = [
        Statement(str(n), set(rng.sample(names, 2)), {rng.choice(names)}, rng.randint(1, 90))
        for n in range(600)
    ]

    def values(order):
        """Each result is named by all that went into it."""
        state = dict.fromkeys(names, 0)
        for it in order:
            inputs = [state[name] for name in sorted(it.touches)]
            state |= dict.fromkeys(it.writes, hash((it.text, *inputs)))
        return state

    order = [statement for own in cluster(statements) for statement in own]
    assert order != statements and len(order) == len(statements)
    assert values(order) == values(statements)


def mixed(gated, old=b"", new=b""):
    sources = {name: (files(__package__) / name).read_bytes() for name in ("mixed.v", "mixed.cpp")}
    sources["mixed.v"] = sources["mixed.v"].replace(old, new)
    sources["clock.h"] = (files(native.__package__) / "harness/clock.h").read_bytes()
    return verilate.build("Compiling", "mixed", sources, [], waves=False, gated=gated)


def test_a_design_with_every_kind_of_statement_is_the_same_in_every_cycle():
    assert why_not_gated(mixed(True)) is None
    found, expected = (subprocess.check_output([mixed(it)]).splitlines() for it in (True, False))
    assert found == expected and len(set(expected)) > 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"posedge clk", b"posedge clk or posedge rst", "more than the rising edge"),
        (b"posedge clk", b"negedge clk", "more than the rising edge"),
        (b"go & pulse", b"go & clk", "uses vlSelfRef.clk"),
        (b"read <= ram[at];", b'read <= ram[at]; if (pulse) $display("!");', "uses VL_"),
    ],
)
def test_a_design_that_cannot_be_gated_is_built_without_and_says_why(old, new, reason):
    simulator = mixed(True, old, new)
    assert reason in why_not_gated(simulator)
    assert len(set(subprocess.check_output([simulator]).splitlines())) > 1000
