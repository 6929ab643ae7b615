"""/next-letter: one draw of a letter, with the probabilities of all that it could have been."""

from collections.abc import Callable
from typing import Any

import numpy as np

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.grammar.preparing import can_begin
from letterpress.model.sampling.sampler import Draw, draw_one
from letterpress.service.core.parameters import NextLetterParameters
from letterpress.service.core.prompts import TOKEN_BYTES, Prompt, read_prompt
from letterpress.service.core.results import Candidate, NextLetterResult
from letterpress.service.core.sampling import allowed_indices, constraints_of, draw_settings, first_seed, token_sampling
from letterpress.service.core.searching import admit_search
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.sequence import Sequence
from letterpress.service.errors import InvalidRequest, Unsupported
from letterpress.service.search.continuations import KeptLogits
from letterpress.service.search.letters import MAX_FOLLOWED

BYTES_PER_CANDIDATE = 64  # in the reply


def _candidates(letters: list[str], drawn: Draw) -> list[Candidate]:
    return list(map(Candidate, map(letters.__getitem__, drawn.candidates), drawn.probabilities))


async def next_letter(
    model: ServedModel,
    caller: Caller,
    parameters: NextLetterParameters,
    list_candidates: Callable[[list[str], Draw], Any] = _candidates,
) -> NextLetterResult:
    """The next letter, and the probabilities that it was drawn from."""
    model.check_sees_letters("next-letter")
    prompt, window = await read_prompt(model, caller, parameters.prompt, parameters), model.window(parameters)
    if letters := model.tokenizer.letters:
        sampling, kept = await token_sampling(model, caller, parameters), KeptLogits()
        sequence = Sequence(model.backend, window, prompt.context, kept.observe)
        memory = BYTES_PER_CANDIDATE * len(letters) + TOKEN_BYTES * len(prompt.context)
        with model.admit(caller, sequence.remaining, len(prompt.context), memory, prompt.token_count) as request:
            await request.run([sequence])
        logits = kept[0][0]
    else:
        letters, logits, mask = await _letters_from_subwords(model, caller, parameters, prompt)
        sampling = draw_settings(model, parameters, mask=mask)

    seed = first_seed(model, parameters)
    drawn = draw_one(logits, len(letters), sampling, seed, window.visible(prompt.context))
    model.stats.generated_tokens += 1
    return NextLetterResult(letters[drawn.token], list_candidates(letters, drawn), seed, model.name, prompt.changes)


async def _letters_from_subwords(
    model: ServedModel, caller: Caller, parameters: NextLetterParameters, prompt: Prompt
) -> tuple[list[str], np.ndarray, np.ndarray | None]:
    """The letters that may come next, their logits, and the mask of those that the request allows."""
    if parameters.logit_bias or parameters.repetition_penalty != 1:
        field = "logit_bias" if parameters.logit_bias else "repetition_penalty"
        raise Unsupported(f"{field} acts on tokens, and this model's tokens are not letters; leave it out", field)
    constraints, window = constraints_of(parameters), model.window(parameters)
    grammar = await model.grammars.find(caller, constraints) if constraints else None
    assert model.letter_search
    with admit_search(model, caller, window, prompt, forks=MAX_FOLLOWED) as request:
        letters, logits = await model.letter_search.logits(request, window, prompt.context)

    fits = await caller.offload(lambda: can_begin(grammar, letters)) if grammar else [True] * len(letters)
    may_come = [fit and bool(letter or not parameters.min_tokens) for fit, letter in zip(fits, letters, strict=True)]
    allowed = None if parameters.allowed is None else allowed_indices(letters, parameters.allowed)
    if grammar or parameters.min_tokens:
        allowed = [index for index in allowed or range(len(letters)) if may_come[index]]
        if not allowed:
            field = "banned" if parameters.pattern is None else "pattern"
            raise InvalidRequest(f"{field} leaves none of the letters that the model finds possible here", field)
    return letters, logits, None if allowed is None else token_mask(len(letters), allowed)
