"""A model on the Hugging Face hub, as a folder in the hub's local cache that holds the files of one commit."""

import contextlib
import logging
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import errors

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.hugging_face.architectures import translate
from letterpress.model.importing.hugging_face.files import WEIGHT_FILES, FolderFiles, main_weight_file
from letterpress.model.storage.folder import CONFIG, is_hugging_faces

SETTINGS_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
MAX_WAIT_WITH_A_COPY = 3  # seconds that the hub gets to answer, when the cache can do without it

log = logging.getLogger(__name__)


class HubModel:
    def __init__(self, reference: str, with_weights: bool = True) -> None:
        """`reference` is owner/model, with @ and a branch, tag or commit if it is not the main branch."""
        self.name, _, revision = reference.partition("@")
        self._revision, self._with_weights = revision or "main", with_weights

    @property
    def how_to_update(self) -> str:
        """The command moves the cache to the newest commit, and the next start then fetches that commit's files."""
        revision = "" if self._revision == "main" else f" --revision {self._revision}"
        return f"to update it, run `hf download {self.name} {CONFIG}{revision}` and start again"

    def folder(self) -> Path:
        """The hub is asked only if the cache lacks a file."""
        try:
            folder = self._cached() or self._download(self._revision, hub.constants.HF_HUB_ETAG_TIMEOUT)
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            raise LetterpressError(f"cannot read the model {self.name}: {self._cause(error)}") from error
        log.info("%s is at commit %s in the hub's cache; %s", self.name, folder.name[:7], self.how_to_update)
        return folder

    def _cached(self) -> Path | None:
        try:
            return self._snapshot(self._revision, offline=True)
        except (errors.LocalEntryNotFoundError, LetterpressError):  # a refused model may have been put right since
            return None
        except errors.CachedRepoTreeNotFoundError:
            return self._unlisted_copy()

    def _unlisted_copy(self) -> Path | None:
        """A program that fetches single files, such as transformers, leaves no list of the commit's files.

        If its copy can be used, we stay at that commit, and ask the hub for whatever else belongs to it.
        """
        files = FolderFiles(Path(hub.snapshot_download(self.name, revision=self._revision, local_files_only=True)))
        if not self._is_usable(files):
            return None
        try:
            return self._download(files.folder.name, MAX_WAIT_WITH_A_COPY)
        except Exception as error:
            # The hub may have given its list before it failed, and then that list has the last word.
            with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
                return self._snapshot(files.folder.name, offline=True)
            log.warning("%s is used as it is cached, since the hub gave no list of its files: %s", self.name, error)
            return files.folder

    def _is_usable(self, files: FolderFiles) -> bool:
        present = {path.name for path in files.folder.iterdir()}
        needed = _token_files(present)
        if self._with_weights:
            if present.isdisjoint(WEIGHT_FILES):
                return False
            needed += [CONFIG, *files.shard_names(main_weight_file(present))]
        return present.issuperset(needed)

    def _download(self, revision: str, timeout: float) -> Path:
        hub.model_info(self.name, revision=revision, timeout=timeout)  # snapshot_download would wait for ever
        return self._snapshot(revision, offline=False)

    def _snapshot(self, revision: str, offline: bool) -> Path:
        """The config comes first, so that no weights are fetched for a model that would be refused."""

        def fetch(revision: str, names: list[str]) -> Path:
            return Path(
                hub.snapshot_download(self.name, revision=revision, allow_patterns=names, local_files_only=offline)
            )

        folder = fetch(revision, [CONFIG])
        files, commit = FolderFiles(folder), folder.name
        listed = {file.path for file in hub.get_cached_repo_tree(self.name, revision=commit)}
        if is_hugging_faces(folder):
            translate(files.json(CONFIG))
        elif "format_version" not in files.json(CONFIG):
            raise LetterpressError(f"it has no {CONFIG} of transformers or of Letterpress")

        needed = [*SETTINGS_FILES, *_token_files(listed)]
        if not self._with_weights:
            return fetch(commit, needed)
        weights = main_weight_file(listed)
        fetch(commit, [*needed, weights])
        shards = files.shard_names(weights)
        return folder if shards == [weights] else fetch(commit, shards)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, LetterpressError):
            return str(error)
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
        return f"there is no folder of that name here, and the Hugging Face hub did not give all its files ({detail})"


def _token_files(names: set[str]) -> list[str]:
    return ["tokenizer.json"] if "tokenizer.json" in names else ["vocab.json", "merges.txt"]
