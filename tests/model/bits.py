"""Hashes of the kernel's logits, log-probabilities and seeded text, for each variant of model and each precision.

`python -m tests.model.bits CACHE_FOLDER` prints them, and needs neither torch nor pytest. bits.json is that output.
Record it anew only after a change that is meant to alter users' text.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

from letterpress.model.backends.base import Row
from letterpress.model.backends.cpu.backend import KernelBackend
from letterpress.model.backends.machine_code import load_machine_code
from letterpress.model.config import Architecture
from letterpress.model.sampling.distribution import log_softmax
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.storage.folder import SHIPPED, read_model
from tests.model.variants import LLAMA, SHAPES

SMALL = {"vocabulary_size": 23, "window": 19, "blocks": 2, "heads": 3, "width": 18}
LARGER = {
    "many tokens": {"vocabulary_size": 3000, "width": 96},
    "a long window": {"window": 300, "positions": "rotary", "rotary_base": 1e5, "head_size": 64, "blocks": 1},
}
SAMPLINGS = [
    Sampling(0.9),
    Sampling(0),
    Sampling(1.3, top_k=2, min_p=0.05),
    Sampling(0.7, top_p=0.9, repetition_penalty=1.3, frequency_penalty=0.2),
    Sampling(1.1, sampler="multinomial"),
    Sampling(0.8, sampler="multinomial", logits_type="bfloat16", noise_type="bfloat16"),
]
STEPS = 24


def random_integers(count, seed):
    """From 0 to 2 ** 24. NumPy promises no stream but the raw one, and its normal numbers depend on the C library."""
    return (np.random.PCG64(seed).random_raw(count) >> 40).astype(np.int64)


def random_model(variant):
    shape, tensors = Architecture(**SMALL | variant), {}
    for seed, (name, size) in enumerate(shape.tensor_shapes().items()):
        uniform = random_integers(np.prod(size), seed).reshape(size) / 2**23 - 1
        tensors[name] = (name.endswith("norm.weight") + 2.2 * uniform / np.sqrt(size[-1])).astype(np.float32)
    return shape, tensors


def in_bfloat16(tensors):
    return {name: (tensor.view(np.uint32) >> 16 << 16).view(np.float32) for name, tensor in tensors.items()}


def in_float16(tensors):
    return {name: tensor.astype(np.float16).astype(np.float32) for name, tensor in tensors.items()}


def models():
    for name, variant in (SHAPES | LARGER).items():
        yield name, *random_model(variant)
    shape, tensors = random_model(LLAMA)
    yield "bfloat16", shape, in_bfloat16(tensors)
    yield "float16", shape, in_float16(tensors)
    shape, tensors = random_model({"width": 96})
    tensors["token_table.weight"][:, 5] += 2
    yield "a nearly constant column", shape, tensors
    for name in ("shakespeare", "story"):
        model = read_model(SHIPPED / name)
        yield name, model.architecture, model.tensors


def hashes_of(shape, tensors, precision):
    backend = KernelBackend(shape, tensors, len(SAMPLINGS), 1, precision)
    text = (random_integers(shape.window, 0) % shape.vocabulary_size).tolist()
    (scored,) = backend.advance([Row(0, text, cached=0, first_scored=0, keep_logits=True)])
    prompt, stride = text[:5], max(1, shape.window // 2)
    samplers = [Sampler(sampling, seed, STEPS, prompt) for seed, sampling in enumerate(SAMPLINGS)]
    written = backend.advance(
        [Row(slot, prompt, 0, len(prompt) - 1, True, stride, STEPS, sampler) for slot, sampler in enumerate(samplers)]
    )
    logits = np.vstack([result.logits for result in (scored, *written)])
    return {
        "logits": short_hash(logits[:, : shape.vocabulary_size]),
        "logprobs": short_hash(log_softmax(logits, shape.vocabulary_size)),
        "text": short_hash(np.array([result.tokens for result in written], np.int32)),
    }


def short_hash(array):
    assert np.isfinite(array).all()
    return hashlib.sha256(array.tobytes()).hexdigest()[:12]


def hashes():
    return {
        f"{name}, {precision}": hashes_of(shape, tensors, precision)
        for name, shape, tensors in models()
        for precision in ("float32", "int8")
    }


if __name__ == "__main__":
    load_machine_code(Path(sys.argv[1]), make_room=lambda: None)
    print("{\n" + ",\n".join(f' "{name}": {json.dumps(each)}' for name, each in hashes().items()) + "\n}")
