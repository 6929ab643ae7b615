"""For the Dockerfile: copy what LETTERPRESS_MODEL names, and nothing else, from this folder into the one given."""

import shutil
import sys
from pathlib import Path

from letterpress.service.settings import Settings


def pick(name: str, destination: Path) -> None:
    """A Python file may read whatever is beside it, so its whole folder goes with it."""
    path = Path(name)
    folder = path.parent if path.is_file() else path
    if folder.is_absolute() or not folder.parts or ".." in folder.parts:
        sys.exit(f"error: {name} cannot go into the image; put it in a folder below the Dockerfile's, such as models/")
    if folder.is_dir():
        shutil.copytree(folder, destination / folder, dirs_exist_ok=True)
    elif Path(folder.parts[0]).is_dir():  # a typo, which must not fetch a stranger's model from the hub
        sys.exit(f"error: there is no model folder at {name}. For the Hugging Face hub's model, write hf:{name}")


if __name__ == "__main__":
    picked = Path(sys.argv[1])
    picked.mkdir()
    for model in Settings.read().model:
        pick(model, picked)
