"""The `letterpress` command."""

import gc
import signal
import sys

from letterpress.model.errors import LetterpressError


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it asks for the models to be read, which is about to happen
        gc.disable()  # until the imports are done: they leave little garbage, and the search for it is slow
    from letterpress.service.cli.commands import app

    try:
        app()
    except LetterpressError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; try a smaller model, --batch or --max-batch")
