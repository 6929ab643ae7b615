"""/complete-line: the line that is being typed."""

from letterpress.service.core.parameters import CompleteLineParameters
from letterpress.service.core.prompts import read_prompt
from letterpress.service.core.results import CompleteLineResult, Line
from letterpress.service.core.searching import complete
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest
from letterpress.service.search.spans import LINE, MAX_LINE_LENGTH


async def complete_line(model: ServedModel, caller: Caller, parameters: CompleteLineParameters) -> CompleteLineResult:
    """The likeliest whole lines that begin with the prompt's last line."""
    model.check_sees_letters("complete-line")
    prompt = await read_prompt(model, caller, parameters.prompt, parameters)
    if len(LINE.typed(prompt.text)) > MAX_LINE_LENGTH:
        raise InvalidRequest(f"prompt: its last line must have at most {MAX_LINE_LENGTH:,} letters", "prompt")
    ranking, limit_reached = await complete(model, caller, parameters, prompt, model.line_search)
    lines = [Line(*line) for line in ranking.best()]
    return CompleteLineResult(lines, ranking.typed, limit_reached, model.name, prompt.changes)
