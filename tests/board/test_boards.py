"""Each board's folder, as far as it can be checked without Vivado."""

import re
import shutil
from collections import Counter

import pytest

from openrdma.abi import card
from openrdma.abi.config import NicConfig
from openrdma_flow.boards import designs
from openrdma_flow.boards.catalog import boards
from openrdma_flow.boards.folder import BLACK_BOXES
from openrdma_flow.design import Design
from tests.common import slow
from tests.tools.test_generate import generate

from .tools import GOOD_RUN, core_box, names, vivado, yosys

# One port needs no core but the default one, which other tests have made.
PORTS = [1, *slow(2)]
CATTRIP = {"u250": None, "u280": "D32", "u55c": "BE45"}


class Folder:
    def __init__(self, path, board, ports, *options):
        self.path, self.config = path / "out", NicConfig(ports=ports)
        sets = ["--set", "nic.ports=1"] if ports == 1 else []
        result = generate("--board", board, "--out", self.path, *sets, *options)
        assert result.exit_code == 0, result.output
        self.boxes = [self.text(BLACK_BOXES), core_box(Design(self.config))]
        self.modules = self.hierarchy()
        self.names = names(self.modules, designs.TOP)

    def text(self, name):
        return (self.path / name).read_text()

    def hierarchy(self):
        """Yosys reads the shell once for all boards."""
        shell = designs.shell(self.config)
        assert self.text("openrdma_shell.v") == shell.verilog().read_text()
        check = "hierarchy -check -top {}; proc -noopt"
        inner, _ = yosys(check.format(shell.top), self.text("openrdma_shell.v"), self.boxes[1])
        texts = self.text("openrdma_top.v"), self.boxes[0], core_box(shell)
        return yosys(check.format(designs.TOP), *texts)[0] | inner

    def build(self, **results):
        return vivado(self.path / "build.tcl", self.names, GOOD_RUN | results)


def properties(calls):
    """What was set on each object."""
    found = {}
    for command, *words in calls:
        if command == "set_property":
            pairs = words[1].split() if words[0] == "-dict" else words[:2]
            own = found.setdefault(words[-1].strip("{}"), {})
            own.update(zip(pairs[::2], pairs[1::2], strict=True))
    return found


@pytest.mark.parametrize("ports", PORTS)
@pytest.mark.parametrize("board", ["u280", *slow(*sorted(boards().keys() - {"u280"}))])
def test_the_build_runs_and_its_constraints_fit_the_design(tmp_path, board, ports):
    folder = Folder(tmp_path, board, ports)
    calls, error = folder.build()
    assert error is None
    steps = [call[0] for call in calls]
    order = ["create_project", "create_ip", "launch_runs", "get_timing_paths", "write_bitstream"]
    assert sorted(order, key=steps.index) == order
    set_on, top = properties(calls), folder.modules[designs.TOP]

    made = {call[-1] for call in calls if call[0] == "create_ip"}
    used = {cell["type"] for cell in top["cells"].values() if cell["type"].startswith("openrdma")}
    assert made == used - {"openrdma_shell"} and len(made) == 1 + ports

    placed = {name: own["PACKAGE_PIN"] for name, own in set_on.items() if "PACKAGE_PIN" in own}
    assert placed.keys() == {p for p in folder.names["ports"] if not re.search(r"x_n\[", p)}
    assert len(set(placed.values())) == len(placed)
    plain = [name for name in placed if not re.search(r"x_p\[|refclk_[pn]$", name)]
    assert all("IOSTANDARD" in set_on[name] for name in plain)
    assert placed.get("hbm_cattrip") == CATTRIP.get(board, placed.get("hbm_cattrip"))
    if "hbm_cattrip" in placed:
        assert top["ports"]["hbm_cattrip"]["bits"] == ["0"]

    macs = " ".join(f"cmac{n}/gt_txusrclk2" for n in range(ports))
    limited = {
        (call[3], call[5]) for call in calls if call[:2] == ["set_max_delay", "-datapath_only"]
    }
    assert {("pcie/axi_aclk", macs), (macs, "pcie/axi_aclk")} <= limited
    on_dies = Counter(
        c for call in calls if call[0] == "add_cells_to_pblock" for c in call[2].split()
    )
    expected = {"pcie", "shell/core", f"cmac{ports - 1}", f"shell/ethernet/port{ports - 1}"}
    assert expected <= on_dies.keys() and set(on_dies.values()) == {1}

    bridge = {key.removeprefix("CONFIG."): value for key, value in set_on["openrdma_xdma"].items()}
    assert int(bridge["pf0_device_id"], 16) == card.PCI_DEVICE
    assert (bridge["pf0_bar2_size"], bridge["pf0_bar2_scale"]) == ("512", "Kilobytes")
    assert int(bridge["pciebar2axibar_2"], 16) == card.DOORBELL_BRIDGE_ADDRESS
    assert int(bridge["axibar_highaddr_0"], 16) == (1 << 64) - 1
    assert all(set_on[name]["CONFIG.INCLUDE_RS_FEC"] == "1" for name in made - {"openrdma_xdma"})
    assert not [f.name for f in folder.path.iterdir() if str(tmp_path) in f.read_text()]


