"""`openrdma decode`."""

import json
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from openrdma_sim.model import codec
from openrdma_sim.model.headers import Opcode
from openrdma_sim.views.capture import reader

from .common import Capture, errors, usage_errors

_SHOWN = {
    "meth": ("msn",),
    "reth": ("va", "r_key", "dmalen"),
    "immdt": ("immediate",),
    "aeth": ("syndrome", "msn"),
    "seth": ("cack_psn", "ack_psn_offset", "sack_offset", "sack_bitmap", "m", "pr"),
    "neth": ("nack_reason", "nack_psn"),
    "peth": ("probe_id",),
    "erth": ("op", "port_status_mask"),
    "eeth": ("op",),
}
_HEX = ("va", "r_key", "immediate", "syndrome", "sack_bitmap", "nack_reason", "port_status_mask")


def decode(
    capture: Capture,
    as_json: Annotated[bool, typer.Option("--json", help="Print every field, as JSON.")] = False,
) -> None:
    """Print the MRC packets of a pcap or pcapng file."""
    with usage_errors():
        try:
            (_print_json if as_json else _print_lines)(_packets(reader.read(capture)))
            sys.stdout.flush()
        except BrokenPipeError:
            # A reader such as `head` has all that it wants.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


Decoded = tuple[reader.Captured, codec.Packet | str]
"""With the packet, or with why it cannot be read."""


def _packets(frames: Iterator[reader.Captured]) -> Iterator[Decoded]:
    others = 0
    for captured in frames:
        try:
            yield captured, codec.decode(captured.frame)
        except codec.NotMrc:
            others += 1
        except codec.Malformed as error:
            yield captured, "cut short by the snapshot length" if captured.cut else str(error)
    if others:
        errors.print(f"note: passed over {others} frames that are not MRC")


def _print_json(packets: Iterator[Decoded]) -> None:
    """The array is closed even if the file turns out to be damaged."""
    opened = False
    try:
        for captured, packet in packets:
            fields = {"error": packet} if isinstance(packet, str) else _describe(packet)
            entry = {"frame": captured.number, "time_ns": captured.time_ns}
            entry |= {"length": len(captured.frame), "bad_fcs": captured.bad_fcs}
            sys.stdout.write((",\n" if opened else "[\n") + json.dumps(entry | fields))
            opened = True
    finally:
        if opened:
            print("\n]")
    if not opened:
        print("[]")


def _describe(packet: codec.Packet) -> dict[str, Any]:
    """A trimmed packet has no iCRC to judge."""
    return codec.describe(packet) | {"icrc_ok": None if packet.trimmed else packet.icrc_ok}


def _print_lines(packets: Iterator[Decoded]) -> None:
    first = None
    for captured, packet in packets:
        first = captured.time_ns if first is None else first
        text = f"malformed: {packet}" if isinstance(packet, str) else _summary(packet)
        fcs = " BAD-FCS" * captured.bad_fcs
        print(f"{captured.number:6} {(captured.time_ns - first) / 1000:12.3f} us  {text}{fcs}")


def _summary(packet: codec.Packet) -> str:
    fields: dict[str, Any] = codec.describe(packet)
    ip, bth = fields.get("ipv4") or fields["ipv6"], packet.bth
    name = Opcode(bth.opcode).name if bth.opcode in tuple(Opcode) else f"opcode={bth.opcode:#x}"
    words = [f"{ip['src']} > {ip['dst']}", name, f"qp={bth.dqp:#x} psn={bth.psn} ev={packet.ev:#x}"]
    for header_name, keys in _SHOWN.items():
        if header := getattr(packet, header_name):
            words += [f"{key}={getattr(header, key):{'#x' * (key in _HEX) or 'd'}}" for key in keys]
    if packet.payload:
        words.append(f"payload={len(packet.payload)}")
    marks = {"ar": bth.ar, "rtx": bth.rtx, "CE": packet.ce, "SRv6": packet.outer}
    marks |= {"TRIMMED": packet.trimmed, "BAD-ICRC": not packet.trimmed and not packet.icrc_ok}
    return " ".join([*words, *(mark for mark, is_set in marks.items() if is_set)])
