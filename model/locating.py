"""From what a user names to a model: a folder, a shipped model, or one on the Hugging Face hub."""

import os
import re
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.files import exists
from letterpress.model.storage.folder import CONFIG, SHIPPED, cause_of, is_hugging_faces, read_model, shipped_names
from letterpress.model.storage.model import Model

DEFAULT = "shakespeare"
HUB_PREFIX = "hf:"  # says that a name is the hub's, whatever folders there are
HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*|[\w-]*gpt2[\w-]*)(@[\w./-]+)?")


def open_model(name: str | None) -> Model:
    if name is None:
        return read_model(SHIPPED / DEFAULT)
    folder = folder_named(name)
    try:
        if name in shipped_names() and not exists(folder / CONFIG):
            return read_model(SHIPPED / name)
        if folder.is_dir():
            return _read_folder(folder)
        if exists(folder):
            raise LetterpressError(f"{name} is a file, not a model folder; `letterpress import` converts a checkpoint")
    except OSError as error:
        raise LetterpressError(f"cannot read the model in {name}: {cause_of(error)}") from error
    return _read_from_hub(_hub_reference(name))


def folder_named(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)


def _read_folder(folder: Path, name: str | None = None) -> Model:
    """The folder may be in Hugging Face's format or in ours. `name` is the model's, if it is not the folder's."""
    if is_hugging_faces(folder):
        from letterpress.model.importing.hugging_face.convert import read_hugging_face  # other starts do without
        from letterpress.model.importing.hugging_face.files import FolderFiles

        return read_hugging_face(FolderFiles(folder, name))
    model = read_model(folder)
    model.name = name or model.name
    return model


def _read_from_hub(reference: str) -> Model:
    from letterpress.model.importing.hugging_face.hub import HubModel  # a folder needs no HTTP client

    source = HubModel(reference)
    folder = source.folder()
    try:
        return _read_folder(folder, source.name)
    except LetterpressError as error:
        raise LetterpressError(f"{error}. This is the copy in the hub's cache; {source.how_to_update}") from error


def _hub_reference(name: str) -> str:
    """A typo under one of the user's own folders must not fetch a stranger's model, so such a name is refused."""
    if not HUB_NAME.fullmatch(name.removeprefix(HUB_PREFIX)):
        raise LetterpressError(
            f"there is no model folder at {name}; the shipped models are {', '.join(shipped_names())}"
        )
    owner = Path(name).parts[0]
    if Path(owner).exists():
        raise LetterpressError(
            f"there is no model folder at {name}; since {owner} exists here, the name was not looked up on the "
            f"Hugging Face hub. For the hub's model, write {HUB_PREFIX}{name}"
        )
    return name.removeprefix(HUB_PREFIX)
