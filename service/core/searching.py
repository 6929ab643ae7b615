"""What the use cases that search have in common: their admission, and completing a word or a line."""

from letterpress.model.window import Window
from letterpress.service.core.parameters import CompletionParameters
from letterpress.service.core.prompts import Prompt
from letterpress.service.core.served import ServedModel
from letterpress.service.core.typed_text import forms_of, listed
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.engine.sequence import Sequence
from letterpress.service.search.budget import MAX_BATCH
from letterpress.service.search.completions import SEARCH_BYTES, CompletionSearch
from letterpress.service.search.ranking import Ranking
from letterpress.service.search.spans import MAX_WORD_LENGTH


async def complete(
    model: ServedModel,
    caller: Caller,
    parameters: CompletionParameters,
    prompt: Prompt,
    search: CompletionSearch,
) -> tuple[Ranking, bool]:
    """The ranking of the prompt's completions, and whether the search reached its limit."""
    window, banned = model.window(parameters), forms_of(listed(parameters.banned))
    ranking = search.ranking(prompt.text, parameters.count, banned)
    with admit_search(model, caller, window, prompt, search.max_forks) as request:
        return ranking, await search.run(request, window, prompt.context, ranking)


def admit_search(model: ServedModel, caller: Caller, window: Window, prompt: Prompt, forks: int) -> RequestHandle:
    """A search scores the prompt's last word, and then reads batches of up to `forks` positions."""
    length = len(prompt.context)
    scored = min(model.continuations.backed_up(prompt.context) + 1, length)
    cost = Sequence(model.backend, window, prompt.context, scored=scored).remaining
    memory = SEARCH_BYTES + 4 * max(forks, scored) * model.vocabulary_size + 8 * min(forks, MAX_BATCH) * length
    return model.admit(caller, cost, length + MAX_WORD_LENGTH, memory, prompt.token_count)