@pytest.fixture(scope="module")
def u280(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("u280"), "u280", 1)


@pytest.mark.parametrize(
    ("result", "value", "says"),
    [
        ("SLACK:setup", -0.001, "setup slack is -0.001"),
        ("SLACK:hold", -0.2, "hold slack is -0.2"),
        ("SLACK:setup", "", "no path has a setup constraint"),
        ("STATS.TPWS:impl_1", -1, "too fast"),
        ("PROGRESS:synth_1", "0%", "synth_1 failed"),
    ],
)
def test_a_bad_run_fails_the_build_and_leaves_no_bitstream(u280, result, value, says):
    (u280.path / "openrdma.bit").write_text("from an earlier build")
    calls, error = u280.build(**{result: value})
    assert says in error
    assert "write_bitstream" not in [call[0] for call in calls]
    assert not (u280.path / "openrdma.bit").exists()


@pytest.mark.parametrize(("kind", "name"), [("ports", "hbm_cattrip"), ("cells", "shell/core")])
def test_the_stand_ins_notice_a_name_that_the_design_lacks(u280, kind, name):
    renamed = u280.names | {kind: [own for own in u280.names[kind] if own != name]}
    assert vivado(u280.path / "build.tcl", renamed)[1] == f"no {kind} match {name}"


def test_a_board_is_one_folder(tmp_path):
    own = shutil.copytree(boards()["u55c"], tmp_path / "mine")
    folder = Folder(tmp_path, own, 1)
    assert folder.build()[1] is None
    name = int.from_bytes(b"mine", "little")
    assert f"128'h{name:032x}" in folder.text("openrdma_top.v")

    spec = (own / "board.toml").read_text()
    for old, new, says in [
        ("refclk_mhz", "refclk_hz", 'did you mean "refclk_mhz"'),
        ("hbm_cattrip = 0", "pcie_tx_p = 0", "cannot be tied"),
        ("[[port]]", "[[port]]\ncmac='a'\ntransceivers='b'\nrefclk_mhz=1\n[[port]]", "qsfp2.xdc"),
    ]:
        (own / "board.toml").write_text(spec.replace(old, new))
        result = generate("--board", own, "--out", tmp_path / "bad")
        assert result.exit_code == 2 and says in result.output


def test_a_build_says_when_its_rams_outgrow_the_die(tmp_path):
    own = shutil.copytree(boards()["u280"], tmp_path / "mine")
    spec = (own / "board.toml").read_text()

    def output(old, new):
        (own / "board.toml").write_text(spec.replace(old, new))
        result = generate("--board", own, "--set", "nic.ports=1", "--out", tmp_path / "out")
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    fits, too_small = output("", ""), output("uram = 320", "uram = 8")
    assert "of a die's 672 BRAM36" in fits and "more than one die has" not in fits
    assert "of a die's 8 URAM" in too_small and "more than one die has" in too_small
    assert "die's" not in output(re.search(r"\[die\].*?\n\n", spec, re.S)[0], "")


@pytest.mark.parametrize("slack", [0.1, -0.1])
def test_the_bare_core_is_timed_at_its_clock(tmp_path, slack):
    assert generate("--set", "nic.clock_mhz=400", "--out", tmp_path / "out").exit_code == 0
    design = names(yosys("proc", core_box(Design()))[0], "openrdma_nic")
    script, results = tmp_path / "out" / "out_of_context.tcl", GOOD_RUN | {"SLACK:setup": slack}
    calls, error = vivado(script, design, results, ["xcvu9p"])
    assert (error is None) == (slack > 0)
    assert ["create_clock", "-name", "clk", "-period", "2.500", "clk"] in calls
    assert [
        "synth_design",
        "-mode",
        "out_of_context",
        "-top",
        "openrdma_nic",
        "-part",
        "xcvu9p",
    ] in calls


@pytest.mark.slow
@pytest.mark.parametrize("board", boards())
def test_the_verilog_lints_and_synthesizes(tmp_path, board):
    """Lint takes it whole. Synthesis takes each file with black boxes for the next."""
    folder = Folder(tmp_path, board, 2, "--lint")
    assert folder.text("openrdma_nic.v") == Design(folder.config).verilog().read_text()
    flow = "synth_xilinx -family xcup -top {} -flatten -noiopad -noclkbuf; check -assert"
    shell = designs.shell(folder.config)
    top, _ = yosys(
        flow.format(designs.TOP), folder.text("openrdma_top.v"), folder.boxes[0], core_box(shell)
    )
    kept = Counter(cell["type"] for cell in top[designs.TOP]["cells"].values())
    assert all(kept[f"openrdma_{name}"] == 1 for name in ("xdma", "cmac0", "cmac1", "shell"))

    inner, log = yosys(flow.format(shell.top), folder.text("openrdma_shell.v"), folder.boxes[1])
    cells = Counter(cell["type"] for cell in inner[shell.top]["cells"].values())
    print(f"the shell's cells: {dict(cells)}")
    assert not re.search(r"^Mapping memory \S+ in", log, re.M), "a RAM became registers"
    assert not [kind for kind in cells.keys() - {"$scopeinfo"} if kind.startswith(("LD", "$"))]
    assert cells["openrdma_nic"] == 1 and cells["RAMB36E2"] == 33
