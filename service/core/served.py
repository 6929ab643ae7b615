"""A model that is ready for requests, and the limits that they must keep."""

from letterpress.model.backends.base import Backend
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.model import Model
from letterpress.model.window import Window, largest_stride
from letterpress.service.core.memory import MIB
from letterpress.service.core.parameters import TextParameters
from letterpress.service.core.settings import CoreSettings
from letterpress.service.core.tables import TableCache, Tables
from letterpress.service.engine.engine import Engine
from letterpress.service.engine.handle import Caller, JobHandle
from letterpress.service.engine.job import Monitor
from letterpress.service.errors import InvalidRequest, TooMuchWork, Unsupported
from letterpress.service.search.continuations import Continuations
from letterpress.service.search.letters import LetterSearch
from letterpress.service.search.words import WordSearch


class ServedModel:
    """A request keeps the one that it began with, whatever is reloaded meanwhile. The weights are the backend's."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        engine: Engine,
        settings: CoreSettings,
        monitor: Monitor,
        tables: TableCache,
    ) -> None:
        self.name, self.fingerprint, self.defaults = model.name, model.fingerprint, model.defaults
        self.architecture, self.tokenizer = model.architecture, model.tokenizer
        self.verification, self.known_lines = model.verification, model.known_lines
        self.logits_width = model.logits_width
        self.backend, self.engine, self.settings, self.monitor = backend, engine, settings, monitor
        self.largest_stride = largest_stride(model.architecture.window)
        self.default_window = Window(model.architecture.window, settings.stride or model.defaults.stride)
        if self.default_window.stride > self.largest_stride:
            raise LetterpressError(f"--stride must be at most half the window of {self.name}, {self.largest_stride}")
        self.queue = engine.add_model(backend, model.tokenizer.pieces, settings.prefix_reuse, monitor)
        self.tables = Tables(model.tokenizer, tables)
        self.continuations = Continuations(model.tokenizer)
        self.word_search = WordSearch(model.architecture, self.continuations)
        self.letter_search = None if model.tokenizer.letters else LetterSearch(model.tokenizer, self.continuations)

    @property
    def full_slots(self) -> int:
        """How many whole windows the KV cache holds. More slots are used while texts are shorter."""
        full = max(self.backend.kv_bytes(self.architecture.window), 1)
        return min(self.backend.slots, self.engine.kv_memory.limit // full)

    @property
    def cache_usage(self) -> float:
        """Of its slots or of the memory that all models' share, whichever is nearer its limit."""
        held, memory = self.queue.slots.held, self.engine.kv_memory
        return max(held / self.backend.slots, memory.held / memory.limit) if held else 0.0

    def window(self, parameters: TextParameters) -> Window:
        if parameters.stride is None:
            return self.default_window
        if parameters.stride > self.largest_stride:
            raise InvalidRequest(f"stride must be at most {self.largest_stride}, half the window", "stride")
        return Window(self.architecture.window, parameters.stride)

    def check_size(self, tokens: int, param: str) -> None:
        if tokens > (limit := self.settings.max_request_tokens):
            raise InvalidRequest(
                f"{param}: this request would write or score {tokens:,} tokens, and the limit is {limit:,}; split it",
                param,
            )

    def check_sees_letters(self, route: str) -> None:
        if self.tokenizer.unit == "word":
            raise Unsupported(
                f"{route} cannot work on {self.name}, whose tokens are whole words; use generate", "model"
            )

    def admit(self, caller: Caller, positions: int, longest: int, prompt_tokens: int) -> JobHandle:
        """For work of so many `positions` in all, on texts of up to `longest` tokens."""
        window = self.architecture.window
        slot, limit = self.queue.slots.kv_bytes(min(longest, window)), self.engine.kv_memory.limit
        if slot > limit:
            raise TooMuchWork(
                f"a text of {longest:,} tokens needs {slot / MIB:,.0f} MiB of KV cache, and the limit is "
                f"{limit / MIB:,.0f} MiB (see --memory-mb); send less text, or ask for fewer tokens"
            )
        remedy = "ask for fewer tokens"
        if longest > window:
            remedy += f", or send a stride of up to {self.largest_stride}"
        job = JobHandle(self.engine, self.queue, caller, positions, remedy)
        self.monitor.accepted(prompt_tokens)
        return job
