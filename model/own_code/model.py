"""The record of a model that runs as its owner's code. The service reads it as it reads a `Model`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from letterpress.model.storage.model import Defaults
from letterpress.model.tokenizers.base import Tokenizer

if TYPE_CHECKING:  # which needs torch
    from letterpress.model.own_code.calling import OwnCode


@dataclass
class OwnModel:
    name: str
    tokenizer: Tokenizer
    code: "OwnCode"
    window: int
    why: str  # the kernel does not run it
    fingerprint: str
    logits_width: int  # with any padding ids
    logits_type: str  # "float32", "bfloat16" or "float16"
    noise_type: str  # of the random numbers that torch.multinomial would draw for such logits
    gives_every_position: bool  # and not only the last one's logits
    is_causal: bool  # one call gives the logits after each of a text's tokens
    sample_text: list[int]  # one that the code can read

    defaults = Defaults(sampler="multinomial")
    architecture = verification = known_lines = None
