"""Finding a live model's context window: the most tokens that its owner's loop gives it at once."""

from itertools import chain

import numpy as np
import torch
from torch import nn

from letterpress.model.errors import DoesNotFit
from letterpress.model.importing.guessing.clues import WINDOW_KEYS, recorded_number
from letterpress.model.importing.guessing.live import LiveModel, as_array
from letterpress.model.importing.recognising.layers import causal_mask_size, is_sinusoidal
from letterpress.model.user_model import device_of, evaluating

LONG_TABLE = 2048  # rows; a longer table of sinusoids was made to be ample, and is not the window
# A layer of local attention calls its reach "window" too, so that name counts last, and only on the outermost module.
CERTAIN_KEYS = tuple(key for key in WINDOW_KEYS if key != "window")


def shown_window(module: nn.Module, position_table: np.ndarray | None = None) -> int | None:
    """The window that the module records or that its tables set, or else the most that it can read, or else None."""
    live = LiveModel(module)
    sizes = [recorded_number(live.records(), CERTAIN_KEYS), _fixed_mask_size(live)]
    if position_table is not None and not (is_sinusoidal(position_table) and len(position_table) > LONG_TABLE):
        sizes.append(len(position_table))
    if any(sizes):
        return min(int(size) for size in sizes if size)
    size = _max_readable_length(live) or recorded_number([*vars(module).items()], ("window",))
    return int(size) if size else None


def _fixed_mask_size(live: LiveModel) -> int | None:
    """Some models keep the mask of their last text, and make a larger one when they need it. That shows nothing."""
    if device_of(live.module).type != "cpu":  # no call may fail there, so only a mask saved with the weights counts
        saved = live.module.state_dict().keys()
        return causal_mask_size(as_array(tensor) for name, tensor in live.constants().items() if name in saved)
    size = causal_mask_size(map(as_array, live.constants().values()))
    with evaluating(live.module):
        return None if size is None or (size <= LONG_TABLE and _can_read(live, size + 1)) else size


def _max_readable_length(live: LiveModel) -> int | None:
    """The length of one of the model's tables, if it can read that many tokens and no more."""
    if device_of(live.module).type != "cpu":  # on a GPU, an index past a table breaks every later call
        return None
    lengths = {size for tensor in chain(live.constants().values(), live.module.parameters()) for size in tensor.shape}
    with evaluating(live.module):
        for length in sorted(length for length in lengths if 1 < length <= LONG_TABLE):
            if not _can_read(live, length + 1) and _can_read(live, length):
                return length
    return None


def _can_read(live: LiveModel, length: int) -> bool:
    try:
        live.call(torch.zeros(length, dtype=torch.int64))
    except DoesNotFit:
        return False
    return True
