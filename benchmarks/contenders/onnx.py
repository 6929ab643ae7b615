"""ONNX Runtime GenAI in this process, so it pays nothing for HTTP, in its fastest precision and use of the cores."""

import contextlib
import functools
import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.contenders import PeerUnfit
from benchmarks.kept import Trials, written_once
from benchmarks.load import repeat
from benchmarks.workloads import Timer, Workload, prompts
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.model import Model

# The builder's precision, and its extra options. Scales are for blocks of 32 weights unless those say otherwise.
PRECISIONS = {
    "float32": ["fp32"],
    "int8": ["int8", "accuracy_level=4"],
    "int4": ["int4"],
    "int4/128": ["int4", "block_size=128"],
}
NAMES = {
    "token_table": "model.embed_tokens",
    "blocks": "model.layers",
    "attention_norm": "input_layernorm",
    "attention_output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp_gate": "mlp.gate_proj",
    "mlp_expand": "mlp.up_proj",
    "mlp_contract": "mlp.down_proj",
    "final_norm": "model.norm",
}


class OnnxRuntime:
    name = "ONNX Runtime"
    tolerance = 1e-4
    how_to_get = "pip install '.[bench]'"
    rounded = ("int8", "int4", "int4/128")

    def __init__(self, model: Model, folder: Path, device: str = "cpu") -> None:
        if model.architecture.positions != "rotary":
            raise PeerUnfit("its builder takes no model of GPT-2's kind")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as it loads, here and in its builder
        import onnxruntime_genai

        onnxruntime_genai.disable_telemetry_events()
        self._model, self._library = model, onnxruntime_genai
        folder /= f"onnx-{onnxruntime_genai.__version__}"
        source = written_once(folder / "source", functools.partial(_write_as_llama, model))
        self._folders = {
            name: written_once(folder / name.replace("/", "-"), functools.partial(_build, source, options))
            for name, options in PRECISIONS.items()
        }
        self._trials = Trials(folder, onnxruntime_genai.__version__)

    def probabilities(self, tokens: list[int]) -> dict[int, float]:
        generator = self._generator(self._session("float32", 1), max_length=len(tokens) + 1)
        generator.append_tokens(tokens)
        return dict(enumerate(np.exp(_last_logprobs(generator))))

    def losses(self, precision: str, pieces: list[list[int]]) -> list[float]:
        """The loss of each token after a piece's first. They are fed one at a time, as when it writes them."""
        session, losses = self._session(precision, usable_cores()), []
        for piece in pieces:
            generator = self._generator(session, max_length=len(piece))
            for token, following in itertools.pairwise(piece):
                generator.append_tokens([token])
                losses.append(-_last_logprobs(generator)[following])
        return losses

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer | None:
        """The threads work inside one batch, or each on a batch of its own. It has no cache between calls."""
        if workload.typed:
            return None
        shape, cores = self._model.architecture, usable_cores()
        length, new = workload.prompt, max(workload.new, 1)
        if length + new > shape.window:
            length, new = shape.window - 1, 1
        texts, pool = itertools.cycle(prompts(self._model, length)), cleanup.enter_context(ThreadPoolExecutor(cores))
        sampling = {"do_sample": True, "temperature": 0.8, "top_k": workload.options.get("top_k", 0)}

        def write(session, batch: np.ndarray, new: int) -> int:
            lengths = {"min_length": length + new, "max_length": length + new}
            generator = self._generator(session, batch_size=len(batch), **lengths, **sampling)
            generator.append_tokens(batch)
            for _ in range(new):
                generator.generate_next_token()
            return len(batch) * new

        def set_up(precision: str, workers: int, threads: int) -> Timer:
            session = self._session(precision, threads)

            def call(new: int = new) -> int:
                batches = np.array_split(np.int32(list(itertools.islice(texts, workload.samples))), workers)
                return sum(pool.map(lambda batch: write(session, batch, new), batches))

            call(min(new, 2))
            return functools.partial(repeat, call)

        return self._trials.fastest_in_process(workload, PRECISIONS, set_up)

    def _session(self, precision: str, threads: int):
        """Left to itself, it would take only half of the cores."""
        config = self._library.Config(str(self._folders[precision]))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        return self._library.Model(config)

    def _generator(self, session, **search):
        parameters = self._library.GeneratorParams(session)
        parameters.set_search_options(**search)
        return self._library.Generator(session, parameters)


def _last_logprobs(generator) -> np.ndarray:
    logits = generator.get_logits()[0, -1].astype(np.float64)
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def _build(source: Path, choice: list[str], folder: Path) -> None:
    """The head is pruned, so that a prompt's earlier positions get no logits."""
    precision, *options = choice
    places = ["--input", source, "--output", folder, "--cache_dir", folder.parent]
    choices = ["--precision", precision, "--execution_provider", "cpu", "--extra_options", "prune_lm_head=true"]
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *places, *choices, *options]
    if (built := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise SystemExit(f"ONNX Runtime's builder failed:\n{built.stderr[-2000:]}")


def _write_as_llama(model: Model, folder: Path) -> None:
    """The builder reads transformers' format. It wants a tokenizer there, though it is given only ids."""
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, models
    from transformers import LlamaConfig, PreTrainedTokenizerFast

    shape, tensors = model.architecture, dict(model.tensors)
    for block in (f"blocks.{index}" for index in range(shape.blocks)):
        parts = np.split(tensors.pop(f"{block}.query_key_value.weight"), np.cumsum(shape.query_key_value_widths[:2]))
        tensors |= {f"{block}.self_attn.{part}_proj.weight": weight for part, weight in zip("qkv", parts, strict=True)}
    LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=shape.vocabulary_size,
        max_position_embeddings=shape.window,
        num_hidden_layers=shape.blocks,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.kv_heads,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        rms_norm_eps=shape.norm_epsilon,
        rope_theta=shape.rotary_base,
        tie_word_embeddings=shape.tied,
    ).save_pretrained(folder)
    renamed = {".".join(NAMES.get(part, part) for part in name.split(".")): each for name, each in tensors.items()}
    save_file(renamed, folder / "model.safetensors", metadata={"format": "pt"})
    ids = models.WordLevel({str(token): token for token in range(shape.vocabulary_size)}, unk_token="0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(ids)).save_pretrained(folder)
