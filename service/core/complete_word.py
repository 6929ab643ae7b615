"""/complete-word: the word that is being typed."""

from letterpress.service.core.parameters import CompleteWordParameters
from letterpress.service.core.prompts import read_prompt
from letterpress.service.core.results import CompleteWordResult, Word
from letterpress.service.core.searching import complete
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller


async def complete_word(model: ServedModel, caller: Caller, parameters: CompleteWordParameters) -> CompleteWordResult:
    """The likeliest words that finish what is being typed, or that come next."""
    model.check_sees_letters("complete-word")
    prompt = await read_prompt(model, caller, parameters.prompt, parameters)
    ranking, limit_reached = await complete(model, caller, parameters, prompt, model.word_search)
    words = [Word(*word) for word in ranking.best()]
    return CompleteWordResult(words, ranking.typed, limit_reached, model.name, prompt.changes)
