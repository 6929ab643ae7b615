"""What the kernel and the torch backend share: they know the model's architecture, and so what its work costs."""

import resource

import numpy as np

from letterpress.model.backends.base import Backend, TokenKind
from letterpress.model.config import Architecture, Precision

STEP_MULTIPLY_ADDS = {"float32": 256_000_000, "int8": 512_000_000}  # a few milliseconds of one core
MIN_STEP_TOKENS = 48  # with fewer, a large model would mostly wait for its weights
PASS_OVERHEAD = 4  # reading the weights for a pass takes as long as this many positions' arithmetic
CACHED_WEIGHTS = 16_000_000  # bytes; a larger model comes from main memory, which is slower than the CPU's cache
MULTIPLY_ADDS_PER_LOGIT = 64  # what it costs to store a logit and to weigh it, beside the head's own product
FAST_CORE = 1.5e11  # multiply-adds a second
KV_ADDRESS_SHARE = 0.25  # of a limit on the address space


class TransformerBackend(Backend):
    def __init__(self, shape: Architecture, slots: int, threads: int, precision: Precision = "float32") -> None:
        super().__init__(shape.window, shape.vocabulary_size, _slots_that_can_be_mapped(shape, slots), threads)
        self.shape, self.precision = shape, precision
        self.weight_bytes = shape.parameters * np.dtype(precision).itemsize

        projections = sum(shape.query_key_value_widths) + shape.attention_width
        multiply_adds = shape.blocks * shape.width * (projections + (2 + shape.gated_mlp) * shape.mlp_width)
        self._attention_cost = 2 * shape.blocks * shape.attention_width / multiply_adds  # for each earlier position
        self._head_cost = shape.vocabulary_size * (shape.width + MULTIPLY_ADDS_PER_LOGIT) / multiply_adds
        self.step_budget = max(STEP_MULTIPLY_ADDS[precision] / multiply_adds, MIN_STEP_TOKENS)
        self._read_overhead = PASS_OVERHEAD * (1 if self.weight_bytes < CACHED_WEIGHTS else 2)
        self.pass_cost = self._read_overhead * (1 + self._head_cost)
        self.min_token_seconds = multiply_adds / (FAST_CORE * threads)

    def token_cost(self, kind: TokenKind, context: float) -> float:
        # A decoded token shares the reading of its keys and values with no other, so memory sets that pace too.
        attention = context * self._attention_cost * (self._read_overhead if kind == "decode" else 1)
        return 1 + attention + (0 if kind == "prefill" else self._head_cost)


def slots_within(budget_bytes: float, shape: Architecture, slots: int) -> int:
    """As many of the slots as the bytes hold, with a whole window in float32 for each; and at least one."""
    slot_bytes = 2 * 4 * shape.blocks * shape.kv_heads * shape.window * shape.head_size
    return max(1, min(slots, int(budget_bytes) // slot_bytes))


def _slots_that_can_be_mapped(shape: Architecture, slots: int) -> int:
    """Each slot maps a whole window. That takes no memory until it is written, but it counts under `ulimit -v`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return slots
    return slots_within(KV_ADDRESS_SHARE * limit, shape, slots)
