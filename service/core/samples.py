"""Where the samples of a request start, how long they may be, and the sequence that generates each."""

from typing import NamedTuple

import numpy as np

from letterpress.model.backends.base import Result, Row
from letterpress.model.sampling.grammar.compiler import Constraints
from letterpress.model.sampling.grammar.healing import heal
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.sampling.stops import Stops
from letterpress.model.window import Window
from letterpress.service.core.logprobs import LogprobRecorder, entry_type
from letterpress.service.core.parameters import SamplingParameters
from letterpress.service.core.prompts import TOKEN_BYTES, Prompt
from letterpress.service.core.sampling import schema_of, stop_sequences, token_sampling
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.output import Output
from letterpress.service.engine.sequence import Sequence
from letterpress.service.errors import InvalidRequest, Unsupported

SEQUENCE_BYTES = 1024
TEXT_BYTES = 16  # for a token, in the text and in its JSON
MAX_CHARGED_MATCHERS = 64  # only a sample that is in progress has one, and that takes a slot of the KV cache


class SampleSpec(NamedTuple):
    """All that the samples of one prompt share. They differ only in their seeds."""

    prompt: Prompt
    context: list[int]
    window: Window
    sampling: Sampling
    max_tokens: int
    stops: tuple[bytes, ...]
    top_logprobs: int | None  # None records no log-probabilities
    healed: int = 0  # bytes of the prompt that the context lacks, and that the first token generates again

    @property
    def logprob_bytes(self) -> int:
        """The memory that one token's log-probabilities take."""
        return 0 if self.top_logprobs is None else entry_type(self.top_logprobs).itemsize

    def memory(self, samples: int) -> int:
        """The bytes that so many samples take."""
        sampler = Sampler.size_of(self.sampling, self.max_tokens, len(self.context))
        generated = self.max_tokens * (TOKEN_BYTES + TEXT_BYTES + self.logprob_bytes)
        shared = TOKEN_BYTES * len(self.context) + (0 if self.sampling.mask is None else self.sampling.mask.nbytes)
        if grammar := self.sampling.grammar:
            shared += min(samples, MAX_CHARGED_MATCHERS) * grammar.matcher_bytes
        return shared + samples * (SEQUENCE_BYTES + sampler + 8 * len(self.context) + generated)


class SampleSequence(Sequence):
    def __init__(self, model: ServedModel, spec: SampleSpec, seed: int) -> None:
        self.prompt, self.seed, self.max_tokens = spec.prompt, seed, spec.max_tokens
        self.sampler = Sampler(spec.sampling, seed, spec.max_tokens, context=spec.window.visible(spec.context))
        # Constraints hold for the tokens' pieces, so no decoder may tidy a text that has them.
        tokenizer = model.tokenizer
        read_pieces = tokenizer.plain_pieces if spec.sampling.grammar else tokenizer.piece_reader(spec.context)
        self.output = Output(read_pieces, spec.stops, spec.sampling.min_tokens, spec.healed)
        self.logprobs = None
        if spec.top_logprobs is not None:
            entries = np.empty(spec.max_tokens, entry_type(spec.top_logprobs))
            self.logprobs = LogprobRecorder(entries, model.vocabulary_size)
        super().__init__(model.backend, spec.window, spec.context, self.logprobs.observe if self.logprobs else None)
        self._pieces, self._healed = tokenizer.pieces, spec.healed
        if spec.healed:
            self.max_cached = min(self.max_cached + 1, spec.window.size)

    def record(self, row: Row, result: Result) -> int:
        if self._healed and result.tokens:
            if len(self._pieces[result.tokens[0]]) == self._healed:  # it adds nothing, so it does not count
                self._end, self.generated = self._end + 1, self.generated - 1
            self._healed = 0
        gained = super().record(row, result)
        if self.finish_reason and self.sampler:
            self.sampler.close()
        return gained


async def specify_samples(
    model: ServedModel, caller: Caller, parameters: SamplingParameters, prompts: list[Prompt], top_logprobs: int | None
) -> list[SampleSpec]:
    sampling = await token_sampling(model, caller, parameters, schema_of(parameters.response_format))
    window, stops = model.window(parameters), stop_sequences(parameters)
    if stops:
        sampling = sampling._replace(stops=Stops.of(stops, model.tokenizer.joined_pieces))
    max_tokens = _max_tokens(model, parameters, sampling)
    top = None if top_logprobs is None else min(top_logprobs, model.vocabulary_size)
    specs = [SampleSpec(prompt, prompt.context, window, sampling, max_tokens, stops, top) for prompt in prompts]
    if parameters.heal and model.tokenizer.unit != "letter":  # a letter leaves no token unfinished
        if top_logprobs is not None:
            raise Unsupported("heal cannot go with logprobs, since it changes the prompt's last tokens", "heal")
        specs = [await _healed(model, caller, spec) for spec in specs]
    return specs


async def _healed(model: ServedModel, caller: Caller, spec: SampleSpec) -> SampleSpec:
    grammar = spec.sampling.grammar or await model.grammars.find(caller, Constraints())
    healed = await caller.offload(lambda: heal(model.tokenizer, spec.context, grammar, spec.max_tokens))
    if healed is None:
        return spec
    context = spec.context[: -healed.backed_up] or model.tokenizer.context([])
    return spec._replace(
        context=context, sampling=spec.sampling._replace(grammar=healed.grammar), healed=healed.grammar.healed
    )


def _max_tokens(model: ServedModel, parameters: SamplingParameters, sampling: Sampling) -> int:
    """A default makes room for what must be generated, and is lowered to the server's limits."""
    max_tokens, field, limit = parameters.max_tokens, parameters.max_tokens_field, model.settings.max_tokens
    if "max_tokens" not in parameters.model_fields_set:
        if sampling.grammar:
            max_tokens += sampling.grammar.shortest_json
        max_tokens = min(max(max_tokens, parameters.min_tokens), limit, model.settings.max_request_tokens)
    if max_tokens > limit:
        raise InvalidRequest(f"{field} must be at most {limit}", field)
    if parameters.min_tokens > max_tokens:
        raise InvalidRequest(f"min_tokens must be at most {field}, {max_tokens}", "min_tokens")
    return max_tokens
