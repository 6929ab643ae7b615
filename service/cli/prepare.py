"""letterpress prepare"""

import contextlib
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import create_model

from letterpress.model.errors import LetterpressError
from letterpress.service.cli.flags import with_flags
from letterpress.service.logs import configure_logs
from letterpress.service.settings import Settings

FLAGS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in Settings.model_fields.items()
    if name in ("model", "device", "backend", "precision", "cache_dir")
}


@with_flags(create_model("PrepareFlags", **FLAGS))
def prepare(
    every_cpu: Annotated[
        bool, typer.Option("--every-cpu", help="Compile for every CPU of this architecture, for a shared cache.")
    ] = False,
    **flags: Any,
) -> None:
    """Compile, download and check, so that later starts do none of that. Settings are read as for serve."""
    settings = Settings.read(**flags)
    _check_writable(settings.cache_dir)
    configure_logs(settings.log_level)
    from letterpress.model.backends.machine_code import compile_every_set
    from letterpress.service.registry.registry import Registry

    if every_cpu:
        for name in compile_every_set(settings.cache_dir):
            print(f"the code for {name} is compiled", flush=True)
    with contextlib.closing(Registry(settings.model, settings)) as registry:
        for name, model in registry.by_name.items():
            backend = model.backend
            print(f"{name} is ready ({backend.name} backend on {backend.device}, {backend.precision})")


def _check_writable(folder: Path) -> None:
    """A server does without its cache, but here the cache is all that is asked for."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise LetterpressError(f"cannot write to {folder}: {error.strerror}; choose another --cache-dir") from None
