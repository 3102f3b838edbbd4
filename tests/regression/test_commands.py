"""`openrdma verify`, and that the regression's own checks fire. These run on the model."""

import json
import shlex

import pytest
from typer.testing import CliRunner

from openrdma.abi.causes import Cause
from openrdma.abi.records import AxiId
from openrdma.errors import DriverTimeoutError
from openrdma_cli.verify import app
from openrdma_sim.checks.checkers import Checkers
from openrdma_sim.model.qp import Qp
from openrdma_sim.model.timed.dma import Dma
from openrdma_sim.signoff.regression import lines
from openrdma_sim.signoff.regression.constraints import draw
from openrdma_sim.signoff.regression.seeds import Job, run
from openrdma_sim.signoff.regression.trial import Trial

SMALL = next(
    seed
    for seed in range(1000)
    if len((plan := draw(seed, 5)).links) == 1
    and not plan.mishaps
    and all(own.flag_mode for own in plan.links[0].attributes)
)
ON_MODEL = ("--us", "5", "--backend", "model")


def verify(*args, status=0):
    result = CliRunner().invoke(app, [str(arg) for arg in args])
    assert result.exit_code == status, result.output
    return result.output


def test_a_seed_decides_the_whole_run():
    first, again = (run(Job(SMALL, 5, backend="model")).tally for _ in range(2))
    assert first == again and first.flags and draw(SMALL, 5) != draw(SMALL + 1, 5)


def test_a_seed_fits_its_traffic_to_a_small_build():
    sets = "qps=8 contexts=32 pages=64 tokens=64 window_packets=1024 flags=16 mtu=512 ports=3"
    sets += " ev_lists=2 reorder_pages=0 ipv6=false srv6=false"
    sets = tuple(f"nic.{setting}" for setting in sets.split())
    for seed in range(4):
        outcome = run(Job(seed, 5, backend="model", sets=sets))
        assert outcome.error is None and outcome.tally.flags


def spoil_writes(monkeypatch, wanted, change):
    """With the promise checkers blinded, so that the consumer alone must notice."""
    write = Dma.write

    def spoilt(dma, axi_id, address, data, *rest):
        write(dma, axi_id, address, change(data) if axi_id == wanted else data, *rest)

    monkeypatch.setattr(Dma, "write", spoilt)
    monkeypatch.setattr(Checkers, "_report", lambda *_: None)


@pytest.mark.covers("consumer")
@pytest.mark.parametrize(
    ("axi_id", "found"), [(AxiId.PAYLOAD, "the byte at"), (AxiId.FLAG, "the flags are")]
)
def test_the_consumer_finds_a_wrong_byte_or_flag(monkeypatch, axi_id, found):
    spoil_writes(monkeypatch, axi_id, lambda data: data[:-1] + bytes([data[-1] ^ 1]))
    assert found in run(Job(SMALL, 5, backend="model")).error


@pytest.mark.covers("consumer")
def test_a_failure_prints_a_command_that_repeats_it(monkeypatch):
    monkeypatch.setattr(Qp, "refuses", lambda *_: Cause.BAD_OP)
    failure, command = verify("seed", SMALL, *ON_MODEL, status=1).split("To see it again: ")
    assert "WrongStop" in failure and "BAD_OP" in failure
    assert verify(*shlex.split(command)[2:], status=1).startswith(failure)


def test_a_nic_that_keeps_the_driver_waiting_is_a_failure_and_not_bad_input(monkeypatch):
    def hang(trial):
        raise DriverTimeoutError("waited for the NIC")

    monkeypatch.setattr(Trial, "run", hang)
    assert "To see it again" in verify("seed", SMALL, *ON_MODEL, status=1)


def test_the_command_for_a_failure_on_the_rtl_writes_waves_from_just_before_it():
    command = Job(7, 1000, lockstep=False).command(failed_at=500_000_000)
    assert command == "openrdma verify seed 7 --us 1000 --no-lockstep --window 470:"
    assert Job(7, 40).command(failed_at=0) == "openrdma verify seed 7 --us 40 --waves"


@pytest.mark.slow
def test_a_seed_writes_waves(tmp_path):
    sets = "--set", "nic.ports=1"
    verify("seed", SMALL, "--us", 2, *sets, "--window", "1:", "--out", tmp_path)
    assert (tmp_path / "waves.fst").stat().st_size and (tmp_path / "waves.gtkw").exists()
    late = verify("seed", SMALL, "--us", 2, *sets, "--window", "9000:", "--out", tmp_path)
    assert "no waveform" in late


def test_a_soak_goes_on_where_it_stopped_and_counts_only_its_own_rtl(tmp_path):
    log = tmp_path / "soak.jsonl"
    soak = ("soak", "--log", log, "--packets", 1, "--jobs", 1, "--set", "nic.qps=4", *ON_MODEL)
    assert "Run it again" in verify(*soak, "--minutes", 0) and not log.exists()
    assert "The soak is complete" in verify(*soak, "--seeds", 2)
    first, second = map(json.loads, log.read_text().splitlines())
    failed = {"seed": 9, "ok": False, "failure": "", "us": 7}
    spoilt = [first | {"rtl": "older"}, second, second | failed]
    log.write_text("".join(json.dumps(line) + "\n" for line in spoilt))
    output = verify(*soak, "--seeds", 3)
    found = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["seed"], line["us"]) for line in found[3:]] == [(9, 7), (1, 5)]
    assert "1 lines of" in output
    assert f"3 seeds passed: {sum(line['packets'] for line in (second, *found[3:])):,}" in output


def test_a_soak_stops_at_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(Qp, "refuses", lambda *_: Cause.BAD_OP)
    log = tmp_path / "soak.jsonl"
    output = verify("soak", "--log", log, "--first", SMALL, "--jobs", 1, *ON_MODEL, status=1)
    assert f"openrdma verify seed {SMALL}" in output and not json.loads(log.read_text())["ok"]


def test_bad_input_exits_2(tmp_path):
    (tmp_path / "log").write_text("{}\n")
    assert "line 1 is not" in verify("soak", "--log", tmp_path / "log", *ON_MODEL, status=2)
    assert "nic.qps" in verify("seed", 1, "--set", "nic.qps=3", status=2)
    assert "nic.contexts" in verify("seed", 1, "--set", "nic.contexts=16", *ON_MODEL, status=2)
    assert "picks the clock" in verify("seed", 1, "--set", "nic.clock_mhz=400", status=2)
    assert "no counts" in verify("coverage", tmp_path, status=2)
    verify("seed", 1, "--waves", *ON_MODEL, status=2)


def test_a_line_is_covered_only_if_each_point_on_it_ran_in_some_run(tmp_path):
    def record(line, kind, count, span=None):
        span = f"\1S\2{span}" if span else ""
        return f"C '\1l\2{line}\1o\2{kind}{span}\1h\2node' {count}\n"

    runs = {
        "a": [record(5, "if", 3, "5-7"), record(5, "else", 0), record(9, "case", 0, "9,11")],
        "b": [record(5, "if", 0, "5-7"), record(5, "else", 0), record(9, "case", 10, "9,11")],
    }
    for name, records in runs.items():
        (tmp_path / name).write_text("".join(records))
    covered = lines.covered_lines([tmp_path / name for name in runs])
    assert covered == {5: False, 6: True, 7: True, 9: True, 11: True}
