"""Text to token ids and back, as lm-evaluation-harness expects them."""

from letterpress.service.core.parameters import DetokenizeParameters, TokenizeParameters
from letterpress.service.core.prompts import SHORTER, decode_ids, read_prompt
from letterpress.service.core.results import DetokenizeResult, TokenizeResult
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller

BYTES_PER_LETTER = 10  # of a list of its tokens


async def tokenize(model: ServedModel, caller: Caller, parameters: TokenizeParameters) -> TokenizeResult:
    """Text to token ids."""
    caller.charge(BYTES_PER_LETTER * len(parameters.prompt), SHORTER)
    tokens = (await read_prompt(model, caller, parameters.prompt, parameters, whole=True)).tokens
    with_start = parameters.add_special_tokens and model.tokenizer.start is not None
    return TokenizeResult(model.tokenizer.context(tokens) if with_start else tokens)


async def detokenize(model: ServedModel, caller: Caller, parameters: DetokenizeParameters) -> DetokenizeResult:
    """Token ids to text."""
    texts = []
    async for _, text in decode_ids(model.tokenizer, caller, parameters.tokens, "tokens"):
        caller.charge(4 * len(text), SHORTER)  # only decoding shows how long the reply is
        texts.append(text)
    text = "".join(texts)
    return DetokenizeResult(text.removeprefix(" ") if model.tokenizer.puts_a_space_first else text)
