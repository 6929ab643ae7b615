"""The plain loop in float64. It reads a model folder's files itself, and shares no code with the project."""

import json
import math

import numpy as np
import torch
from safetensors.numpy import load_file


class Oracle:
    def __init__(self, folder):
        config = json.loads((folder / "config.json").read_text())
        self.shape, self.letters = config["architecture"], config.get("vocabulary")
        self.start, self.end = config.get("start_token"), config.get("end_token")
        self.w = {name: array.astype(np.float64) for name, array in load_file(folder / "model.safetensors").items()}
        self.w.setdefault("head.weight", self.w["token_table.weight"])
        self.window = self.shape["window"]

    def affine(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0) if f"{name}.weight" in self.w else x

    def norm(self, name, x):
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return z * self.w[f"{name}.weight"] + self.w.get(f"{name}.bias", 0)

    def bend(self, x):
        if self.shape["activation"] == "relu":
            return np.maximum(x, 0)
        if self.shape["activation"] == "gelu":
            return x * (1 + torch.erf(torch.from_numpy(x / math.sqrt(2))).numpy()) / 2
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2

    def run(self, ids):
        """Every position's scores, the attention shares, and the vectors' lengths."""
        n, heads = len(ids), self.shape["heads"]
        x = self.w["token_table.weight"][ids] + self.w["position_table.weight"][:n]
        attention, lengths = [], [np.linalg.norm(x, axis=1)]
        for b in (f"blocks.{index}" for index in range(self.shape["blocks"])):
            qkv = self.affine(f"{b}.query_key_value", self.norm(f"{b}.attention_norm", x))
            q, k, v = qkv.reshape(n, 3, heads, -1).transpose(1, 2, 0, 3)
            attention.append(softmax(np.where(np.tri(n), q @ k.transpose(0, 2, 1) / math.sqrt(q.shape[2]), -np.inf)))
            x = x + self.affine(f"{b}.attention_output", (attention[-1] @ v).transpose(1, 0, 2).reshape(n, -1))
            wide = self.bend(self.affine(f"{b}.mlp_expand", self.norm(f"{b}.mlp_norm", x)))
            x = x + self.affine(f"{b}.mlp_contract", wide)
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
