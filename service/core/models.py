"""The models by name: loading them into one engine, choosing one, and reading their folders again."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from letterpress.model.backends.startup import Launcher
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import resident_bytes, usable_cores
from letterpress.model.locating import open_model
from letterpress.service.core.memory import RequestMemory, plan_memory
from letterpress.service.core.served import ServedModel
from letterpress.service.core.settings import CoreSettings
from letterpress.service.core.sources import Source, find_sources
from letterpress.service.core.tables import TableCache
from letterpress.service.engine.admission import Admission
from letterpress.service.engine.engine import Engine
from letterpress.service.engine.job import Monitor
from letterpress.service.engine.kv_slots import KVMemory
from letterpress.service.errors import UnknownModel

MOST_LISTED = 100  # names in an error
log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    source: Source
    model: ServedModel


class Models:
    def __init__(
        self,
        given: Sequence[str],
        settings: CoreSettings,
        admission: Admission | None = None,
        monitor_for: Callable[[str], Monitor] = lambda name: Monitor(),
    ) -> None:
        """`given` holds model folders, folders of those, and the names of shipped and hub models."""
        self._given, self._settings, self._monitor_for = given, settings, monitor_for
        self._threads = settings.threads or usable_cores()
        self.engine = Engine(self._threads, admission or Admission(math.inf, math.inf), KVMemory(0))
        self.request_memory = RequestMemory(0)
        self.table_cache = TableCache(self.request_memory)
        self._loaded: list[Loaded] = []
        self._removed: set[str] = set()
        self.stale: set[str] = set()  # models whose folders could not be read again
        self.by_name: dict[str, ServedModel] = {}  # replaced whole, so that any thread may read it
        try:
            loaded: list[Loaded] = []
            with self._launcher() as launcher:
                for source in find_sources(given):
                    loaded.append(self._load(source, launcher, beside=loaded))
            self._overhead = resident_bytes() - _weight_bytes(loaded)
            self._serve(loaded)
        except BaseException:
            self.engine.stop()
            raise

    def pick(self, name: str | None) -> ServedModel:
        """With one model any name works, unless it is that of a model which has been removed."""
        models = self.by_name
        if name in models:
            return models[name]
        if name is None or (len(models) == 1 and name not in self._removed):
            return next(iter(models.values()))
        raise self.unknown()

    def unknown(self) -> UnknownModel:
        names = list(self.by_name)
        listed = ", ".join(names[:MOST_LISTED]) + (", ..." if len(names) > MOST_LISTED else "")
        return UnknownModel(f"there is no such model; this server has {listed}", "model")

    def reload(self) -> bool:
        """Load and check what has changed, then swap. One call at a time.

        A folder that fails keeps its old model, and the result is False.
        """
        before = {each.source.location: each for each in self._loaded}
        sources = [source for source in find_sources(self._given, before) if not _is_gone(source, before)]
        changed = [each for each in sources if each.location not in before or before[each.location].source != each]
        after = {each.location: before[each.location] for each in sources if each.location in before}
        failed = set()
        try:
            with self._launcher() as launcher:
                for source in changed:
                    others = [each for location, each in after.items() if location != source.location]
                    try:
                        after[source.location] = self._load(source, launcher, beside=others)
                    except LetterpressError as error:
                        log.error("%s was not reloaded: %s", source.location, error)
                        failed.add(source.location)
            self._serve([after[source.location] for source in sources if source.location in after])
        except LetterpressError as error:
            log.error("nothing was reloaded: %s", error)
            self.stale = set(self.by_name)
            return False
        self.stale = {before[location].model.name for location in failed & before.keys()}
        return not failed

    def close(self) -> None:
        self.engine.stop()
        self.table_cache.threads.shutdown(wait=False)
        for model in self.by_name.values():
            self.engine.retire_model(model.queue)
        self._loaded, self.by_name = [], {}

    def _launcher(self) -> Launcher:
        settings = self._settings
        return Launcher(settings.backend, settings.device, settings.precision, self._threads, settings.cache_dir)

    def _load(self, source: Source, launcher: Launcher, beside: list[Loaded]) -> Loaded:
        launcher.prepare()
        model = open_model(source.location)
        if twin := next((each for each in beside if each.model.name == model.name), None):
            raise LetterpressError(
                f"{twin.source.location} and {source.location} are both named {model.name}; rename one of the folders"
            )
        backend = launcher.start(model, self._settings.max_batch)
        monitor = self._monitor_for(model.name)
        return Loaded(source, ServedModel(model, backend, self.engine, self._settings, monitor, self.table_cache))

    def _serve(self, loaded: list[Loaded]) -> None:
        if not loaded:
            raise LetterpressError("no model would be left")
        backends = [each.model.backend for each in loaded]
        plan = plan_memory(self._settings, backends, self._overhead + _weight_bytes(loaded))
        old, new = self.by_name, {each.model.name: each.model for each in loaded}
        # Requests on a model that leaves must still find the slot that they were admitted for.
        promised = [model.backend.kv_bytes(model.architecture.window) for model in old.values()]
        kept = min(max(promised, default=0), self.engine.kv_memory.limit)
        self.engine.kv_memory.limit, self.request_memory.limit = max(plan.kv_cache, kept), plan.requests
        self._removed |= old.keys() - new.keys()
        self._loaded, self.by_name = loaded, new
        for name, model in old.items():
            if new.get(name) is not model:
                self.engine.retire_model(model.queue)


def _is_gone(source: Source, before: dict[str | None, Loaded]) -> bool:
    """A name that was no folder before either, such as the hub's, stays."""
    was_a_folder = source.location in before and before[source.location].source.stamp is not None
    return was_a_folder and source.stamp is None


def _weight_bytes(loaded: list[Loaded]) -> int:
    return sum(each.model.backend.weight_bytes for each in loaded)
