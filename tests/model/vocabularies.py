"""Tiny trained tokenizers of the usual styles, and seeded texts to try them on."""

import json
import random

import tokenizers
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
