"""GPTs as people write them at home, in any combination of the variants. They share no code with the project."""

import math
import random
import string
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": functional.silu,
}
CHOICES = {  # the first of each is the plain one
    "letters": [23, 12, 16],
    "window": [12, 7, 16],
    "blocks": [2, 1, 3],
    "heads": [(4, 4), (1, 1), (2, 2), (3, 3), (4, 2), (6, 2), (2, 1)],  # of queries; of keys and values
    "head_size": [8, 4, 6],
    "mlp_width": [64, 24, 16],
    "activation": list(ACTIVATIONS),
    "gated": [False, True, "fused"],
    "rms": [False, True],
    "epsilon": [1e-5, 1e-6, 3e-4],
    "post_norm": [False, True],
    "final_norm": [True, False, "never called"],
    "positions": ["table", "table", "sinusoids", "stored sinusoids", "pairs", "halves"],
    "base": [10000, 500, 250000],
    "projections": ["fused", "separate", "a module a head", "fused by head"],
    "order": ["qkv", "kqv", "vkq"],
    "scale": ["head_size", "width", "one"],
    "scaled_tokens": [False, True],
    "output": [True, True, False],
    "bias": [True, False],
    "tied": [False, True],
    "returns": ["all", "a tuple", "the last"],
}
UNLESS_CHOSEN = {"twist": None, "qk_norm": None}


def design(seed=None, **chosen):
    """Random for a seed; otherwise plain."""
    pick = random.Random(seed).choice if seed is not None else lambda options: options[0]
    shape = SimpleNamespace(**{name: pick(options) for name, options in CHOICES.items()} | UNLESS_CHOSEN | chosen)
    shape.heads, shape.kv_heads = shape.heads
    shape.width = shape.heads * shape.head_size
    shape.random = None if seed is None else random.Random(seed)
    if shape.projections == "a module a head":
        shape.kv_heads = shape.heads
    return shape


class Named(nn.Module):
    """A random design registers its parts under random names and in a random order."""

    def keep(self, shape, **parts):
        self.__dict__["part"], self.shape = SimpleNamespace(**parts), shape
        names = [name for name, part in parts.items() if part is not None]
        for name in shape.random.sample(names, len(names)) if shape.random else names:
            letters = shape.random and shape.random.choices(string.ascii_lowercase + "_123", k=6)
            setattr(self, "m" + "".join(letters) if letters else name, parts[name])


class RMSNorm(Named):
    def __init__(self, shape):
        super().__init__()
        self.keep(shape, weight=nn.Parameter(torch.ones(shape.width)))

    def forward(self, x):
        gain = 1 + self.part.weight if self.shape.twist == "gains less one" else self.part.weight
        return gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.shape.epsilon)


def norm(shape):
    return RMSNorm(shape) if shape.rms else nn.LayerNorm(shape.width, shape.epsilon, bias=shape.bias)


def angles(shape, length, size):
    return torch.outer(torch.arange(length), shape.base ** (-torch.arange(0, size, 2) / size))


def sinusoids(shape, length):
    table, angle = torch.zeros(length, shape.width), angles(shape, length, shape.width)
    table[:, 0::2], table[:, 1::2] = angle.sin(), angle.cos()
    return table


def rotated(shape, x):
    turn = torch.polar(torch.ones(()), angles(shape, x.shape[-2], shape.head_size))
    if shape.positions == "pairs":
        return torch.view_as_real(torch.complex(x[..., 0::2], x[..., 1::2]) * turn).flatten(-2)
    turned = torch.complex(*x.chunk(2, -1)) * turn
    return torch.cat([turned.real, turned.imag], -1)


