"""What the samples of one request share, and how each of them starts."""

from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.constraints import Constraints
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.window import Window
from letterpress.service.core.logprobs import LogprobRecorder, entry_type
from letterpress.service.core.parameters import WritingParameters
from letterpress.service.core.prompts import TOKEN_BYTES, Prompt
from letterpress.service.core.sampling import schema_of, stop_sequences, token_sampling
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller
from letterpress.service.engine.output import Output
from letterpress.service.engine.sequence import Decoding, TokenSequence
from letterpress.service.errors import InvalidRequest, Unsupported

SEQUENCE_BYTES = 1024
TEXT_BYTES = 16  # for a token, in the text and in its JSON


class Writing(NamedTuple):
    """One sample, while it is written."""

    prompt: Prompt
    seed: int
    sequence: TokenSequence
    logprobs: LogprobRecorder | None


class Opening(NamedTuple):
    """Where the samples of one prompt begin."""

    prompt: Prompt
    context: list[int]
    sampling: Sampling
    healed: int = 0  # bytes of the prompt that the context lacks, and that the first token writes again


class Plan(NamedTuple):
    model: ServedModel
    window: Window
    max_tokens: int
    stops: tuple[bytes, ...]
    top_logprobs: int | None  # None records no log-probabilities
    openings: list[Opening]

    def start(self, opening: Opening, seed: int) -> Writing:
        recorder = None
        if self.top_logprobs is not None:
            entries = np.empty(self.max_tokens, entry_type(self.top_logprobs))
            recorder = LogprobRecorder(entries, self.model.architecture.vocabulary_size)
        sampler = Sampler(opening.sampling, seed, self.max_tokens, context=self.window.visible(opening.context))
        output = Output(self.model.tokenizer, self.stops, opening.sampling.min_tokens, opening.healed)
        decoding = Decoding(self.max_tokens, sampler, output)
        sequence = TokenSequence(self.window, opening.context, decoding, recorder.observe if recorder else None)
        return Writing(opening.prompt, seed, sequence, recorder)

    @property
    def logprob_bytes(self) -> int:
        """For each token."""
        return 0 if self.top_logprobs is None else entry_type(self.top_logprobs).itemsize

    def sample_bytes(self, opening: Opening) -> int:
        sampler = Sampler.size_of(opening.sampling, self.max_tokens, len(opening.context))
        written = self.max_tokens * (TOKEN_BYTES + TEXT_BYTES + self.logprob_bytes)
        return SEQUENCE_BYTES + sampler + 8 * len(opening.context) + written


async def plan_writing(
    model: ServedModel, caller: Caller, parameters: WritingParameters, prompts: list[Prompt], top_logprobs: int | None
) -> Plan:
    sampling = await token_sampling(model, caller, parameters, schema_of(parameters.response_format))
    openings = [Opening(prompt, prompt.context, sampling) for prompt in prompts]
    if parameters.heal and model.tokenizer.unit != "letter":  # a letter leaves no token unfinished
        if top_logprobs is not None:
            raise Unsupported("heal cannot go with logprobs, since it changes the prompt's last tokens", "heal")
        openings = [await _healed(model, caller, opening) for opening in openings]
    return Plan(
        model=model,
        window=model.window(parameters),
        max_tokens=_max_tokens(model, parameters, sampling),
        stops=stop_sequences(parameters),
        top_logprobs=top_logprobs and min(top_logprobs, model.architecture.vocabulary_size),
        openings=openings,
    )


async def _healed(model: ServedModel, caller: Caller, opening: Opening) -> Opening:
    table = opening.sampling.table or await model.tables.find(caller, Constraints())
    if count := model.tables.maker.unfinished_tokens(opening.context, table):
        ending = model.tokenizer.utf8(opening.context[-count:])
        caller.reserve(table.nbytes, "send a smaller pattern, or leave out heal")
        context = opening.context[:-count] or model.tokenizer.context([])
        return Opening(opening.prompt, context, opening.sampling._replace(table=table.behind(ending)), len(ending))
    return opening


def _max_tokens(model: ServedModel, parameters: WritingParameters, sampling: Sampling) -> int:
    """A default makes room for what must be written, and is lowered to the server's limits."""
    max_tokens, field, limit = parameters.max_tokens, parameters.max_tokens_field, model.settings.max_tokens
    if "max_tokens" not in parameters.model_fields_set:
        if sampling.table and sampling.table.closes_in_time:
            max_tokens += sampling.table.fewest_tokens
        max_tokens = min(max(max_tokens, parameters.min_tokens), limit, model.settings.max_request_tokens)
    if max_tokens > limit:
        raise InvalidRequest(f"{field} must be at most {limit}", field)
    if parameters.min_tokens > max_tokens:
        raise InvalidRequest(f"min_tokens must be at most {field}, {max_tokens}", "min_tokens")
    return max_tokens
