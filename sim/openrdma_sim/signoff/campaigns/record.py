"""The last result of each part, in a file that is committed with the tree."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from openrdma_flow.inputs import InputError


class Entry(BaseModel):
    result: Literal["passed", "failed"]
    inputs: str
    """The digest of the part's commands, files and tools."""
    tools: dict[str, str]


_ENTRIES = TypeAdapter(dict[str, Entry])


def read(file: Path) -> dict[str, Entry]:
    if not file.exists():
        return {}
    try:
        return _ENTRIES.validate_json(file.read_text("utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        place = ": ".join([file.name, *map(str, first["loc"])])
        raise InputError(f"{place}: {first['msg']}. Restore the file, or delete it") from None


def write(file: Path, part: str, entry: Entry) -> None:
    """The other parts' entries stay, and a run that is killed leaves the old file whole."""
    entries = dict(sorted((read(file) | {part: entry}).items()))
    draft = file.with_suffix(".draft")
    draft.write_bytes(_ENTRIES.dump_json(entries, indent=2) + b"\n")
    draft.replace(file)
