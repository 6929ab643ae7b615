"""llama.cpp's server over HTTP, on its gpt2 architecture in float32."""

import math
import shutil
from pathlib import Path

import numpy as np

from benchmarks.load import server, wrk
from benchmarks.workloads import Measurement, Workload, prompts
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.folder import Model

NAMES = {
    "token_table": "token_embd",
    "position_table": "position_embd",
    "blocks": "blk",
    "attention_norm": "attn_norm",
    "query_key_value": "attn_qkv",
    "attention_output": "attn_output",
    "mlp_norm": "ffn_norm",
    "mlp_expand": "ffn_up",
    "mlp_contract": "ffn_down",
    "final_norm": "output_norm",
    "head": "output",
}
# Each is tried, and the fastest counts.
VARIANTS = ((), ("--flash-attn", "off"), ("--kv-unified",))


class LlamaServer:
    name = "llama-server"
    tolerance = 2e-2  # its GELU is the tanh form from a half-precision table, and its cache is half-precision too
    how_to_get = "micromamba create -p ./llama -c conda-forge llama.cpp, and put llama/bin on the PATH"

    def __init__(self, model: Model, scratch: Path) -> None:
        if not shutil.which("llama-server"):
            raise ModuleNotFoundError
        self._model, self._file = model, scratch / "model.gguf"
        _write_gguf(model, self._file)

    def probabilities(self, tokens: list[int]) -> dict[int, float] | None:
        if self._model.architecture.activation == "relu":
            return None  # it has no ReLU, and is timed on the same weights with GELU
        with self._serving(1, 64, ()) as running:
            reply = running.post("/completion", {"prompt": tokens, "n_predict": 1, "n_probs": 20})
        return {each["id"]: math.exp(each["logprob"]) for each in reply["completion_probabilities"][0]["top_logprobs"]}

    def measure(self, workload: Workload, seconds: int) -> Measurement:
        """It stops at the window's edge, so past it each token is a request. It is not asked for probabilities."""
        window, options = self._model.architecture.window, workload.options
        length, new = workload.prompt, max(workload.new, 1)
        if length + new > window:
            length, new = window - 1, 1
        fields = {"n_predict": new, "temperature": 0.8, "samplers": ["temperature"], "n_cmpl": options.get("n", 1)}
        fields |= {"stream": options.get("stream", False), "stop": options.get("stop", [])}
        if "top_k" in options:
            fields |= {"top_k": options["top_k"], "samplers": ["top_k", "temperature"]}
        bodies = [{"prompt": tokens} | fields for tokens in prompts(self._model, length)]

        def run(variant: tuple[str, ...], seconds: int) -> Measurement:
            with self._serving(workload.samples, length + new + 1, variant) as running:
                running.post("/completion", {"prompt": bodies[0]["prompt"], "n_predict": 1})
                return wrk(running, "/completion", bodies, workload.connections, seconds, '"predicted_n":(%d+)')

        return max(run(variant, seconds) for variant in VARIANTS)

    def _serving(self, slots: int, context: int, variant: tuple[str, ...]):
        options = f"-t {usable_cores()} -np {slots} -c {slots * context} --cache-ram 0 --log-disable".split()
        return server(["llama-server", "-m", str(self._file), *options, *variant], "/health")


def _write_gguf(model: Model, path: Path) -> None:
    import gguf

    shape, tensors = model.architecture, dict(model.tensors)
    for block in range(shape.blocks):
        tensors.setdefault(f"blocks.{block}.query_key_value.bias", np.zeros(3 * shape.width, np.float32))
    if shape.head_bias:  # its head has none, but the final norm's shift can give the same scores
        head = tensors.get("head.weight", tensors["token_table.weight"]).astype(np.float64)
        shift = tensors["final_norm.bias"] + np.linalg.pinv(head) @ tensors.pop("head.bias")
        tensors["final_norm.bias"] = shift.astype(np.float32)

    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_context_length(shape.window)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp_width)
    writer.add_block_count(shape.blocks)
    writer.add_head_count(shape.heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_tokenizer_model("rwkv")  # a plain list of byte strings
    writer.add_token_list(["".join(f"\\x{byte:02x}" for byte in piece) for piece in model.tokenizer.pieces])
    for name, tensor in tensors.items():
        writer.add_tensor(".".join(NAMES.get(part, part) for part in name.split(".")), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
