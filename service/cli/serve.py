"""letterpress serve"""

import gc
from typing import Any

from letterpress.service.cli.flags import with_flags
from letterpress.service.settings import Settings


@with_flags(Settings, once=["cors_origins"])
def serve(**flags: Any) -> None:
    """Serve models over HTTP. Each option is also read from LETTERPRESS_<NAME> and from .env."""
    settings = Settings.read(**flags)
    from letterpress.service.server import serve

    gc.freeze()
    gc.enable()  # `main` turned it off for the imports
    serve(settings)
