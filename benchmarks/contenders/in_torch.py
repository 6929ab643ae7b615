"""What users run today: the plain loop, the same under torch.compile, and transformers' generate."""

import contextlib
import itertools
from pathlib import Path

import torch
from torch.nn import functional

from benchmarks.load import repeat
from benchmarks.workloads import Timer, Workload, prompts
from letterpress.model.gpt import GPT, attend_to_the_past
from letterpress.model.storage.model import Model

TOKENS_TIMED_PAST_THE_WINDOW = 10
TEMPERATURE = 0.8
WARM_UP_CALLS = 2


class PlainLoop:
    """The whole window for every token, with a workload's samples as one batch.

    On a GPU it is timed in bfloat16, which is the fastest there. Its probabilities are checked in float32.
    """

    name = "Plain loop"
    tolerance = 1e-4
    how_to_get = "pip install '.[bench]'"

    def __init__(self, model: Model, scratch: Path, device: str = "cpu") -> None:
        self._model, self._device, self._window = model, device, model.architecture.window
        self._module = self.build().to(device)

    def build(self) -> torch.nn.Module:
        return GPT.from_tensors(self._model.architecture, self._model.tensors)

    def last_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._module(tokens[:, -self._window :])[:, -1]

    def write(self, tokens: torch.Tensor, new: int, top_k: int) -> torch.Tensor:
        for _ in range(new):
            tokens = torch.cat([tokens, _draw(self.last_logits(tokens), top_k)], 1)
        return tokens

    @torch.inference_mode()
    def probabilities(self, tokens: list[int]) -> dict[int, float]:
        return dict(enumerate(self.last_logits(torch.tensor([tokens], device=self._device))[0].softmax(-1).tolist()))

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer:
        length, new, top_k = workload.prompt, max(workload.new, 1), workload.options.get("top_k", 0)
        if length + new > self._window:
            length, new = self._window, TOKENS_TIMED_PAST_THE_WINDOW
        batches = itertools.cycle(
            torch.tensor(prompts(self._model, length), device=self._device).split(workload.samples)
        )
        precision = "bfloat16" if self._device == "cuda" else "float32"
        self._module.to(getattr(torch, precision))

        @torch.no_grad()
        def call() -> int:
            return self.write(next(batches), new, top_k).cpu()[:, length:].numel()

        for _ in range(WARM_UP_CALLS):
            call()
        return lambda seconds: repeat(call, seconds)._replace(setting=precision)


class CompiledLoop(PlainLoop):
    """The plain loop's step, with its draw, as one CUDA graph. Texts are padded to their final length for that."""

    name = "torch.compile"

    def __init__(self, model: Model, scratch: Path, device: str = "cpu") -> None:
        super().__init__(model, scratch, device)
        self._compiled_step = torch.compile(self._step, mode="reduce-overhead", dynamic=False)

    def write(self, tokens: torch.Tensor, new: int, top_k: int) -> torch.Tensor:
        length = tokens.shape[1]
        padded, lasts = functional.pad(tokens, (0, new)), torch.arange(length - 1, length + new, device=self._device)
        for index in range(new):
            padded[:, length + index] = self._compiled_step(padded, lasts[index, None].clone(), top_k)[:, 0]
        return padded

    def _step(self, padded: torch.Tensor, last: torch.Tensor, top_k: int) -> torch.Tensor:
        positions = torch.arange(padded.shape[1], device=padded.device)
        hidden = self._module.hidden_states(padded, positions, attend_to_the_past)[-1]
        return _draw(self._module.logits(hidden.index_select(1, last)[:, 0]), top_k)


class Transformers(PlainLoop):
    """`generate` with its cache inside the window, and the plain loop past it."""

    name = "transformers"
    cache = "dynamic"

    def build(self) -> torch.nn.Module:
        return _as_gpt2(self._model)

    def last_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._module(tokens[:, -self._window :], logits_to_keep=1, use_cache=False).logits[:, -1]

    def write(self, tokens: torch.Tensor, new: int, top_k: int) -> torch.Tensor:
        if tokens.shape[1] + new > self._window:
            return super().write(tokens, new, top_k)
        options = {"do_sample": True, "temperature": TEMPERATURE, "top_k": top_k, "cache_implementation": self.cache}
        return self._module.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=new, **options)


class CompiledTransformers(Transformers):
    """With a static cache on a GPU, `generate` runs each step through torch.compile, as a CUDA graph."""

    name = "transformers, compiled"
    cache = "static"


def _draw(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    if not top_k:
        return torch.multinomial((logits / TEMPERATURE).softmax(-1), 1)
    best, tokens = logits.topk(top_k)
    return tokens.gather(1, _draw(best, 0))


def _as_gpt2(model: Model):
    from transformers import GPT2Config, GPT2LMHeadModel

    shape = model.architecture
    gpt = GPT.from_tensors(shape, model.tensors)
    activation = "gelu_pytorch_tanh" if shape.activation == "gelu_tanh" else shape.activation
    sizes = {"n_positions": shape.window, "n_embd": shape.width, "n_layer": shape.blocks, "n_head": shape.heads}
    no_special_tokens = {"bos_token_id": None, "eos_token_id": None}
    gpt2 = GPT2LMHeadModel(
        GPT2Config(vocab_size=shape.vocabulary_size, activation_function=activation, **sizes, **no_special_tokens)
    )
    body = gpt2.transformer
    body.wte, body.wpe, body.ln_f, gpt2.lm_head = gpt.token_table, gpt.position_table, gpt.final_norm, gpt.head
    for theirs, ours in zip(body.h, gpt.blocks, strict=True):
        theirs.ln_1, theirs.attn.c_attn, theirs.attn.c_proj = (
            ours.attention_norm,
            ours.query_key_value,
            ours.attention_output,
        )
        theirs.ln_2, theirs.mlp.c_fc, theirs.mlp.c_proj = ours.mlp_norm, ours.mlp_expand, ours.mlp_contract
    return gpt2.eval()
