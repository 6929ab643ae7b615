"""The torch definition with a cache, on any device.

Steps have a few fixed shapes, [rows, time] with both rounded up to a power of two, and attend to
the whole window under a mask. Padding reads token 0 and writes to a spare slot and position.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from letterpress.model.backends.base import Backend, Result, Row
from letterpress.model.backends.passes import Batch, Packer, Work, conclude_pass, plan_pass
from letterpress.model.config import Architecture
from letterpress.model.gpt import GPT
from letterpress.model.native.pages import give_back
from letterpress.model.native.vectors import padded

PASS_CAPACITY = 1024  # positions
GPU_BURST = 32  # how many times a core's burst


class TorchBackend(Backend):
    name = "torch"

    def __init__(
        self, shape: Architecture, tensors: Mapping[str, np.ndarray], slots: int, threads: int, device: torch.device
    ) -> None:
        super().__init__(shape, slots, threads)
        self.device = device.type
        self.burst_passes = max(1, self.burst_passes // 16)  # a pass costs far more in calls than in arithmetic
        if device.type == "cuda":
            self.burst_positions *= GPU_BURST
        self._gpt = GPT.from_tensors(shape, tensors).to(device)
        self._packer, self._batch = Packer(shape), Batch.holding(max(PASS_CAPACITY, shape.window))
        size = (2, shape.blocks, slots + 1, shape.kv_heads, shape.window + 1, shape.head_size)
        self._keys, self._values = torch.from_numpy(np.zeros(size, np.float32)).to(device)
        self._token_weights = np.zeros(padded(shape.vocabulary_size), np.float32)

    @torch.inference_mode()
    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        work = self._packer.pack(rows, self.slots)
        while plan_pass(work, self._batch):
            conclude_pass(work, self._batch, self._forward(work), self._token_weights, 0, 1)
        return self._packer.results(rows, work)

    def copy(self, source: int, target: int, count: int) -> None:
        for cache in (self._keys, self._values):
            cache[:, target, :, :count] = cache[:, source, :, :count]

    def kv_bytes(self, positions: int) -> int:
        """A step reads the whole window. A GPU's cache is in its own memory."""
        return 2 * self._keys[:, 0].nbytes if self.device == "cpu" else 0

    def clear(self, slot: int) -> None:
        for cache in (self._keys, self._values) if self.device == "cpu" else ():
            for block in cache:
                give_back(block[slot].numpy())

    def _forward(self, work: Work) -> np.ndarray:
        """The logits of the batch's scored positions."""
        first_scored, count = self._batch.bounds
        places = self._batch.positions[:count]
        lines_of_row, groups = defaultdict(list), defaultdict(list)
        for line, row in enumerate(places["row"].tolist()):
            lines_of_row[row].append(line)
        for lines in lines_of_row.values():
            groups[min(_bucket(len(lines)), self.shape.window)].append(lines)

        hidden = self._keys.new_empty(count, self.shape.width)
        for time, group in groups.items():
            grid = np.full((_bucket(len(group)), time), -1)
            for index, lines in enumerate(group):
                grid[index, : len(lines)] = lines
            hidden[grid[grid >= 0]] = self._step(places[grid], grid >= 0, work)

        logits = np.zeros((count - first_scored, len(self._token_weights)), np.float32)
        logits[:, : self.shape.vocabulary_size] = self._gpt.logits(hidden[first_scored:]).cpu().numpy()
        return logits

    def _step(self, places: np.ndarray, real: np.ndarray, work: Work) -> Tensor:
        """The last block's vectors at the real places of a [rows, time] grid."""
        window, device = self.shape.window, self._keys.device
        padding = {"token": 0, "position": window, "slot": self.slots}
        grids = np.array([np.where(real, places[name], filler) for name, filler in padding.items()])
        tokens, positions, slots = torch.from_numpy(grids).to(device)
        visible = torch.arange(window, device=device) <= positions[:, None, :, None]  # [rows, 1, time, window]
        traced = real & (places["row"] == work.traced_row)
        traced_positions = places["position"][traced]

        def attend_through_cache(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            self._keys[block, slots, :, positions] = key.transpose(1, 2)
            self._values[block, slots, :, positions] = value.transpose(1, 2)
            keys, values = (cache[block, slots[:, 0], :, :window] for cache in (self._keys, self._values))
            if self.shape.kv_heads < self.shape.heads:
                group = self.shape.heads // self.shape.kv_heads
                keys, values = keys.repeat_interleave(group, dim=1), values.repeat_interleave(group, dim=1)
            if len(traced_positions):
                shares = (query @ keys.mT * self.shape.head_size**-0.5).masked_fill(~visible, -torch.inf).softmax(-1)
                attention = work.trace.attention[block]  # [head, query, key]
                attention[:, traced_positions] = shares.transpose(0, 1).cpu().numpy()[:, traced, : attention.shape[2]]
            return functional.scaled_dot_product_attention(query, keys, values, attn_mask=visible)

        states = self._gpt.hidden_states(tokens, positions.clamp(max=window - 1), attend_through_cache)
        if len(traced_positions):
            work.trace.lengths[:, traced_positions] = torch.stack(states).norm(dim=-1).cpu().numpy()[:, traced]
        return states[-1][torch.from_numpy(real).to(device)]


def _bucket(count: int) -> int:
    return 1 << (count - 1).bit_length()
