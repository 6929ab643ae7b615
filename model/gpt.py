"""The definition of the model. Every backend must give these logits."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from letterpress.model.config import Activation, Architecture, QkNorm

# (block index, query, key, value) -> mixed values, each [batch, heads, time, head_size].
# Keys and values may have fewer heads.
type Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
type Dropout = Callable[[Tensor], Tensor]

ACTIVATIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def attend_to_the_past(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(query @ key.T / sqrt(head_size)) @ value, where no position sees a later one."""
    grouped = key.shape[1] < query.shape[1]
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=grouped)


def keep_all(vectors: Tensor) -> Tensor:
    return vectors


def _table(rows: int, width: int) -> nn.Embedding:
    """Zeros, until training or a model folder fills it."""
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False)


class RMSNorm(nn.RMSNorm):
    """torch's, with the bias that some models add."""

    def __init__(self, width: int, epsilon: float, bias: bool) -> None:
        super().__init__(width, epsilon)
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None

    def forward(self, hidden: Tensor) -> Tensor:
        normed = super().forward(hidden)
        return normed if self.bias is None else normed + self.bias


def _norm(shape: Architecture, kind: QkNorm, width: int) -> nn.Module:
    if kind == "none":
        return nn.Identity()
    return (nn.LayerNorm if kind == "layer" else RMSNorm)(width, shape.norm_epsilon, bias=shape.norm_bias)


def rotary_angles(positions: Tensor, shape: Architecture) -> Tensor:
    """position / base ** (2i / size), for each i up to size / 2. It is float64, or late positions would lose digits."""
    exponents = torch.arange(0, shape.head_size, 2, dtype=torch.float64, device=positions.device) / shape.head_size
    return positions[..., None] / shape.rotary_base**exponents


def with_rotary_positions(attend: Attend, positions: Tensor, shape: Architecture) -> Attend:
    """First turn channels i and i + size / 2 of each query and key by their angle."""
    angles = rotary_angles(positions[..., None, :], shape)  # the same for every head
    cos, sin = angles.cos().float(), angles.sin().float()

    def rotate(vectors: Tensor) -> Tensor:
        first, second = vectors.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(vectors.dtype)

    return lambda block, query, key, value: attend(block, rotate(query), rotate(key), value)


class Block(nn.Module):
    def __init__(self, shape: Architecture, index: int) -> None:
        super().__init__()
        self.shape, self.index = shape, index
        self.attention_norm = _norm(shape, shape.norm, shape.width)
        self.query_key_value = nn.Linear(shape.width, sum(shape.query_key_value_widths), shape.qkv_bias)
        self.query_norm = _norm(shape, shape.qk_norm, shape.head_size)
        self.key_norm = _norm(shape, shape.qk_norm, shape.head_size)
        self.attention_output = (
            nn.Linear(shape.attention_width, shape.width, shape.linear_bias)
            if shape.attention_output
            else nn.Identity()
        )
        self.mlp_norm = _norm(shape, shape.norm, shape.width)
        self.mlp_gate = nn.Linear(shape.width, shape.mlp_width, shape.linear_bias) if shape.gated_mlp else None
        self.mlp_expand = nn.Linear(shape.width, shape.mlp_width, shape.linear_bias)
        self.activate = ACTIVATIONS[shape.activation]
        self.mlp_contract = nn.Linear(shape.mlp_width, shape.width, shape.linear_bias)

    def forward(self, hidden: Tensor, attend: Attend, dropout: Dropout) -> Tensor:
        """[batch, time, width] -> [batch, time, width]"""
        if self.shape.norm_place == "after":
            hidden = self.attention_norm(hidden + dropout(self.attention(hidden, attend)))
            return self.mlp_norm(hidden + dropout(self.mlp(hidden)))
        hidden = hidden + dropout(self.attention(self.attention_norm(hidden), attend))
        return hidden + dropout(self.mlp(self.mlp_norm(hidden)))

    def attention(self, inputs: Tensor, attend: Attend) -> Tensor:
        shape = self.shape
        projected = self.query_key_value(inputs).unflatten(-1, (-1, shape.head_size)).transpose(1, 2)
        query, key, value = projected.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
        query, key = self.query_norm(query), self.key_norm(key)
        mixed = attend(self.index, query, key, value).transpose(1, 2).flatten(2)  # [batch, time, heads * size]
        return self.attention_output(mixed)  # [batch, time, width]

    def mlp(self, inputs: Tensor) -> Tensor:
        expanded = self.mlp_expand(inputs)  # [batch, time, mlp_width]
        if self.mlp_gate is None:
            return self.mlp_contract(self.activate(expanded))
        return self.mlp_contract(self.activate(self.mlp_gate(inputs)) * expanded)


class GPT(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.token_table = _table(shape.vocabulary_size, shape.width)
        self.position_table = _table(shape.window, shape.width) if shape.positions == "table" else None
        self.blocks = nn.ModuleList(Block(shape, index) for index in range(shape.blocks))
        self.final_norm = _norm(shape, shape.norm if shape.final_norm else "none", shape.width)
        self.head = nn.Linear(shape.width, shape.vocabulary_size, shape.head_bias)
        if shape.tied:
            self.head.weight = self.token_table.weight

    def forward(self, tokens: Tensor, dropout: Dropout = keep_all) -> Tensor:
        """tokens [batch, time] -> the logits of each position's next token [batch, time, vocabulary]."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        return self.logits(self.hidden_states(tokens, positions, attend_to_the_past, dropout)[-1])

    def hidden_states(
        self, tokens: Tensor, positions: Tensor, attend: Attend, dropout: Dropout = keep_all
    ) -> list[Tensor]:
        """The vectors [batch, time, width] before the first block and after each."""
        if self.shape.positions == "rotary":
            attend = with_rotary_positions(attend, positions, self.shape)
        embedded = self.token_table(tokens)
        states = [embedded if self.position_table is None else embedded + self.position_table(positions)]
        for block in self.blocks:
            states.append(block(states[-1], attend, dropout))
        return states

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(self.final_norm(hidden))

    def tensors(self) -> dict[str, np.ndarray]:
        """A copy of the weights, as a model folder stores them."""
        return {name: parameter.detach().cpu().numpy().copy() for name, parameter in self.named_parameters()}

    @classmethod
    def from_tensors(cls, shape: Architecture, tensors: Mapping[str, np.ndarray]) -> "GPT":
        """A frozen model that shares the tensors' memory."""
        with torch.device("meta"):
            gpt = cls(shape)
        state = {name: torch.from_numpy(tensor) for name, tensor in tensors.items()}
        gpt.load_state_dict({"head.weight": state["token_table.weight"]} | state, assign=True)
        if shape.tied:
            gpt.head.weight = gpt.token_table.weight
        return gpt.requires_grad_(False)
