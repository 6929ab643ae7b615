"""From what a user names to a model: a folder, a shipped model, or a GPT-2 on the Hugging Face hub."""

import re
from pathlib import Path

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import CONFIG, SHIPPED, Model, is_hugging_faces, read_model, shipped_names

DEFAULT = "shakespeare"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*|[\w-]*gpt2[\w-]*")


def open_model(name: str | None) -> Model:
    if name is None:
        return read_model(SHIPPED / DEFAULT)
    folder = Path(name).expanduser()
    if name in shipped_names() and not (folder / CONFIG).exists():
        return read_model(SHIPPED / name)
    if folder.is_dir() and not is_hugging_faces(folder):
        return read_model(folder)
    if folder.is_file():
        raise LetterpressError(f"{name} is a file, not a model folder; `letterpress import` converts a checkpoint")
    if folder.is_dir() or (HUB_NAME.fullmatch(name) and not Path(folder.parts[0]).exists()):
        from letterpress.model.importing import hugging_face  # which loads torch

        return hugging_face.read_folder(folder) if folder.is_dir() else hugging_face.from_hub(name)
    raise LetterpressError(f"there is no model folder at {name}; the shipped models are {', '.join(shipped_names())}")
