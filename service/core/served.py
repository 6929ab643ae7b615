"""A model that is ready for requests, and the limits that they must keep."""

from letterpress.model.backends.base import Backend
from letterpress.model.errors import LetterpressError
from letterpress.model.own_code.model import OwnModel
from letterpress.model.storage.model import Model
from letterpress.model.window import Window, largest_stride
from letterpress.service.core.grammars import Grammars
from letterpress.service.core.parameters import TextParameters
from letterpress.service.engine.admission import MIB
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.engine import Engine
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.engine.kv_cache import KVCache
from letterpress.service.engine.request import EngineModel, Request
from letterpress.service.engine.stats import Stats
from letterpress.service.engine.throughput import Throughput
from letterpress.service.errors import InvalidRequest, TooMuchWork, Unsupported
from letterpress.service.search.completions import CompletionSearch
from letterpress.service.search.continuations import Continuations
from letterpress.service.search.letters import LetterSearch
from letterpress.service.search.spans import LINE, WORD
from letterpress.service.settings import ModelSettings


class ServedModel:
    """A request keeps the model that it began with, whatever is reloaded meanwhile. The backend holds the weights."""

    def __init__(
        self, model: Model | OwnModel, backend: Backend, engine: Engine, settings: ModelSettings, stats: Stats
    ) -> None:
        self.name, self.fingerprint, self.defaults = model.name, model.fingerprint, model.defaults
        self.architecture, self.tokenizer = model.architecture, model.tokenizer
        self.verification, self.known_lines = model.verification, model.known_lines
        self.vocabulary_size, self.logits_width = backend.vocabulary_size, model.logits_width
        if isinstance(model, OwnModel):
            self.parameters = model.code.parameter_count
            self.logits_type, self.noise_type = model.logits_type, model.noise_type
        else:
            self.parameters = model.architecture.parameters
            self.logits_type = self.noise_type = "float32"
        self.backend_reason = model.why if isinstance(model, OwnModel) else None
        self.backend, self.engine, self.settings, self.stats = backend, engine, settings, stats
        self.largest_stride = largest_stride(backend.window)
        self.default_window = Window(backend.window, settings.stride or model.defaults.stride)
        if self.default_window.stride > self.largest_stride:
            raise LetterpressError(f"--stride must be at most half the window of {self.name}, {self.largest_stride}")
        reuses = settings.prefix_reuse and backend.splits_passes  # or a reused prefix would spare no work
        self.kv_cache = KVCache(backend, model.tokenizer.pieces, engine.kv_memory, reuses)
        self.in_engine = EngineModel(backend, self.kv_cache, Throughput(backend), stats)
        self.grammars = Grammars(model.tokenizer)
        self.continuations = Continuations(model.tokenizer)
        self.word_search = CompletionSearch(WORD, self.parameters, model.architecture, self.continuations)
        self.line_search = CompletionSearch(LINE, self.parameters, model.architecture, self.continuations)
        self.letter_search = None if model.tokenizer.letters else LetterSearch(model.tokenizer, self.continuations)

    @property
    def full_slots(self) -> int:
        """How many whole windows the KV cache holds. More slots are used while texts are shorter."""
        full = max(self.backend.kv_bytes(self.backend.window), 1)
        return min(self.backend.slots, self.engine.kv_memory.limit // full)

    @property
    def cache_usage(self) -> float:
        """The share in use of its slots, or of the KV memory of all models, whichever is higher."""
        held, memory = self.kv_cache.held, self.engine.kv_memory
        return max(held / self.backend.slots, memory.held / memory.limit) if held else 0.0

    def window(self, parameters: TextParameters) -> Window:
        if parameters.stride is None:
            return self.default_window
        if parameters.stride > self.largest_stride:
            raise InvalidRequest(f"stride must be at most {self.largest_stride}, half the window", "stride")
        return Window(self.backend.window, parameters.stride)

    def check_size(self, tokens: int, param: str) -> None:
        if tokens > (limit := self.settings.max_request_tokens):
            raise InvalidRequest(
                f"{param}: this request would generate or score {tokens:,} tokens, and the limit is {limit:,}; "
                "split it",
                param,
            )

    def check_sees_letters(self, route: str) -> None:
        if self.tokenizer.unit == "word":
            raise Unsupported(
                f"{route} cannot work on {self.name}, whose tokens are whole words; use generate", "model"
            )

    def admit(self, caller: Caller, cost: float, longest: int, memory: int, prompt_tokens: int) -> RequestHandle:
        """Take on work of this cost, on texts of up to `longest` tokens, that holds `memory` bytes until it is sent."""
        window = self.backend.window
        slot, limit = self.kv_cache.kv_bytes(min(longest, window)), self.engine.kv_memory.limit
        if slot > limit:
            raise TooMuchWork(
                f"a text of {longest:,} tokens needs {slot / MIB:,.0f} MiB of KV cache, and the limit is "
                f"{limit / MIB:,.0f} MiB (see --memory-mb); send less text, or ask for fewer tokens"
            )
        remedy = "ask for fewer tokens"
        if longest > window:
            remedy += f", or send a stride of up to {self.largest_stride}"
        request = Request(self.in_engine, caller.wake, cost, prompt_tokens)
        caller.charge(memory, "send less text, or ask for fewer samples or tokens")
        caller.admit(request, remedy)
        return RequestHandle(self.engine, request, caller)
