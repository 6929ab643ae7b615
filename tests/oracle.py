"""The plain loop in float64. It reads a model folder's files itself, and shares no code with the project."""

import json
import math

import numpy as np
import torch
from safetensors.numpy import load_file

FORMAT_1 = {"norm": "layer", "norm_epsilon": 1e-5, "norm_place": "before", "positions": "table", "gated_mlp": False}


class Oracle:
    def __init__(self, folder):
        config = json.loads((folder / "config.json").read_text())
        self.shape, self.letters = FORMAT_1 | config["architecture"], config.get("vocabulary")
        self.start, self.end = config.get("start_token"), config.get("end_token")
        self.w = {name: array.astype(np.float64) for name, array in load_file(folder / "model.safetensors").items()}
        self.w.setdefault("head.weight", self.w["token_table.weight"])
        self.window = self.shape["window"]

    def affine(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0) if f"{name}.weight" in self.w else x

    def norm(self, name, x, kind="norm"):
        if f"{name}.weight" not in self.w:
            return x
        if self.shape[kind] == "layer":
            x = x - x.mean(-1, keepdims=True)
        z = x / np.sqrt((x * x).mean(-1, keepdims=True) + self.shape["norm_epsilon"])
        return z * self.w[f"{name}.weight"] + self.w.get(f"{name}.bias", 0)

    def bend(self, x):
        if self.shape["activation"] == "relu":
            return np.maximum(x, 0)
        if self.shape["activation"] == "silu":
            return x * (1 + np.tanh(x / 2)) / 2
        if self.shape["activation"] == "gelu":
            return x * (1 + torch.erf(torch.from_numpy(x / math.sqrt(2))).numpy()) / 2
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2

    def turn(self, x):
        """Rotary positions, with the two halves of each of [heads, n, size] as complex numbers."""
        if self.shape["positions"] != "rotary":
            return x
        n, half = x.shape[1], x.shape[2] // 2
        speeds = 1 / self.shape["rotary_base"] ** (np.arange(half) / half)
        z = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * np.outer(np.arange(n), speeds))
        return np.concatenate([z.real, z.imag], -1)

    def attend(self, b, x, attention):
        n, heads, size = len(x), self.shape["heads"], self.shape["head_size"]
        qkv = self.affine(f"{b}.query_key_value", x).reshape(n, -1, size).transpose(1, 0, 2)
        q, (k, v) = qkv[:heads], np.split(qkv[heads:], 2)
        q, k = self.norm(f"{b}.query_norm", q, "qk_norm"), self.norm(f"{b}.key_norm", k, "qk_norm")
        partner = np.arange(heads) * len(k) // heads
        products = self.turn(q) @ self.turn(k)[partner].transpose(0, 2, 1)
        attention.append(softmax(np.where(np.tri(n), products / math.sqrt(size), -np.inf)))
        return self.affine(f"{b}.attention_output", (attention[-1] @ v[partner]).transpose(1, 0, 2).reshape(n, -1))

    def think(self, b, x):
        wide = self.affine(f"{b}.mlp_expand", x)
        wide = wide * self.bend(self.affine(f"{b}.mlp_gate", x)) if self.shape["gated_mlp"] else self.bend(wide)
        return self.affine(f"{b}.mlp_contract", wide)

    def run(self, ids):
        """Every position's scores, the attention shares, and the vectors' lengths."""
        x = self.w["token_table.weight"][ids]
        if self.shape["positions"] == "table":
            x = x + self.w["position_table.weight"][: len(ids)]
        attention, lengths = [], [np.linalg.norm(x, axis=1)]
        for b in (f"blocks.{index}" for index in range(self.shape["blocks"])):
            if self.shape["norm_place"] == "before":
                x = x + self.attend(b, self.norm(f"{b}.attention_norm", x), attention)
                x = x + self.think(b, self.norm(f"{b}.mlp_norm", x))
            else:
                x = self.norm(f"{b}.attention_norm", x + self.attend(b, x, attention))
                x = self.norm(f"{b}.mlp_norm", x + self.think(b, x))
            lengths.append(np.linalg.norm(x, axis=1))
        return self.affine("head", self.norm("final_norm", x)), np.array(attention), np.array(lengths)

    def scores(self, ids, stride=1):
        start = 0
        while len(ids) - start > self.window:
            start += stride
        return self.run(ids[start:])[0][-1]

    def ids(self, text):
        ids = [self.letters.index(letter) for letter in text]
        return [self.start, *ids] if self.start is not None else ids or [self.letters.index("\n")]

    def probabilities(self, text, stride=1, **settings):
        return distribution(self.scores(self.ids(text), stride), letters=self.letters, **settings)

    def write(self, ids, count, seed, stride=1, **settings):
        ids, generator, before = list(ids), torch.Generator().manual_seed(seed), len(ids)
        while len(ids) < before + count and (len(ids) == before or ids[-1] != self.end):
            p = distribution(self.scores(ids, stride), letters=self.letters, **settings)
            ids.append(choose(p, torch.rand(1, generator=generator).item()))
        return ids[before:]

    def generate(self, prompt, max_tokens, seed, temperature=0.8, **settings):
        ids = self.write(self.ids(prompt), max_tokens, seed, temperature=temperature, **settings)
        return "".join(self.letters[token] for token in ids if token != self.end)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def distribution(scores, temperature=1.0, top_k=0, top_p=1.0, allowed=None, letters=None):
    if allowed is not None:
        scores = np.where([letter in allowed for letter in letters], scores, -np.inf)
    if temperature == 0:
        return np.eye(len(scores))[scores.argmax()]
    if 0 < top_k < len(scores):
        scores = np.where(scores >= np.sort(scores)[-top_k], scores, -np.inf)
    p = softmax(scores / temperature)
    if top_p < 1:
        ranked = np.sort(p)[::-1]
        p = np.where(p >= ranked[np.searchsorted(ranked.cumsum(), top_p)], p, 0)
    return p / p.sum()


def choose(p, u):
    possible = np.flatnonzero(p)
    return int(possible[min(np.searchsorted(p[possible].cumsum(), u), len(possible) - 1)])
