"""The commands. Each imports what it needs when it runs, since torch takes a second to load."""

from typing import Annotated

import typer

from letterpress.model.version import VERSION
from letterpress.service.cli import generate, importing, prepare, score, serve, training

app = typer.Typer(
    help="Serve, train and import small GPTs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"letterpress {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Take the options that come before a command."""


app.command()(serve.serve)
app.command()(prepare.prepare)
app.command()(generate.generate)
app.command()(score.score)
app.command()(training.train)
app.command("import")(importing.import_checkpoint)
app.command("eval")(training.evaluate)
