"""The `letterpress` command."""

import signal
import sys

from letterpress.model.errors import LetterpressError


def main() -> None:
    if sys.argv[1:2] == ["serve"]:  # a SIGHUP asks it to read the models, which it is about to do anyway
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from letterpress.service.cli.commands import app

    try:
        app()
    except LetterpressError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; try a smaller model, --batch or --max-batch")
