"""How each of OpenAI's requests becomes the one generation, which its route then renders."""

from functools import partial
from itertools import islice
from typing import Any

from letterpress.model.tokenizers.base import Tokenizer
from letterpress.service.core.generate import Extras, Generation, start_generation
from letterpress.service.core.parameters import MAX_SAMPLES, JsonSchema, ResponseFormat
from letterpress.service.core.prompts import MAX_REPORTED, ChatText
from letterpress.service.core.results import PromptChanges
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest, Unsupported
from letterpress.service.http.responses import Json
from letterpress.service.routes.openai.calls import call_schema
from letterpress.service.routes.openai.messages import Message
from letterpress.service.routes.openai.options import SharedOptions
from letterpress.service.routes.openai.schemas import ChatOptions
from letterpress.service.routes.openai.tools import Function


async def start_completion(
    model: ServedModel, caller: Caller, parameters: SharedOptions, prompts: list[Any], param: str, extras: Extras
) -> Generation:
    if parameters.ignore_eos and model.tokenizer.ends:
        raise Unsupported("ignore_eos: this model's end token always ends a sample; leave it out", "ignore_eos")
    if len(prompts) * (parameters.n or 1) > MAX_SAMPLES:
        raise InvalidRequest(f"n: the prompts times n must be at most {MAX_SAMPLES}", "n")
    if parameters.unknown is None and "unknown" not in model.settings.model_fields_set:
        # An unchanged application cannot send `unknown`. But a score of other text than was sent would be wrong.
        parameters.unknown = "error" if extras.scores_prompts else "skip"
    return await start_generation(model, caller, parameters, prompts, param, extras)


async def start_chat(
    model: ServedModel, caller: Caller, parameters: ChatOptions, functions: list[Function], extras: Extras
) -> Generation:
    """With `functions`, each sample is a call of one of them. A format that was asked for holds only for answers."""
    if functions:
        for field in ("stop", "pattern"):
            if getattr(parameters, field):
                raise Unsupported(f"{field} cannot go with a forced call, whose arguments must fit their schema", field)
        schema = JsonSchema(schema=call_schema(functions))
        parameters.response_format = ResponseFormat(type="json_schema", json_schema=schema)
    prompt = await _chat_prompt(model.tokenizer, caller, parameters.history(), functions)
    try:
        return await start_completion(model, caller, parameters, [prompt], parameters.prompt_field, extras)
    except InvalidRequest as error:
        if error.param != "response_format":
            raise
        field = "tools" if functions else parameters.format_field
        raise type(error)(str(error).replace("response_format", field), field) from None


async def _chat_prompt(tokenizer: Tokenizer, caller: Caller, messages: list[Message], functions: list[Function]) -> str:
    """A template is shown only tools that must be called. It would else invite calls in place of a plain answer."""
    if tokenizer.chat_template is None:
        separator = next((blank for blank in "\n " if tokenizer.letters is None or blank in tokenizer.letters), "")
        return separator.join([message.text for message in messages])
    turns, tools = [each.for_template() for each in messages], [each.for_template() for each in functions]
    return ChatText(await caller.offload(partial(tokenizer.chat_template.render, turns, tools or None)))


def prompt_changes(generation: Generation) -> Json:
    """OpenAI's replies have no such field, so it comes only if the model read other text than the prompts sent."""
    changes = [prompt.changes for prompt in generation.prompts]
    replaced = {letter: form for each in changes for letter, form in each.replaced.items()}
    skipped = list(dict.fromkeys([letter for each in changes for letter in each.skipped]))
    outside_window = sum([each.outside_window for each in changes])
    if not (replaced or skipped or outside_window):
        return {}
    merged = PromptChanges(
        replaced=dict(islice(replaced.items(), MAX_REPORTED)),
        skipped=skipped[:MAX_REPORTED],
        outside_window=outside_window,
    )
    return {"prompt_changes": merged}
