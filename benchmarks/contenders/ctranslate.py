"""CTranslate2 in this process, so it pays nothing for HTTP, in its fastest precision and use of the cores."""

import contextlib
import functools
import itertools
import os
from pathlib import Path

import numpy as np

from benchmarks.kept import Trials, written_once
from benchmarks.load import repeat
from benchmarks.workloads import Timer, Workload, prompts
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.model import Model

PRECISIONS = ("float32", "int8")


class CTranslate2:
    name = "CTranslate2"
    tolerance = 1e-4
    how_to_get = "pip install '.[bench]'"
    rounded = ("int8",)

    def __init__(self, model: Model, folder: Path, device: str = "cpu") -> None:
        import ctranslate2

        self._model, self._library = model, ctranslate2
        self._folder = written_once(folder / "ctranslate2", functools.partial(_convert, model))
        switches = sorted(item for item in os.environ.items() if item[0].startswith(("CT2_", "ONEDNN_", "MKL_")))
        self._trials = Trials(self._folder, f"{ctranslate2.__version__} {switches}")

    def probabilities(self, tokens: list[int]) -> dict[int, float]:
        logprobs = self._generator("float32", 1, 1).forward_batch([tokens], return_log_probs=True)
        return dict(enumerate(np.exp(np.array(logprobs)[0, -1])))

    def losses(self, precision: str, pieces: list[list[int]]) -> list[float]:
        """The loss of each token after a piece's first."""
        generator = self._generator(precision, 1, usable_cores())
        scored = [generator.score_batch([[*map(str, piece)]])[0] for piece in pieces]
        return [-logprob for result in scored for logprob in result.log_probs]

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer | None:
        """The threads work inside one batch, or each on a batch of its own. It has no cache between calls."""
        if workload.typed:
            return None
        window = self._model.architecture.window
        length, new = workload.prompt, max(workload.new, 1)
        if length + new > window:
            length, new = window, 1
        texts = itertools.cycle([[*map(str, tokens)] for tokens in prompts(self._model, length)])

        def set_up(precision: str, workers: int, threads: int) -> Timer:
            generator = self._generator(precision, workers, threads)

            def call(new: int = new) -> int:
                results = generator.generate_batch(
                    list(itertools.islice(texts, workload.samples)),
                    max_batch_size=-(-workload.samples // workers),
                    max_length=new,
                    include_prompt_in_result=False,
                    sampling_topk=workload.options.get("top_k", 0),
                    sampling_temperature=0.8,
                    end_token=[],
                )
                return sum(len(result.sequences_ids[0]) for result in results)

            call(min(new, 2))
            return functools.partial(repeat, call)

        return self._trials.fastest_in_process(workload, PRECISIONS, set_up)

    def _generator(self, precision: str, workers: int, threads: int):
        return self._library.Generator(
            str(self._folder), compute_type=precision, inter_threads=workers, intra_threads=threads
        )


def _convert(model: Model, folder: Path) -> None:
    from ctranslate2 import specs

    shape, tensors = model.architecture, model.tensors
    activations = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "silu": "SWISH"}
    spec = specs.TransformerDecoderModelSpec.from_config(
        shape.blocks,
        shape.heads,
        num_heads_kv=shape.kv_heads,
        activation=specs.Activation[activations[shape.activation]],
        ffn_glu=shape.gated_mlp,
        rms_norm=shape.norm == "rms",
        rotary_dim=0 if shape.positions == "rotary" else None,  # 0 stands for the whole head
        rotary_interleave=False,
        rotary_base=shape.rotary_base,
    )
    spec.config.layer_norm_epsilon = shape.norm_epsilon

    def linear(target, name: str) -> None:
        target.weight = tensors["token_table.weight" if name == "head" and shape.tied else f"{name}.weight"]
        if f"{name}.bias" in tensors:
            target.bias = tensors[f"{name}.bias"]

    def norm(target, name: str) -> None:
        target.gamma = tensors[f"{name}.weight"]
        if shape.norm_bias:
            target.beta = tensors[f"{name}.bias"]

    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = tensors["token_table.weight"]
    if shape.positions == "table":
        decoder.position_encodings.encodings = tensors["position_table.weight"]
    for index, layer in enumerate(decoder.layer):
        norm(layer.self_attention.layer_norm, f"blocks.{index}.attention_norm")
        linear(layer.self_attention.linear[0], f"blocks.{index}.query_key_value")
        linear(layer.self_attention.linear[1], f"blocks.{index}.attention_output")
        norm(layer.ffn.layer_norm, f"blocks.{index}.mlp_norm")
        if shape.gated_mlp:
            linear(layer.ffn.linear_0, f"blocks.{index}.mlp_gate")
        linear(layer.ffn.linear_0_noact if shape.gated_mlp else layer.ffn.linear_0, f"blocks.{index}.mlp_expand")
        linear(layer.ffn.linear_1, f"blocks.{index}.mlp_contract")
    norm(decoder.layer_norm, "final_norm")
    linear(decoder.projection, "head")
    spec.register_vocabulary([str(token) for token in range(shape.vocabulary_size)])
    spec.config.unk_token = spec.config.bos_token = spec.config.eos_token = "0"
    spec.validate()
    spec.optimize()
    folder.mkdir()
    spec.save(str(folder))
