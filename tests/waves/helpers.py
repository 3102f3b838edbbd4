import json
import re
import subprocess

from tests import common


def cli(*args, status=0):
    return common.cli(*args, status=status).output


def follow(folder, *args):
    return json.loads(cli("follow", folder, "--json", *args))


def tshark(capture, *args):
    """With the dissector that lies beside the capture."""
    command = ["tshark", "-X", f"lua_script:{capture.with_name('mrc.lua')}", "-r", capture, *args]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Lua" not in done.stderr + done.stdout
    return done.stdout


def layout_signals(save_file):
    """The full name and the width of each trace."""
    traces = re.findall(r"^\+\{.*\} (\S+?)(?:\[(\d+):0\])?$", save_file.read_text(), re.M)
    return [(name, int(top or 0) + 1) for name, top in traces]


def markers(save_file):
    """By the first word of each name."""
    text = save_file.read_text()
    times = re.search(r"^\*\S+ \S+ (.*)$", text, re.M)[1].split()
    return dict(
        zip(re.findall(r"^\[markername\] .(\w+)", text, re.M), map(int, times), strict=False)
    )
