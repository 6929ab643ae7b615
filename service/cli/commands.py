"""The commands. Each imports what it needs when it runs, since torch takes a second to load."""

import typer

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
