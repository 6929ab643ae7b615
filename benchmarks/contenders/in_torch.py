"""What users run today: the plain loop, the same under torch.compile, and transformers' generate."""

import contextlib
import functools
import itertools
from pathlib import Path

import torch

from benchmarks.load import repeat
from benchmarks.workloads import Timer, Workload, prompts
from letterpress.model.gpt import GPT
from letterpress.model.storage.model import Model

TOKENS_TIMED_PAST_THE_WINDOW = 10


class PlainLoop:
    """The whole window for every token, with a workload's samples as one batch."""

    name = "Plain loop"
    tolerance = 1e-4
    how_to_get = "pip install '.[bench]'"

    def __init__(self, model: Model, scratch: Path, device: str = "cpu") -> None:
        self._model, self._device, self._window = model, device, model.architecture.window
        self._gpt = GPT.from_tensors(model.architecture, model.tensors).to(device)

    def last_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._gpt(tokens[:, -self._window :])[:, -1]

    def write(self, tokens: torch.Tensor, new: int, top_k: int) -> torch.Tensor:
        for _ in range(new):
            tokens = torch.cat([tokens, torch.multinomial((self.last_logits(tokens) / 0.8).softmax(-1), 1)], 1)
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

        @torch.inference_mode()
        def call(new: int = new) -> int:
            return self.write(next(batches), new, top_k).cpu()[:, length:].numel()

        for _ in range(3):
            call(min(new, 2))
        return functools.partial(repeat, call)


class CompiledLoop(PlainLoop):
    """Texts are padded to the window, so that one CUDA graph serves every step."""

    name = "torch.compile"

    def __init__(self, model: Model, scratch: Path, device: str = "cpu") -> None:
        super().__init__(model, scratch, device)
        self._compiled = torch.compile(self._gpt, mode="reduce-overhead", dynamic=False)

    def last_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        seen = tokens[:, -self._window :]
        padded = tokens.new_zeros(len(tokens), self._window)  # always the same strides, so it compiles once
        padded[:, : seen.shape[1]] = seen
        return self._compiled(padded)[:, seen.shape[1] - 1]


class Transformers(PlainLoop):
    """`generate` with its cache inside the window, and the plain loop past it."""

    name = "transformers"

    def __init__(self, model: Model, scratch: Path, device: str = "cpu") -> None:
        super().__init__(model, scratch, device)
        self._gpt2 = _as_gpt2(model).to(device)

    def last_logits(self, tokens: torch.Tensor) -> torch.Tensor:
        return self._gpt2(tokens[:, -self._window :], logits_to_keep=1, use_cache=False).logits[:, -1]

    def write(self, tokens: torch.Tensor, new: int, top_k: int) -> torch.Tensor:
        if tokens.shape[1] + new > self._window:
            return super().write(tokens, new, top_k)
        sampling = {"do_sample": True, "temperature": 0.8, "top_k": top_k}
        return self._gpt2.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=new, **sampling)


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