class Attention(Named):
    def __init__(self, shape):
        super().__init__()
        self.widths = [shape.head_size * (shape.heads if role == "q" else shape.kv_heads) for role in shape.order]
        if shape.projections == "a module a head":
            sizes = [shape.head_size] * 3 * shape.heads
        else:
            sizes = self.widths if shape.projections == "separate" else [sum(self.widths)]
        layers = nn.ModuleList(nn.Linear(shape.width, size, shape.bias) for size in sizes)
        out = nn.Linear(shape.width, shape.width, shape.bias) if shape.output else None
        kind = {"rms": nn.RMSNorm, "layer": nn.LayerNorm, None: nn.Identity}[shape.qk_norm]
        q_norm, k_norm = (kind(shape.head_size, shape.epsilon) for _ in "qk")
        self.keep(shape, layers=layers, out=out, q_norm=q_norm, k_norm=q_norm if shape.twist == "one norm" else k_norm)

    def forward(self, x):
        shape, length = self.shape, x.shape[1]
        groups = shape.kv_heads if "head" in shape.projections else 1
        projected = torch.cat([layer(x) for layer in self.part.layers], -1).unflatten(-1, (groups, -1))
        by_role = dict(zip(shape.order, projected.split([width // groups for width in self.widths], -1), strict=True))
        q, k, v = (by_role[role].reshape(len(x), length, -1, shape.head_size).transpose(1, 2) for role in "qkv")
        if shape.twist == "keys first":
            k, q = self.part.k_norm(k), self.part.q_norm(q)
        elif shape.twist != "norms after turning":
            q, k = self.part.q_norm(q), self.part.k_norm(k)
        if shape.positions in ("pairs", "halves"):
            q, k = rotated(shape, q), rotated(shape, k)
        if shape.twist == "norms after turning":
            q, k = self.part.q_norm(q), self.part.k_norm(k)
        k, v = (each.repeat_interleave(shape.heads // shape.kv_heads, 1) for each in (k, v))
        scores = q @ k.mT / {"head_size": shape.head_size, "width": shape.width, "one": 1}[shape.scale] ** 0.5
        distance = torch.arange(length)[:, None] - torch.arange(length)
        hidden = {
            "no mask": distance > length,
            "a sliding window": (distance < 0) | (distance > 10),
            "only itself": distance != 0,
        }.get(shape.twist, distance < 0)
        if shape.twist == "ALiBi":
            scores = scores - 256 ** -torch.linspace(1 / shape.heads, 1, shape.heads)[:, None, None] * distance
        mixed = (scores.masked_fill(hidden, -math.inf).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return self.part.out(mixed) if shape.output else mixed


class MLP(Named):
    def __init__(self, shape):
        super().__init__()
        self.keep(
            shape,
            up=nn.Linear(shape.width, shape.mlp_width * (2 if shape.gated == "fused" else 1), shape.bias),
            gate=nn.Linear(shape.width, shape.mlp_width, shape.bias) if shape.gated is True else None,
            down=nn.Linear(shape.mlp_width, shape.width, shape.bias),
        )

    def forward(self, x):
        twists = {"leaky ReLU": functional.leaky_relu, "tanh": torch.tanh}
        bend, up = twists.get(self.shape.twist, ACTIVATIONS[self.shape.activation]), self.part.up(x)
        if self.shape.gated == "fused":
            return self.part.down(bend(up.chunk(2, -1)[0]) * up.chunk(2, -1)[1])
        return self.part.down(up * bend(self.part.gate(x)) if self.shape.gated else bend(up))


class Block(Named):
    def __init__(self, shape):
        super().__init__()
        self.keep(shape, norm1=norm(shape), attention=Attention(shape), norm2=norm(shape), mlp=MLP(shape))

    def forward(self, x):
        part = self.part
        if self.shape.twist == "side by side":
            return x + part.attention(part.norm1(x)) + part.mlp(part.norm2(x))
        for normalise, half in ((part.norm1, part.attention), (part.norm2, part.mlp)):
            if self.shape.twist == "normed residuals":
                x = normalise(x) + half(normalise(x))
            else:
                x = normalise(x + half(x)) if self.shape.post_norm else x + half(normalise(x))
        return x


class HomeMade(Named):
    def __init__(self, shape):
        super().__init__()
        self.block_size, self.dropout = shape.window, nn.Dropout(0.1)
        self.keep(
            shape,
            tokens=nn.Embedding(shape.letters, shape.width),
            positions=nn.Embedding(shape.window, shape.width) if shape.positions == "table" else None,
            blocks=nn.Sequential(*(Block(shape) for _ in range(shape.blocks))),
            last_norm=norm(shape) if shape.final_norm else None,
            head=nn.Linear(shape.width, shape.letters, shape.bias),
        )
        self.part.tokens.weight.data *= 0.3
        if shape.tied:
            self.part.head.weight = self.part.tokens.weight
        if shape.twist == "an alias":
            self.head_weight = self.part.tokens.weight
        if shape.positions == "stored sinusoids":
            self.register_buffer("pe", sinusoids(shape, 5000)[None])

    def forward(self, tokens, targets=None):
        shape, part, length = self.shape, self.part, tokens.shape[1]
        x = part.tokens(tokens) * (shape.width**0.5 if shape.scaled_tokens else 1)
        if shape.positions == "table":
            x = x + part.positions(torch.arange(length, device=part.head.weight.device))
        elif "sinusoids" in shape.positions:
            x = x + (self.pe[:, :length] if "stored" in shape.positions else sinusoids(shape, length))
        x = x * 3 if shape.twist == "scaled tables" else x
        x = part.blocks(functional.dropout(x, 0.1) if shape.twist == "dropout" else self.dropout(x))
        logits = part.head(part.last_norm(x) if shape.final_norm is True else x)
        logits = 5 * torch.tanh(logits / 5) if shape.twist == "capped logits" else logits
        logits = logits / 2.5 if shape.twist == "scaled logits" else logits
        logits = logits.log_softmax(-1) if shape.twist == "log-softmax" else logits
        return {
            "all": logits,
            "a tuple": (logits, None),
            "the last": (logits[:, [-1]], None),
            "a dict": {"loss": None, "logits": logits},
            "an object with the last": SimpleNamespace(logits=logits[:, -1]),
        }[shape.returns]


def as_if_trained(shape):
    """Random weights, with no norm left at its first values."""
    torch.manual_seed(0)
    model = HomeMade(shape)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.5 / parameter.shape[-1] ** 0.5
    return model


def trained(shape, ids, steps=300):
    torch.manual_seed(0)
    model, ids = HomeMade(shape), torch.tensor(ids)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    for _ in range(steps):
        rows = ids[torch.randint(len(ids) - shape.window, (32, 1)) + torch.arange(shape.window + 1)]
        optimizer.zero_grad()
        functional.cross_entropy(model(rows[:, :-1]).mT, rows[:, 1:]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def notebook_loop(model, ids, count, seed):
    model.eval()
    torch.manual_seed(seed)
    tokens = torch.tensor([ids])
    for _ in range(count):
        output = model(tokens[:, -model.block_size :])
        if isinstance(output, SimpleNamespace):
            logits = output.logits
        else:
            logits = (output if torch.is_tensor(output) else output["logits" if isinstance(output, dict) else 0])[:, -1]
        tokens = torch.cat([tokens, torch.multinomial(logits.softmax(-1), 1)], dim=1)
    return tokens[0, len(ids) :].tolist()
