"""Which models get a draft. A draft only buys speed, so it takes only memory that nothing else would have had."""

import logging
import math
from collections.abc import Sequence

from letterpress.model.backends.base import Backend
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import resident_bytes
from letterpress.model.native.pages import trim_heap
from letterpress.model.own_code.model import OwnModel
from letterpress.model.storage.model import Model
from letterpress.service.core.served import ServedModel
from letterpress.service.registry.memory_plan import limit_for_drafts, room_for_drafts
from letterpress.service.settings import ModelSettings

log = logging.getLogger(__name__)


class Drafts:
    """Drafts are made after all models have loaded, so that none takes the room of a later model."""

    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self._offered: dict[Backend, Model] = {}

    def offer(self, backend: Backend, model: Model | OwnModel) -> None:
        """Keep the model's tensors at hand until the next `fit`."""
        if self._settings.draft and backend.draft_bytes and isinstance(model, Model):
            self._offered[backend] = model

    def fit(self, models: Sequence[ServedModel], overhead: int) -> None:
        """Give drafts to the first models for which there is room, and take them from the rest.

        `overhead` is what the process takes without any weights.
        """
        offered, self._offered = self._offered, {}
        wanting = [model for model in models if model.backend.is_drafting or model.backend in offered]
        if not wanting:
            return
        backends = [model.backend for model in models]
        room = room_for_drafts(self._settings, backends, overhead + sum(each.weight_bytes for each in backends))
        for model in wanting:
            backend = model.backend
            try:
                if backend.draft_bytes > room:
                    raise MemoryError
                if not backend.is_drafting:
                    self._start(backend, offered[backend])
                room -= backend.draft_bytes
            except (MemoryError, OSError, LetterpressError) as error:
                backend.stop_drafting()
                log.info("%s runs without a draft, and so slower: %s", model.name, str(error) or "memory is short")
        trim_heap()

    def _start(self, backend: Backend, model: Model) -> None:
        """During a reload the old model is still in memory. Reading a tensor may take twice its size."""
        largest = 4 * max(map(math.prod, model.architecture.tensor_shapes().values()))
        if resident_bytes() + backend.draft_bytes + 2 * largest > limit_for_drafts(self._settings):
            raise MemoryError
        backend.start_drafting(model.tensors)
