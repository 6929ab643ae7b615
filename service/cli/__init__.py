"""The `letterpress` command. A command imports what it needs when it runs, since torch takes a second to load."""

import sys

import typer

from letterpress.model.errors import LetterpressError
from letterpress.service.cli import generate, importing, serve, training

app = typer.Typer(
    help="Serve, train and import small GPTs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(serve.serve)
app.command()(generate.generate)
app.command()(training.train)
app.command("import")(importing.import_checkpoint)
app.command("eval")(training.evaluate)


def main() -> None:
    try:
        app()
    except LetterpressError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; try a smaller model, --batch or --max-batch")
