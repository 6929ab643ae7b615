"""A lookout for stop strings, so that a backend need not generate past one.

It only makes a row pause. The text itself decides where a sample ends, so a false alarm or a miss costs only time.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.native.addresses import array_in
from letterpress.model.native.compiler import inlined

TAIL_BYTES = 7  # of each stop string's end, which fit in one signed integer
LATEST_MASK = (1 << 8 * TAIL_BYTES) - 1
TAIL = np.dtype([("bytes", "i8"), ("mask", "i8")], align=True)


class Stops(NamedTuple):
    """The arrays that the lookout reads, under their names in the sampler's state."""

    pieces: np.ndarray  # the bytes of all tokens, end to end
    piece_offsets: np.ndarray  # int64, where each token's bytes begin, and then where the last one's end
    stop_tails: np.ndarray  # TAIL

    @classmethod
    def of(cls, stops: Sequence[bytes], joined_pieces: tuple[np.ndarray, np.ndarray]) -> "Stops":
        tails = [stop[-TAIL_BYTES:] for stop in stops]
        return cls(*joined_pieces, np.array([(int.from_bytes(tail), 256 ** len(tail) - 1) for tail in tails], TAIL))


@inlined
def may_complete_a_stop(state: Any, token: int) -> bool:
    """Add a token's bytes to the latest of its sample, and say whether a stop string's tail ends in them."""
    tails, offsets = array_in(state.stop_tails, TAIL), array_in(state.piece_offsets, np.int64)
    if token + 1 >= len(offsets):  # as in a sample without stop strings
        return False
    is_found = False
    for byte in array_in(state.pieces, np.uint8)[offsets[token] : offsets[token + 1]]:
        state.latest_bytes = (state.latest_bytes << 8 | byte) & LATEST_MASK
        for index in range(len(tails)):
            is_found |= state.latest_bytes & tails[index].mask == tails[index].bytes
    return is_found and state.generated >= state.min_tokens
