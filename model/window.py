"""Where the window starts, and what a move costs.

Positions are counted from the window's start, so when it moves, every cached key and value is stale.
"""

from typing import NamedTuple


def window_start(length: int, size: int, stride: int) -> int:
    """Where the window begins when the model continues a text of `length` tokens. Compiled code calls this too."""
    return -(-max(0, length - size) // stride) * stride


def largest_stride(size: int) -> int:
    return max(1, size // 2)


class Window(NamedTuple):
    size: int
    stride: int = 1  # how far it jumps when a text outgrows it

    @property
    def move_cost(self) -> int:
        """The positions that are computed a second time after a move."""
        return self.size - self.stride

    def start(self, length: int) -> int:
        return window_start(length, self.size, self.stride) if length > self.size else 0

    def visible(self, tokens: list[int]) -> list[int]:
        return tokens[self.start(len(tokens)) :]

    def cost(self, cached: int, length: int) -> int:
        """The positions to compute for a text to grow to `length`. Both counts are from the window's start."""
        if length <= self.size:
            return length - cached
        moves = self.start(length) // self.stride
        return length - cached + moves * self.move_cost
