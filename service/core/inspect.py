"""What happens inside the model."""

import math

import numpy as np

from letterpress.model.backends.base import Trace
from letterpress.model.config import Architecture
from letterpress.service.core.parameters import InspectParameters
from letterpress.service.core.prompts import read_prompt
from letterpress.service.core.results import InspectResult
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.sequence import Sequence
from letterpress.service.errors import InvalidRequest, Unsupported

MAX_SHARES = 2_500_000  # of attention, in one result


def max_inspected(shape: Architecture | None) -> int:
    return min(shape.window, math.isqrt(MAX_SHARES // (shape.blocks * shape.heads))) if shape else 0


async def inspect(model: ServedModel, caller: Caller, parameters: InspectParameters) -> InspectResult:
    """Where each head looks, and how each position's vector grows through the blocks."""
    if (shape := model.architecture) is None:
        raise Unsupported(
            f"inspect cannot work on {model.name}, which runs on its own code and shows no attention maps", "model"
        )
    prompt, window = await read_prompt(model, caller, parameters.prompt, parameters), model.window(parameters)
    seen = window.visible(prompt.context)
    if (count := len(seen)) > (limit := max_inspected(shape)):
        raise InvalidRequest(f"prompt: it has {count:,} tokens, and /inspect takes at most {limit}", "prompt")
    attention_shape = (shape.blocks, shape.heads, count, count)
    trace = Trace(np.zeros(attention_shape, np.float32), np.zeros((shape.blocks + 1, count), np.float32))
    sequence = Sequence(model.backend, window, seen, scored=count, trace=trace)
    with model.admit(caller, sequence.remaining, count, trace.attention.nbytes, prompt.token_count) as request:
        await request.run([sequence])
    tokens, unfinished = model.tokenizer.texts(seen), model.tokenizer.unfinished(seen)
    return InspectResult(tokens, unfinished, trace.attention, trace.lengths, model.name, prompt.changes)
