"""The `openrdma` command."""

import typer

from .bench import bench
from .card import card
from .decode import decode
from .dissector import dissector
from .follow import follow
from .generate import generate
from .replay import replay
from .route import route
from .sim import sim
from .synth import synth
from .verify import app as verify
from .waves import waves

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _openrdma() -> None:
    """Simulate and generate a GPU-native, multi-path RDMA NIC."""


app.command()(sim)
app.command()(waves)
app.command()(follow)
app.command()(generate)
app.command()(synth)
app.command()(route)
app.command()(bench)
app.command()(replay)
app.command()(decode)
app.command()(dissector)
app.add_typer(card, name="card")
app.add_typer(verify, name="verify")


def main() -> None:
    app(prog_name="openrdma")
