"""The files of a folder in Hugging Face's format."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.reading.checkpoint import read_checkpoint
from letterpress.model.importing.reading.files import read_json
from letterpress.model.storage.files import exists
from letterpress.model.storage.folder import name_of
from letterpress.model.storage.tensors import LazyTensors

# In order of preference. An index names the shards that the weights are split into.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def main_weight_file(names: Collection[str]) -> str:
    """The file, of those named, that holds the weights or their index."""
    for file in WEIGHT_FILES:
        if file in names:
            return file
    raise LetterpressError("it has neither a model.safetensors nor a pytorch_model.bin")


class FolderFiles:
    def __init__(self, folder: Path, name: str | None = None) -> None:
        """`name` is the model's, if it is not the folder's."""
        self.folder, self.name = folder, name or name_of(folder)

    def find(self, file: str) -> Path | None:
        """The file's path, or None if the model has no such file."""
        return self.folder / file if exists(self.folder / file) else None

    def json(self, file: str) -> dict[str, Any]:
        """The file's content, which is empty if the model has no such file."""
        path = self.find(file)
        content = {} if path is None else read_json(path)
        if not isinstance(content, dict):
            raise LetterpressError(f"{path} is damaged; copy or download it again")
        return content

    def tensors(self) -> LazyTensors:
        shards = [read_checkpoint(path).tensors for path in self._weight_paths()]
        return LazyTensors({name: partial(shard.__getitem__, name) for shard in shards for name in shard})

    def _weight_paths(self) -> list[Path]:
        files = self.shard_names(main_weight_file(list(filter(self.find, WEIGHT_FILES))))
        for file in files:
            if Path(file).name != file or not self.find(file):
                raise LetterpressError(f"its index names {file}, which is missing")
        return [self.folder / file for file in files]

    def shard_names(self, main_file: str) -> list[str]:
        """The files that hold the tensors: those that an index names, or else the main file itself."""
        is_index = main_file.endswith(".index.json")
        return sorted(set(self.json(main_file)["weight_map"].values())) if is_index else [main_file]
