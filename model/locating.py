"""From what a user names to a model: a folder, a shipped model, or one on the Hugging Face hub."""

import os
import re
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.hugging_face.convert import read_hugging_face
from letterpress.model.importing.hugging_face.files import FolderFiles, HubFiles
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
        if name in shipped_names() and not (folder / CONFIG).exists():
            return read_model(SHIPPED / name)
        if folder.is_dir():
            return read_hugging_face(FolderFiles(folder)) if is_hugging_faces(folder) else read_model(folder)
        if folder.is_file():
            raise LetterpressError(f"{name} is a file, not a model folder; `letterpress import` converts a checkpoint")
    except OSError as error:
        raise LetterpressError(f"cannot read the model in {name}: {cause_of(error)}") from error
    return read_hugging_face(hub_files(name))


def folder_named(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)


def hub_files(name: str) -> HubFiles:
    """For a name that is no folder. A typo under one of the user's own folders must not fetch a stranger's model."""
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
    return HubFiles(name.removeprefix(HUB_PREFIX))
