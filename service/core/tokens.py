"""Text to token ids and back, as lm-evaluation-harness expects them."""

from letterpress.model.tokenizers.base import Tokenizer
from letterpress.service.core.parameters import DetokenizeParameters, TokenizeParameters
from letterpress.service.core.prompts import decode_ids, read_prompt
from letterpress.service.core.results import DetokenizeResult, TokenizeResult
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller


async def tokenize(model: ServedModel, caller: Caller, parameters: TokenizeParameters) -> TokenizeResult:
    """Text to token ids."""
    tokens = (await read_prompt(model, caller, parameters.prompt, parameters, whole=True)).tokens
    with_start = parameters.add_special_tokens and model.tokenizer.start is not None
    return TokenizeResult(model.tokenizer.context(tokens) if with_start else tokens)


async def detokenize(model: ServedModel, caller: Caller, parameters: DetokenizeParameters) -> DetokenizeResult:
    """Token ids to text."""
    text = await decode_ids(model.tokenizer, caller, parameters.tokens, "tokens")
    return DetokenizeResult(text.removeprefix(" ") if _puts_a_space_first(model.tokenizer) else text)


def _puts_a_space_first(tokenizer: Tokenizer) -> bool:
    if tokenizer.unit == "subword":
        return tokenizer.decode(tokenizer.encode("a")).startswith(" ")
    return tokenizer.unit == "word"
