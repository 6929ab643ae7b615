"""The torch backend runs the model's definition with a KV cache, on any device.

Steps have a few fixed shapes, [rows, time] with both rounded up to a power of two, and attend to
a power of two of positions under a mask. Padding reads token 0 and writes to a spare slot and position.
"""

import mmap
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from letterpress.model.backends.base import Result, Row
from letterpress.model.backends.passes import Batch, Packer, Work, conclude_pass, plan_pass
from letterpress.model.backends.transformer import TransformerBackend, slots_within
from letterpress.model.config import Architecture
from letterpress.model.gpt import GPT
from letterpress.model.native.pages import give_back, untouched_zeros
from letterpress.model.native.vectors import padded

PASS_CAPACITY = 1024  # positions
GPU_SPEED = 32  # how many times faster than one CPU core a card is taken to be
GPU_CACHE_BYTES = 2 << 30  # a card's memory is taken at once, so a long window gets fewer slots there


class TorchBackend(TransformerBackend):
    name = "torch"

    def __init__(
        self, shape: Architecture, tensors: Mapping[str, np.ndarray], slots: int, threads: int, device: str
    ) -> None:
        super().__init__(shape, slots, threads)
        self.device = device
        self.pass_cost *= 16  # a pass costs far more in calls than in arithmetic
        if device == "cuda":
            self.step_budget *= GPU_SPEED
            self.pass_cost *= GPU_SPEED
            self.min_token_seconds /= GPU_SPEED
            self.slots = slots_within(GPU_CACHE_BYTES, shape, self.slots)
        self._gpt = GPT.from_tensors(shape, tensors).to(device)
        self._packer = Packer(shape.window, shape.vocabulary_size, self.slots, shape.blocks, shape.heads)
        self._batch = Batch.holding(max(PASS_CAPACITY, shape.window))
        size = (2, shape.blocks, self.slots + 1, shape.kv_heads, shape.window + 1, shape.head_size)
        self._keys, self._values = torch.from_numpy(untouched_zeros(*size)).to(device)
        self._sampler_space = np.zeros(padded(shape.vocabulary_size), np.float32)

    @torch.inference_mode()
    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        work = self._packer.pack(rows)
        while plan_pass(work, self._batch):
            conclude_pass(work, self._batch, self._forward(work), self._sampler_space, 0, 1)
        return self._packer.results(rows, work)

    def copy(self, source: int, target: int, count: int, held: int = 0) -> None:
        for cache in (self._keys, self._values):
            cache[:, target, :, held:count] = cache[:, source, :, held:count]

    def kv_bytes(self, positions: int) -> int:
        """Only the host's memory counts, so a KV cache on a GPU takes none."""
        if self.device != "cpu" or not positions:
            return 0
        head = self._keys[0, 0, 0]
        touched = min(head[:positions].nbytes + mmap.PAGESIZE, head.nbytes)  # a head begins and ends within a page
        return 2 * self.shape.blocks * self.shape.kv_heads * touched

    def clear(self, slot: int) -> None:
        for cache in (self._keys, self._values) if self.device == "cpu" else ():
            for block in cache:
                give_back(block[slot].numpy())

    def _forward(self, work: Work) -> np.ndarray:
        """Run one forward pass, and return the logits of the batch's scored positions."""
        first_scored, count = self._batch.bounds
        entries = self._batch.positions[:count]
        indices_of_row, groups = defaultdict(list), defaultdict(list)
        for index, row in enumerate(entries["row"].tolist()):
            indices_of_row[row].append(index)
        for indices in indices_of_row.values():
            groups[min(_bucket(len(indices)), self.shape.window)].append(indices)

        hidden = self._keys.new_empty(count, self.shape.width)
        for time, group in groups.items():
            grid = np.full((_bucket(len(group)), time), -1)
            for row, indices in enumerate(group):
                grid[row, : len(indices)] = indices
            hidden[grid[grid >= 0]] = self._step(entries[grid], grid >= 0, work)

        logits = np.zeros((count - first_scored, len(self._sampler_space)), np.float32)
        logits[:, : self.shape.vocabulary_size] = self._gpt.logits(hidden[first_scored:]).cpu().numpy()
        return logits

    def _step(self, entries: np.ndarray, real: np.ndarray, work: Work) -> Tensor:
        """Run a padded [rows, time] grid of tokens, and return the last block's vectors for the real ones."""
        window, device = self.shape.window, self._keys.device
        padding = {"token": 0, "position": window, "slot": self.slots}
        grids = np.array([np.where(real, entries[name], filler) for name, filler in padding.items()])
        tokens, positions, slots = torch.from_numpy(grids).to(device)
        seen = min(_bucket(int(entries["position"][real].max()) + 1), window)
        visible = torch.arange(seen, device=device) <= positions[:, None, :, None]  # [rows, 1, time, seen]
        traced = real & (entries["row"] == work.traced_row)
        traced_positions = entries["position"][traced]
        group = self.shape.heads // self.shape.kv_heads

        def attend_through_cache(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            # A hidden value is multiplied by 0, so it must be finite. The key carries an overflow in its place.
            self._keys[block, slots, :, positions] = (key + 0 * value).transpose(1, 2)
            self._values[block, slots, :, positions] = value.nan_to_num(0, 0, 0).transpose(1, 2)
            keys, values = (
                cache[block, slots[:, 0], :, :seen].repeat_interleave(group, dim=1)
                for cache in (self._keys, self._values)
            )
            scores = query @ keys.mT * self.shape.head_size**-0.5
            attention = scores.masked_fill(~visible, -torch.inf).softmax(-1)  # [rows, head, time, seen]
            if len(traced_positions):
                kept = work.trace.attention[block, :, :, :seen]  # [head, query, key]
                kept[:, traced_positions] = attention.transpose(0, 1).cpu().numpy()[:, traced, : kept.shape[2]]
            return attention @ values

        states = self._gpt.hidden_states(tokens, positions.clamp(max=window - 1), attend_through_cache)
        if len(traced_positions):
            work.trace.lengths[:, traced_positions] = torch.stack(states).norm(dim=-1).cpu().numpy()[:, traced]
        return states[-1][torch.from_numpy(real).to(device)]


def _bucket(count: int) -> int:
    return 1 << (count - 1).bit_length()
