"""llama.cpp's server over HTTP, in its fastest precision and settings, with its prompt cache."""

import contextlib
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.load import Running, fastest, over_http, server, wrk
from benchmarks.workloads import TYPING_CANDIDATES, Measurement, Timer, Workload, keystrokes, prompts
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.model import Model

NAMES = {
    "token_table": "token_embd",
    "position_table": "position_embd",
    "blocks": "blk",
    "attention_norm": "attn_norm",
    "query_key_value": "attn_qkv",
    "attention_output": "attn_output",
    "mlp_norm": "ffn_norm",
    "mlp_gate": "ffn_gate",
    "mlp_expand": "ffn_up",
    "mlp_contract": "ffn_down",
    "final_norm": "output_norm",
    "head": "output",
}
PRECISIONS = ("F32", "F16", "Q8_0", "Q4_0")
FLAGS = ("", "--flash-attn off", "--kv-unified")


class LlamaServer:
    name = "llama-server"
    tolerance = 2e-2  # its GELU is the tanh form from a half-precision table, and its cache is half-precision too
    how_to_get = "micromamba create -p ./llama -c conda-forge llama.cpp, and put llama/bin on the PATH"

    def __init__(self, model: Model, scratch: Path, device: str = "cpu") -> None:
        if not shutil.which("llama-server"):
            raise ModuleNotFoundError
        self._model, self._scratch, tensors = model, scratch, _gguf_tensors(model)
        for precision in PRECISIONS:
            _write_gguf(model, tensors, precision, scratch / f"{precision}.gguf")

    def probabilities(self, tokens: list[int]) -> dict[int, float] | None:
        if self._model.architecture.activation == "relu":
            return None  # it has no ReLU, and is timed on the same weights with GELU
        with self._serving("F32", "", slots=1, context=64) as running:
            reply = running.post("/completion", {"prompt": tokens, "n_predict": 1, "n_probs": 20})
        return {each["id"]: math.exp(each["logprob"]) for each in reply["completion_probabilities"][0]["top_logprobs"]}

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer:
        bodies, pattern = self._bodies(workload), '"predicted_n":(%d+)'
        context = max(len(body["prompt"]) + body["n_predict"] for body in bodies) + 1

        @contextlib.contextmanager
        def warmed_up(precision: str, flags: str) -> Iterator[Running]:
            with self._serving(precision, flags, workload.samples, context) as running:
                running.post("/completion", {"prompt": bodies[0]["prompt"], "n_predict": 1})
                yield running

        def trial(precision: str, flags: str) -> Measurement:
            with warmed_up(precision, flags) as running:
                return wrk(running, "/completion", bodies, workload.connections, 1, pattern, extend=False)

        precision = fastest(PRECISIONS, lambda precision: trial(precision, ""))
        flags = fastest(FLAGS, lambda flags: trial(precision, flags))
        running = cleanup.enter_context(warmed_up(precision, flags))
        run = over_http(running, "/completion", bodies, workload.connections, pattern)
        return lambda seconds: run(seconds)._replace(setting=f"{precision} {flags}".strip())

    def _bodies(self, workload: Workload) -> list[dict]:
        """It stops at the window's edge, so past it each token is a request. Only typing asks for probabilities."""
        window, options = self._model.architecture.window, workload.options
        fields = {"n_predict": 1, "temperature": 0.8, "samplers": ["temperature"], "cache_prompt": True}
        if workload.typed:
            fields |= {"n_probs": TYPING_CANDIDATES, "top_k": TYPING_CANDIDATES, "samplers": ["top_k"]}
            return [{"prompt": self._model.tokenizer.encode(text)} | fields for text in keystrokes(workload)]
        length, new = workload.prompt, max(workload.new, 1)
        if length + new > window:
            length, new = window - 1, 1
        fields |= {"n_predict": new, "n_cmpl": options.get("n", 1)}
        fields |= {"stream": options.get("stream", False), "stop": options.get("stop", [])}
        if "top_k" in options:
            fields |= {"top_k": options["top_k"], "samplers": ["top_k", "temperature"]}
        return [{"prompt": tokens} | fields for tokens in prompts(self._model, length)]

    def _serving(self, precision: str, flags: str, slots: int, context: int):
        """Each slot keeps its last prompt. --cache-ram 0 spares it saving prompts that never come again."""
        options = f"-t {usable_cores()} -np {slots} -c {slots * context} --cache-ram 0 --log-disable {flags}".split()
        return server(["llama-server", "-m", str(self._scratch / f"{precision}.gguf"), *options], "/health")


def _gguf_tensors(model: Model) -> dict[str, np.ndarray]:
    """For its llama architecture where positions are rotary, and for its gpt2 one elsewhere."""
    shape, tensors = model.architecture, dict(model.tensors)

    def in_neighbouring_pairs(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(-1, 2, shape.head_size // 2, shape.width).swapaxes(1, 2).reshape(rows.shape)

    for block in (f"blocks.{index}" for index in range(shape.blocks)):
        if shape.positions == "rotary":
            cuts = np.cumsum(shape.query_key_value_widths[:2])
            query, key, value = np.split(tensors.pop(f"{block}.query_key_value.weight"), cuts)
            parts = {"q": in_neighbouring_pairs(query), "k": in_neighbouring_pairs(key), "v": value}
            tensors |= {f"{block}.attn_{part}.weight": weight for part, weight in parts.items()}
        else:
            tensors.setdefault(f"{block}.query_key_value.bias", np.zeros(3 * shape.width, np.float32))
    if shape.head_bias:  # its head has none, but the final norm's shift can give the same logits
        head = tensors.get("head.weight", tensors["token_table.weight"]).astype(np.float64)
        shift = tensors["final_norm.bias"] + np.linalg.pinv(head) @ tensors.pop("head.bias")
        tensors["final_norm.bias"] = shift.astype(np.float32)
    return {".".join(NAMES.get(part, part) for part in name.split(".")): tensor for name, tensor in tensors.items()}


def _write_gguf(model: Model, tensors: dict[str, np.ndarray], precision: str, path: Path) -> None:
    import gguf

    shape = model.architecture
    writer = gguf.GGUFWriter(path, "llama" if shape.positions == "rotary" else "gpt2")
    writer.add_context_length(shape.window)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.mlp_width)
    writer.add_block_count(shape.blocks)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_eps(shape.norm_epsilon)
    writer.add_layer_norm_rms_eps(shape.norm_epsilon)
    writer.add_rope_freq_base(shape.rotary_base)
    writer.add_tokenizer_model("rwkv")  # a plain list of byte strings, so it writes no end token
    writer.add_token_list(_escaped(model.tokenizer.pieces))
    for name, tensor in tensors.items():
        is_matrix = tensor.ndim == 2 and not name.startswith("position")
        kind = gguf.GGMLQuantizationType[precision if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _escaped(pieces: list[bytes]) -> list[str]:
    return ["".join(f"\\x{byte:02x}" for byte in piece) for piece in pieces]
