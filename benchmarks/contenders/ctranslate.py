"""CTranslate2 in this process, so it pays nothing for HTTP."""

import itertools
from pathlib import Path

import numpy as np

from benchmarks.load import repeat
from benchmarks.workloads import Measurement, Workload, prompts
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.folder import Model


class CTranslate2:
    name = "CTranslate2"
    tolerance = 1e-4
    how_to_get = "pip install '.[bench]'"

    def __init__(self, model: Model, scratch: Path) -> None:
        import ctranslate2

        self._model, self._folder, self._library = model, scratch / "ctranslate2", ctranslate2
        self._folder.mkdir(exist_ok=True)
        _convert(model, self._folder)

    def probabilities(self, tokens: list[int]) -> dict[int, float]:
        logprobs = self._generator(1, 1).forward_batch([tokens], return_log_probs=True)
        return dict(enumerate(np.exp(np.array(logprobs)[0, -1])))

    def measure(self, workload: Workload, seconds: int) -> Measurement:
        """With the threads inside one batch, or each on a batch of its own, whichever is faster."""
        window, cores = self._model.architecture.window, usable_cores()
        length, new = workload.prompt, max(workload.new, 1)
        if length + new > window:
            length, new = window, 1
        texts = itertools.cycle([[*map(str, tokens)] for tokens in prompts(self._model, length)])

        def run(workers: int, threads: int) -> Measurement:
            generator = self._generator(workers, threads)

            def call() -> int:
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

            call()
            return repeat(call, seconds / 2)

        return max(run(1, cores), run(min(cores, workload.samples), 1))

    def _generator(self, workers: int, threads: int):
        return self._library.Generator(
            str(self._folder), compute_type="float32", inter_threads=workers, intra_threads=threads
        )


def _convert(model: Model, folder: Path) -> None:
    from ctranslate2 import specs

    shape, tensors = model.architecture, model.tensors
    activation = {"relu": specs.Activation.RELU, "gelu": specs.Activation.GELU, "gelu_tanh": specs.Activation.GELUTanh}
    spec = specs.TransformerDecoderModelSpec.from_config(
        shape.blocks, shape.heads, activation=activation[shape.activation]
    )

    def linear(target, name: str) -> None:
        target.weight = tensors.get(f"{name}.weight", tensors["token_table.weight"])
        if f"{name}.bias" in tensors:
            target.bias = tensors[f"{name}.bias"]

    def norm(target, name: str) -> None:
        target.gamma, target.beta = tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = tensors["token_table.weight"]
    decoder.position_encodings.encodings = tensors["position_table.weight"]
    for index, layer in enumerate(decoder.layer):
        norm(layer.self_attention.layer_norm, f"blocks.{index}.attention_norm")
        linear(layer.self_attention.linear[0], f"blocks.{index}.query_key_value")
        linear(layer.self_attention.linear[1], f"blocks.{index}.attention_output")
        norm(layer.ffn.layer_norm, f"blocks.{index}.mlp_norm")
        linear(layer.ffn.linear_0, f"blocks.{index}.mlp_expand")
        linear(layer.ffn.linear_1, f"blocks.{index}.mlp_contract")
    norm(decoder.layer_norm, "final_norm")
    linear(decoder.projection, "head")
    spec.register_vocabulary([str(token) for token in range(shape.vocabulary_size)])
    spec.config.unk_token = spec.config.bos_token = spec.config.eos_token = "0"
    spec.validate()
    spec.optimize()
    spec.save(str(folder))
