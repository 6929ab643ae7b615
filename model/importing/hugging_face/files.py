"""A model's files, from a folder or from the hub."""

from abc import ABC, abstractmethod
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.reading.checkpoint import read_checkpoint
from letterpress.model.importing.reading.files import read_json
from letterpress.model.storage.tensors import LazyTensors

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class ModelFiles(ABC):
    name: str  # the model's

    @abstractmethod
    def find(self, file: str) -> Path | None:
        """None if the model has no such file."""

    def json(self, file: str) -> dict[str, Any]:
        """Empty if the model has no such file."""
        path = self.find(file)
        content = {} if path is None else read_json(path)
        if not isinstance(content, dict):
            raise LetterpressError(f"{path} is damaged; copy or download it again")
        return content

    def tensors(self) -> LazyTensors:
        shards = [read_checkpoint(path).tensors for path in self._weight_files()]
        return LazyTensors({name: partial(shard.__getitem__, name) for shard in shards for name in shard})

    def _weight_files(self) -> list[Path]:
        for file in WEIGHT_FILES:
            if whole := self.find(file):
                return [whole]
            if index := self.json(f"{file}.index.json"):
                return [self._shard(shard) for shard in sorted(set(index["weight_map"].values()))]
        raise LetterpressError(f"it has neither a {' nor a '.join(WEIGHT_FILES)}")

    def _shard(self, file: str) -> Path:
        path = self.find(file) if Path(file).name == file else None
        if path is None:
            raise LetterpressError(f"its index names {file}, which is missing")
        return path


class FolderFiles(ModelFiles):
    def __init__(self, folder: Path) -> None:
        self._folder, self.name = folder, folder.resolve().name

    def find(self, file: str) -> Path | None:
        return self._folder / file if (self._folder / file).exists() else None


class HubFiles(ModelFiles):
    """Files come from the hub's local cache once they are there, so later starts need no network."""

    def __init__(self, reference: str) -> None:
        """`reference` is owner/model, with @ and a branch, tag or commit if it is not the main branch."""
        self.name, _, revision = reference.partition("@")
        self._revision = revision or "main"

    def find(self, file: str) -> Path | None:
        import huggingface_hub as hub  # a folder needs no HTTP client

        cached = self._cached(file)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self._revision))
        except Exception as error:
            if file != "config.json" and self._means_absent(error):
                return None
            raise LetterpressError(self._cause(error)) from None

    def _means_absent(self, error: Exception) -> bool:
        import huggingface_hub as hub

        for each in (error, error.__cause__):  # a mirror's bare 404 comes wrapped, as if the hub were out of reach
            if isinstance(each, hub.errors.HfHubHTTPError) and each.response.status_code == HTTPStatus.NOT_FOUND:
                return True
        # With the hub out of reach: weights are fetched last, so if they are here, all else that exists is too.
        names = [name for file in WEIGHT_FILES for name in (file, f"{file}.index.json")]
        has_weights = any(isinstance(self._cached(name), str) for name in names)
        return isinstance(error, hub.errors.LocalEntryNotFoundError) and has_weights

    def _cached(self, file: str) -> object:
        """Its path, or None if the cache knows nothing of it, or a mark if it knows that there is no such file."""
        import huggingface_hub as hub

        return hub.try_to_load_from_cache(self.name, file, revision=self._revision)

    def _cause(self, error: Exception) -> str:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return "it is gated; accept its terms on its page on the Hugging Face hub, and set HF_TOKEN"
        if isinstance(error, errors.RepositoryNotFoundError):
            return (
                "there is no folder of that name here, and no public model on the Hugging Face hub; "
                "check the spelling, or set HF_TOKEN if it is private"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"it has no branch, tag or commit named {self._revision}"
        detail = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        return f"there is no folder of that name here, and the Hugging Face hub did not give it ({detail})"
