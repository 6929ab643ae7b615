"""Tiny tokenizers of the usual styles, home-made ones, and seeded texts to try them on."""

import json
import random
import re
from collections import Counter

import tokenizers
import torch
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

CORPUS = [
    "The quick brown fox jumps over the lazy dog, and then the other foxes follow.",
    "It's 1999 or 2024; we'll pay $12.50 (or  more) at the café in the end!",
    '"Who goes there?" she said.\n\n    Nobody answered... 日本語 and naïve words.',
] * 5
PARTS = [
    *" ".join(CORPUS[:3]).split(),
    "the",
    "1999",
    "WE'LL",
    "Zebra",
    "😀",
    "e\u0301",
    "ﬁ",
    "\u00a0",
    "\t",
    "\r\n",
    "\n",
]


def generated_texts(count, extra_parts=(), seed=0):
    generator, parts = random.Random(seed), [*PARTS, *list(extra_parts) * 5]
    gaps = ["", " ", " ", " ", "  "]
    return [
        "".join(generator.choice(gaps) + generator.choice(parts) for _ in range(generator.randint(1, 12)))
        + generator.choice(["", "", " "])
        for _ in range(count)
    ]


def chat_tokens(tokenizer, messages):
    return tokenizer.encode(tokenizer.chat_template.render(messages))


def byte_level(whole_alphabet=True, **steps):
    """GPT-2's style. `steps` replace its own."""
    library = tokenizers.Tokenizer(models.BPE())
    library.pre_tokenizer, library.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet() if whole_alphabet else []
    options = {"special_tokens": ["<|endoftext|>"], "initial_alphabet": alphabet, "show_progress": False}
    library.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=400, **options))
    for name, step in steps.items():
        setattr(library, name, step)
    return library


def llama_2(prepend_scheme=None):
    """SentencePiece's style. Llama 2's own file has a normalizer, and newer files have a Metaspace step."""
    trained = tokenizers.Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=150, show_progress=False))
    model, special = json.loads(trained.to_str())["model"], ["<unk>", "<s>", "</s>"]
    names = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"]]
    ids, merges = {name: token for token, name in enumerate(names)}, list(map(tuple, model["merges"]))
    library = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    library.add_special_tokens(special)
    if prepend_scheme:
        library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme, split=False)
    else:
        library.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    library.decoder = decoders.Sequence(steps)
    library.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return library


TEXT = " ".join(CORPUS[:3])
PROMPTS = ["The quick brown fox", *CORPUS[:3]]


class Table:
    """Tokens in a list. `split` and `join` are the owner's rules, and `wrap` is what encode does with the ids."""

    def __init__(self, split, join="".join, names=(), first_id=0, wrap=list):
        tokens = [*names, *sorted({token for text in (TEXT, *PROMPTS) for token in split(text)})]
        self.itos = dict(enumerate(tokens, first_id))
        self.stoi = {name: token for token, name in self.itos.items()}
        self.split, self.join, self.wrap, self.size = split, join, wrap, first_id + len(tokens)

    def encode(self, text):
        return self.wrap([self.stoi[name] for name in self.split(text)])

    def decode(self, ids):
        return self.join([self.itos[token] for token in ids])


class BytePairs:
    def __init__(self, errors="replace", first_space=""):
        self.bytes, self.merges = [bytes([byte]) for byte in range(256)], []
        self.errors, self.first_space, self.size = errors, first_space, 296
        while len(self.bytes) < self.size:
            ids = self.encode(TEXT + " 日本 語語 😀😁 ééà" * 2)
            (left, right), _ = Counter(zip(ids, ids[1:], strict=False)).most_common(1)[0]
            self.merges.append((left, right))
            self.bytes.append(self.bytes[left] + self.bytes[right])

    def encode(self, text):
        ids = (self.first_space + text).encode().decode("latin-1")
        for token, (left, right) in enumerate(self.merges, 256):
            ids = ids.replace(chr(left) + chr(right), chr(token))
        return list(map(ord, ids))

    def decode(self, ids):
        return b"".join(self.bytes[token] for token in ids).decode(errors=self.errors).removeprefix(self.first_space)


def words_and_marks(text):
    return re.findall(r"\w+|[^\w\s]", text)


def marked_halves(text):
    return [part for word in text.split() for part in ([word[:2] + "@@", word[2:]] if word[2:] else [word])]


def tidy(words):
    return re.sub(r"([($]) ", r"\1", re.sub(r" ([,.?!;)])", r"\1", " ".join(words)))


# Vocabularies that are only an encode and a decode, each with what its tokens are.
CUSTOM = {
    "letters": (lambda: Table(list), "letter"),
    "letters in a tensor": (lambda: Table(list, wrap=lambda ids: torch.tensor([ids], dtype=torch.int64)), "letter"),
    "lower case letters": (lambda: Table(lambda text: list(text.lower())), "letter"),
    "letters after a start token": (lambda: Table(list, names=["<s>"], wrap=lambda ids: [0, *ids]), "letter"),
    "two start tokens": (lambda: Table(list, names=["<s>", "[EN]"], wrap=lambda ids: [0, 1, *ids]), "letter"),
    "ids that do not decode": (lambda: Table(list, first_id=3), "letter"),
    "a decoder that strips": (lambda: Table(list, lambda letters: "".join(letters).strip()), "letter"),
    "words": (lambda: Table(str.split, " ".join), "word"),
    "empty words": (lambda: Table(lambda text: text.split(" "), " ".join), "word"),
    "spaces as words": (lambda: Table(lambda text: re.split(r"([,.\s])", text)), "subword"),
    "words with tidy marks": (lambda: Table(words_and_marks, tidy), "word"),
    "halves of words": (lambda: Table(marked_halves, lambda parts: " ".join(parts).replace("@@ ", "")), "word"),
    "byte pairs": (BytePairs, "subword"),
    "byte pairs after a space": (lambda: BytePairs(first_space=" "), "subword"),
    "byte pairs that ignore errors": (lambda: BytePairs("ignore"), "subword"),
}
