"""What a predictive keyboard asks: the next letter, and the word that is being typed."""

import numpy as np

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.sampler import draw_one
from letterpress.model.window import Window
from letterpress.service.core.parameters import CompleteWordParameters, NextLetterParameters
from letterpress.service.core.prompts import Prompt, read_prompt
from letterpress.service.core.results import Candidate, CompleteWordResult, NextLetterResult, Word
from letterpress.service.core.sampling import allowed_indices, draw_settings, first_seed, token_sampling
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller, JobHandle
from letterpress.service.engine.sequence import TokenSequence, cost_of
from letterpress.service.search.continuations import KeptLogits
from letterpress.service.search.letters import MOST_FOLLOWED
from letterpress.service.search.words import BATCH, LONGEST_WORD, typed_word

LOGIT_BYTES = 12  # as a float32, and as a probability


async def next_letter(model: ServedModel, caller: Caller, parameters: NextLetterParameters) -> NextLetterResult:
    """The next letter, and the probabilities that it was drawn from."""
    model.check_sees_letters("next-letter")
    prompt, window = await read_prompt(model, caller, parameters.prompt, parameters), model.window(parameters)
    if letters := model.tokenizer.letters:
        sampling, kept = token_sampling(model, parameters), KeptLogits()
        with _admit(model, caller, window, prompt, batch=1) as job:
            await job.run([TokenSequence(window, prompt.context, observer=kept.observe)])
        logits, mask = kept[0][0], token_mask(len(letters)) if sampling.mask is None else sampling.mask
    else:
        assert model.letter_search
        with _admit(model, caller, window, prompt, batch=MOST_FOLLOWED) as job:
            letters, logits = await model.letter_search.logits(job, window, prompt.context)
        allowed = None if parameters.allowed is None else allowed_indices(letters, parameters.allowed)
        sampling, mask = draw_settings(model, parameters), token_mask(len(letters), allowed)

    seed = first_seed(parameters)
    chosen, probabilities = draw_one(logits, mask, sampling._replace(mask=None), seed)
    model.monitor.wrote(1)
    order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]
    candidates = list(map(Candidate, [letters[index] for index in order.tolist()], probabilities[order].tolist()))
    return NextLetterResult(letters[chosen], candidates, seed, model.name, prompt.changes)


async def complete_word(model: ServedModel, caller: Caller, parameters: CompleteWordParameters) -> CompleteWordResult:
    """The likeliest words that finish what is being typed, or that come next."""
    model.check_sees_letters("complete-word")
    prompt, window = await read_prompt(model, caller, parameters.prompt, parameters), model.window(parameters)
    typed = typed_word(prompt.text)
    with _admit(model, caller, window, prompt, batch=BATCH) as job:
        best = await model.word_search.best(job, window, prompt.context, typed, parameters.count)
    return CompleteWordResult([Word(*word) for word in best], typed, model.name, prompt.changes)


def _admit(model: ServedModel, caller: Caller, window: Window, prompt: Prompt, batch: int) -> JobHandle:
    """For the prompt's last word, and then for steps of up to `batch` branches."""
    length, scored = len(prompt.context), model.continuations.backed_up(prompt.context) + 1
    caller.reserve(LOGIT_BYTES * max(batch, scored) * model.architecture.vocabulary_size, "raise the limit")
    longest = length + LONGEST_WORD * (batch > 1)
    return model.admit(caller, cost_of(window, length, min(scored, length)), longest, prompt.token_count)
