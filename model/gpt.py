"""The definition of the model. Every backend must give these logits."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from letterpress.model.config import NORM_EPSILON, Activation, Architecture

# (block index, query, key, value) -> mixed values, each [batch, heads, time, head_size]
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
Dropout = Callable[[Tensor], Tensor]

ACTIVATIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def attend_to_the_past(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """softmax(query @ key.T / sqrt(head_size)) @ value, where no position sees a later one."""
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def keep_all(vectors: Tensor) -> Tensor:
    return vectors


def _table(rows: int, width: int) -> nn.Embedding:
    """Zeros, until training or a model folder fills it."""
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False)


class Block(nn.Module):
    def __init__(self, shape: Architecture, index: int) -> None:
        super().__init__()
        self.index, self.heads = index, shape.heads
        self.attention_norm = nn.LayerNorm(shape.width, NORM_EPSILON, bias=shape.norm_bias)
        self.query_key_value = nn.Linear(shape.width, 3 * shape.attention_width, shape.qkv_bias)
        self.attention_output = (
            nn.Linear(shape.attention_width, shape.width, shape.linear_bias)
            if shape.attention_output
            else nn.Identity()
        )
        self.mlp_norm = nn.LayerNorm(shape.width, NORM_EPSILON, bias=shape.norm_bias)
        self.mlp_expand = nn.Linear(shape.width, shape.mlp_width, shape.linear_bias)
        self.activate = ACTIVATIONS[shape.activation]
        self.mlp_contract = nn.Linear(shape.mlp_width, shape.width, shape.linear_bias)

    def forward(self, hidden: Tensor, attend: Attend, dropout: Dropout) -> Tensor:
        """[batch, time, width] -> [batch, time, width]"""
        hidden_after_attention = hidden + dropout(self.attention(self.attention_norm(hidden), attend))
        return hidden_after_attention + dropout(self.mlp(self.mlp_norm(hidden_after_attention)))

    def attention(self, normed: Tensor, attend: Attend) -> Tensor:
        projected = self.query_key_value(normed).unflatten(-1, (3, self.heads, -1))  # [batch, time, 3, heads, size]
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))  # [batch, heads, time, size]
        mixed = attend(self.index, query, key, value).transpose(1, 2).flatten(2)  # [batch, time, heads * size]
        return self.attention_output(mixed)  # [batch, time, width]

    def mlp(self, normed: Tensor) -> Tensor:
        expanded = self.activate(self.mlp_expand(normed))  # [batch, time, mlp_width]
        return self.mlp_contract(expanded)  # [batch, time, width]


class GPT(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        self.token_table = _table(shape.vocabulary_size, shape.width)
        self.position_table = _table(shape.window, shape.width)
        self.blocks = nn.ModuleList(Block(shape, index) for index in range(shape.blocks))
        self.final_norm = nn.LayerNorm(shape.width, NORM_EPSILON, bias=shape.norm_bias)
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
        states = [self.token_table(tokens) + self.position_table(positions)]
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
