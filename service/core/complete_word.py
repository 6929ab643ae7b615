"""/complete-word: the word that is being typed."""

from letterpress.model.window import Window
from letterpress.service.core.parameters import CompleteWordParameters
from letterpress.service.core.prompts import Prompt, read_prompt
from letterpress.service.core.results import CompleteWordResult, Word
from letterpress.service.core.served import ServedModel
from letterpress.service.core.typed_text import forms_of, listed
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.engine.sequence import Sequence
from letterpress.service.search.words import BATCH, MAX_WORD_LENGTH, SEARCH_BYTES, typed_word


async def complete_word(model: ServedModel, caller: Caller, parameters: CompleteWordParameters) -> CompleteWordResult:
    """The likeliest words that finish what is being typed, or that come next."""
    model.check_sees_letters("complete-word")
    prompt, window = await read_prompt(model, caller, parameters.prompt, parameters), model.window(parameters)
    typed, banned = typed_word(prompt.text), forms_of(listed(parameters.banned))
    with admit_search(model, caller, window, prompt, batch=BATCH) as request:
        best = await model.word_search.best(request, window, prompt.context, typed, parameters.count, banned)
    return CompleteWordResult([Word(*word) for word in best], typed, model.name, prompt.changes)


def admit_search(model: ServedModel, caller: Caller, window: Window, prompt: Prompt, batch: int) -> RequestHandle:
    """A search scores the prompt's last word, and then takes steps of up to `batch` branches."""
    length = len(prompt.context)
    scored = min(model.continuations.backed_up(prompt.context) + 1, length)
    cost = Sequence(model.backend, window, prompt.context, scored=scored).remaining
    memory = SEARCH_BYTES + 4 * max(batch, scored) * model.vocabulary_size + 8 * batch * length
    return model.admit(caller, cost, length + MAX_WORD_LENGTH, memory, prompt.token_count)
