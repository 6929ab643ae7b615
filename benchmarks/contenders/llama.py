"""llama.cpp's server over HTTP, in its fastest precision and settings, with its prompt cache."""

import contextlib
import functools
import math
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from llvmlite import binding

from benchmarks.contenders import PeerUnfit
from benchmarks.kept import Trials, written_once
from benchmarks.load import Running, over_http, server, wrk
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
FAST_ON_X86 = ("AVX2", "LLAMAFILE")  # its own build has both; conda-forge's lacks the first, and Debian's the second
FLAGS = ("--flash-attn off", "--kv-unified")  # each is kept if it gains


class Setting(NamedTuple):
    precision: str
    threads: int = usable_cores()
    flags: str = ""


class LlamaServer:
    name = "llama-server"
    tolerance = 2e-2  # its GELU is the tanh form from a half-precision table, and its cache is half-precision too
    how_to_get = (
        "in a clone of github.com/ggml-org/llama.cpp, cmake -B build && cmake --build build -j --target llama-server, "
        "and put build/bin on the PATH"
    )
    precisions: tuple[str, ...] = PRECISIONS
    rounded = ("Q8_0", "Q4_0")

    def __init__(self, model: Model, folder: Path, device: str = "cpu") -> None:
        if not shutil.which("llama-server"):
            raise ModuleNotFoundError
        build = _build()
        lacking = [feature for feature in FAST_ON_X86 if f"{feature} = 1" not in build]
        if lacking and binding.get_host_cpu_features().get("avx2"):
            raise PeerUnfit(
                f"this build lacks {lacking[0]}, so it is far from its best. For another: {self.how_to_get}"
            )
        self._model, self._folder = model, folder / "llama"
        for precision in PRECISIONS:
            written_once(self._folder / f"{precision}.gguf", functools.partial(_write_gguf, model, precision))
        self._trials = Trials(self._folder, build)

    def probabilities(self, tokens: list[int]) -> dict[int, float] | None:
        if self._model.architecture.activation == "relu":
            return None  # it has no ReLU, and is timed on the same weights with GELU
        with self._serving(Setting("F32"), slots=1, context=64) as running:
            reply = running.post("/completion", {"prompt": tokens, "n_predict": 1, "n_probs": 20})
        return {each["id"]: math.exp(each["logprob"]) for each in reply["completion_probabilities"][0]["top_logprobs"]}

    def losses(self, precision: str, pieces: list[list[int]]) -> list[float]:
        """The loss of each token after a piece's first. A bias forces it, and the reply has its chance without that."""
        with self._serving(Setting(precision), slots=1, context=len(pieces[0])) as running:

            def loss(before: list[int], token: int) -> float:
                forced = {"logit_bias": [[token, 1000]], "temperature": 0, "samplers": ["top_k"], "top_k": 1}
                reply = running.post("/completion", {"prompt": before, "n_predict": 1, "n_probs": 1} | forced)
                return -reply["completion_probabilities"][0]["logprob"]

            return [loss(piece[:at], piece[at]) for piece in pieces for at in range(1, len(piece))]

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer | None:
        bodies, pattern = self._bodies(workload), '"predicted_n":(%d+)'
        context = max(len(body["prompt"]) + body["n_predict"] for body in bodies) + 1

        @contextlib.contextmanager
        def warmed_up(setting: Setting) -> Iterator[Running]:
            with self._serving(setting, workload.samples, context) as running:
                running.post("/completion", {"prompt": bodies[0]["prompt"], "n_predict": 1})
                yield running

        def trial(setting: Setting) -> Measurement:
            with warmed_up(setting) as running:
                return wrk(running, "/completion", bodies, workload.connections, 1, pattern, extend=False)

        best = self._choose(workload, trial)
        running = cleanup.enter_context(warmed_up(best))
        run = over_http(running, "/completion", bodies, workload.connections, pattern)
        return lambda seconds: run(seconds)._replace(setting=f"{best.precision}, {best.threads} threads {best.flags}")

    def _choose(self, workload: Workload, trial: Callable[[Setting], Measurement]) -> Setting:
        """The precision is chosen first, then each flag, then the threads. One stream is steadiest on one thread."""
        trials, cores = self._trials, usable_cores()
        threads = 1 if workload.samples == 1 else cores
        best = trials.fastest(workload, [Setting(precision, threads) for precision in self.precisions], trial)
        for flag in FLAGS:
            best = trials.fastest(workload, [best, best._replace(flags=f"{best.flags} {flag}".strip())], trial)
        return trials.fastest_use_of_cores(workload, [best._replace(threads=count) for count in (1, cores)], trial)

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

    def _serving(self, setting: Setting, slots: int, context: int):
        """Each slot keeps its last prompt. --cache-ram 0 spares it saving prompts that never come again."""
        precision, threads, flags = setting
        options = f"-t {threads} -np {slots} -c {slots * context} --cache-ram 0 --log-disable {flags}".split()
        return server(["llama-server", "-m", str(self._folder / f"{precision}.gguf"), *options], "/health")


class LlamaServerQ8(LlamaServer):
    """Q4_0 costs a small model much of its quality. So on one stream of a published model, Q8_0 is timed too."""

    name = "llama-server, 8 bits"
    precisions = ("Q8_0",)

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer | None:
        is_wanted = workload.samples == 1 and not self._model.tokenizer.letters
        return super().timer(workload, cleanup) if is_wanted else None


def _build() -> str:
    """The server's version, and the instructions that it says it uses before it finds that it has no model."""
    version, log = (
        subprocess.run(["llama-server", *options], capture_output=True, text=True, check=False).stderr
        for options in (["--version"], ["--model", "/nonexistent", "--port", "0", "--verbose"])
    )
    return " ".join(re.findall(r"version: .*|CPU : .*", version + log))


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


def _write_gguf(model: Model, precision: str, path: Path) -> None:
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
    for name, tensor in _gguf_tensors(model).items():
        is_matrix = tensor.ndim == 2 and not name.startswith("position")
        kind = gguf.GGMLQuantizationType[precision if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _escaped(pieces: list[bytes]) -> list[str]:
    return ["".join(f"\\x{byte:02x}" for byte in piece) for piece in pieces]
