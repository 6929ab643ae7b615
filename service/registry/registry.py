"""The models by name: loading them into one engine, choosing one, and reading their folders again."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from letterpress.model.backends.startup import Launcher
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import resident_bytes, usable_cores
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.admission import RequestMemory
from letterpress.service.engine.engine import Engine
from letterpress.service.engine.stats import Stats
from letterpress.service.errors import UnknownModel
from letterpress.service.registry.drafts import Drafts
from letterpress.service.registry.memory_plan import plan_memory
from letterpress.service.registry.sources import Given, LiveArguments, Location, Source, find_sources, open_source
from letterpress.service.settings import ModelSettings

MAX_LISTED = 100  # names in an error
log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    source: Source
    model: ServedModel


class Registry:
    def __init__(self, given: Sequence[Given], settings: ModelSettings) -> None:
        """`given` holds model folders, folders of those, Python files, live models, and shipped or hub names.

        It may also hold models that another registry has loaded. Those stay on that registry's engine.
        """
        self._given, self._settings = given, settings
        self._threads = settings.threads or usable_cores()
        self._stats: dict[str, Stats] = defaultdict(Stats)  # by name, so that they outlast a reload
        self._loaded: list[Loaded] = []
        self._removed: set[str] = set()
        self._drafts = Drafts(settings)
        self.engine = Engine(self._threads)
        self.request_memory = RequestMemory()
        self.stale: set[str] = set()  # models whose folders could not be read again
        self.by_name: dict[str, ServedModel] = {}  # replaced whole, so that any thread may read it
        try:
            loaded: list[Loaded] = []
            with self._launcher() as launcher:
                for source in find_sources(self._given):
                    loaded.append(self._load(source, launcher, beside=loaded))
            self._drafts.fit([each.model for each in loaded], resident_bytes() - _weight_bytes(loaded))
            self._overhead = resident_bytes() - _weight_bytes(loaded)
            self._serve(loaded)
        except BaseException:
            self.close()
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
        listed = ", ".join(names[:MAX_LISTED]) + (", ..." if len(names) > MAX_LISTED else "")
        return UnknownModel(f"there is no such model; this server has {listed}", "model")

    def reload(self) -> bool:
        """Load and check what has changed, then swap. Only one thread at a time may call this.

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
            loaded = [after[source.location] for source in sources if source.location in after]
            self._drafts.fit([each.model for each in loaded], self._overhead)
            self._serve(loaded)
        except LetterpressError as error:
            log.error("nothing was reloaded: %s", error)
            self.stale = set(self.by_name)
            return False
        self.stale = {before[location].model.name for location in failed & before.keys()}
        return not failed

    def close(self) -> None:
        self.engine.stop()
        self._loaded, self.by_name = [], {}

    def _launcher(self) -> Launcher:
        settings = self._settings
        return Launcher(settings.backend, settings.device, settings.precision, self._threads, settings.cache_dir)

    def _load(self, source: Source, launcher: Launcher, beside: list[Loaded]) -> Loaded:
        model = source.location if isinstance(source.location, ServedModel) else self._start(source.location, launcher)
        if twin := next((each for each in beside if each.model.name == model.name), None):
            if not isinstance(twin.source.location, str) or not isinstance(source.location, str):
                raise LetterpressError(f"two models are named {model.name}; give a live one another, with name=")
            raise LetterpressError(
                f"{twin.source.location} and {source.location} are both named {model.name}; rename one of the folders"
            )
        return Loaded(source, model)

    def _start(self, location: str | LiveArguments | None, launcher: Launcher) -> ServedModel:
        model = open_source(location, try_kernel=self._settings.backend != "module")
        backend = launcher.start(model, self._settings.max_batch)
        served = ServedModel(model, backend, self.engine, self._settings, self._stats[model.name])
        self._drafts.offer(backend, model)
        if served.backend_reason and self._settings.backend != "module":
            log.warning(
                "%s runs on its own code (the module backend, with a window of %d), because %s",
                model.name,
                backend.window,
                served.backend_reason,
            )
        return served

    def _serve(self, loaded: list[Loaded]) -> None:
        if not loaded:
            raise LetterpressError("no model would be left")
        backends = [each.model.backend for each in loaded]
        plan = plan_memory(self._settings, backends, self._overhead + _weight_bytes(loaded))
        self.engine.kv_memory.limit, self.request_memory.limit = plan
        old, new = self.by_name, {each.model.name: each.model for each in loaded}
        self._removed |= old.keys() - new.keys()
        self._loaded, self.by_name = loaded, new
        for name, model in old.items():
            if new.get(name) is not model:
                self.engine.retire(model.in_engine)


def _is_gone(source: Source, before: dict[Location, Loaded]) -> bool:
    """A name that was no folder before either, such as the hub's, stays."""
    was_a_folder = source.location in before and before[source.location].source.stamp is not None
    return was_a_folder and source.stamp is None


def _weight_bytes(loaded: list[Loaded]) -> int:
    backends = [each.model.backend for each in loaded]
    drafts = sum(backend.draft_bytes for backend in backends if backend.is_drafting)
    return sum(backend.weight_bytes for backend in backends) + drafts
