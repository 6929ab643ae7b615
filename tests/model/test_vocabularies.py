"""Tokenizers of other libraries, given to export. Each is compared with its own library."""

import io
import json
import random
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import tiktoken
import torch
import transformers
from tiktoken_ext import openai_public
from transformers.convert_slow_tokenizer import bytes_to_unicode

import letterpress
from letterpress.model.config import Architecture
from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.vocabulary import live_tokenizer, tokenizer_for
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.model import Model
from tests.model.vocabularies import CORPUS, byte_level, chat_tokens, generated_texts, llama_2

TEXTS = generated_texts(200, ["<s>", "</s>", "<|endoftext|>", "<sep>", "12345678", " \n \n"])
BYTE_OF = {letter: byte for byte, letter in bytes_to_unicode().items()}
LLAMA_2 = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}


def tiktoken_of(ids, pattern=openai_public.r50k_pat_str, end=None):
    ranks = {bytes(map(BYTE_OF.get, name)): token for name, token in ids.items() if name != "<|endoftext|>"}
    special = {"<|endoftext|>": end or ids["<|endoftext|>"]}
    return tiktoken.Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)


def trained_sentencepiece(kind="bpe", **options):
    model, options = io.BytesIO(), {"vocab_size": 400, "hard_vocab_limit": False, "minloglevel": 2} | options
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, model_type=kind, num_threads=1, **options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def tiny_llama(size, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=size, max_position_embeddings=40, **sizes, **options)
    config.initializer_range = 0.5
    return transformers.LlamaForCausalLM(config).eval()


def exported(vocabulary, size):
    """The tokenizer that comes back from a folder."""
    tokenizer = tokenizer_for(vocabulary, size, None)
    shape = Architecture(len(tokenizer.pieces), window=2, blocks=1, heads=1, width=2)
    tensors = {name: np.zeros(sizes, np.float32) for name, sizes in shape.tensor_shapes().items()}
    write_model(Model(shape, tokenizer, tensors), Path("mine"))
    return read_model(Path("mine")).tokenizer


def assert_same_as_tiktoken(ours, theirs, texts=TEXTS):
    assert list(map(ours.encode, texts)) == [theirs.encode(text, allowed_special="all") for text in texts]
    assert all(ours.pieces[theirs.encode_single_token(utf8)] == utf8 for utf8 in theirs.token_byte_values())
    assert (ours.start, ours.ends) == (None, (theirs.eot_token,))


@pytest.fixture
def patterns(monkeypatch):
    """Those of tiktoken's own encodings, without the downloads."""
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *arguments, **options: {})
    return {name: getattr(openai_public, name)()["pat_str"] for name in ("r50k_base", "cl100k_base", "o200k_base")}


@pytest.mark.parametrize("name", ["r50k_base", "cl100k_base", "o200k_base"])
def test_tiktoken(patterns, name):
    library = byte_level()
    theirs = tiktoken_of(library.get_vocab(), patterns[name], end=library.get_vocab_size() + 3)
    assert_same_as_tiktoken(exported(theirs, 448), theirs)


@pytest.mark.hub
def test_tiktoken_with_gpt2s_vocabulary(patterns):
    ids = json.loads(Path(huggingface_hub.hf_hub_download("openai-community/gpt2", "vocab.json")).read_bytes())
    for pattern in patterns.values():
        theirs = tiktoken_of(ids, pattern)
        assert_same_as_tiktoken(tokenizer_for(theirs, 50304, None), theirs, TEXTS + generated_texts(2000))
    probed = live_tokenizer((theirs.encode, theirs.decode), 50304).pieces
    missed = {utf8 for utf8 in theirs.token_byte_values() if probed[theirs.encode_single_token(utf8)] != utf8}
    assert missed == {bytes([byte]) for byte in (0xC0, 0xC1, *range(0xF5, 0x100))}  # which UTF-8 never has


@pytest.mark.parametrize("kind", ["bpe", "unigram", "char"])
@pytest.mark.parametrize(
    "options", [{}, LLAMA_2, {"add_dummy_prefix": False, "user_defined_symbols": ["<sep>", "\n"], "pad_id": 3}]
)
def test_sentencepiece(kind, options):
    theirs = trained_sentencepiece(kind, **options)
    ours = tokenizer_for(theirs, 400, None)
    differing = [text for text in TEXTS if ours.encode(text) != theirs.encode(text)]
    assert not differing or kind == "unigram"  # whose ties, such as 9+99 and 99+9, may go either way
    assert all(sorted(ours.encode(text)) == sorted(theirs.encode(text)) for text in differing)
    assert list(map(live_tokenizer(theirs, 400).encode, TEXTS)) == theirs.encode(TEXTS)
    assert (ours.start, ours.ends) == (None, (theirs.eos_id(),))
    prompt, generator = theirs.encode("the"), random.Random(0)
    whole_characters = [token for token in range(len(theirs)) if not theirs.is_byte(token)]
    for tokens in [*theirs.encode(TEXTS), generator.choices(whole_characters, k=1000)]:
        assert "the" + ours.decode(tokens) == theirs.decode(prompt + tokens)


def test_a_folder_keeps_sentencepiece_and_the_start_token_that_it_adds():
    proto = trained_sentencepiece().serialized_model_proto()
    theirs = sentencepiece.SentencePieceProcessor(model_proto=proto, add_bos=True)
    ours = exported(theirs, len(theirs))
    assert [ours.context(ours.encode(text)) for text in TEXTS] == theirs.encode(TEXTS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"treat_whitespace_as_suffix": True}, "splits 'The quick brown"), ({"kind": "word"}, "of whole words")],
)
def test_what_cannot_be_converted_is_refused_and_runs_live(options, cause):
    theirs = trained_sentencepiece(**options)
    with pytest.raises(DoesNotFit, match=cause):
        exported(theirs, len(theirs))
    ours = live_tokenizer(theirs, len(theirs))
    assert (list(map(ours.encode, TEXTS)), ours.ends) == (theirs.encode(TEXTS), (theirs.eos_id(),))


def test_a_vocabulary_that_is_larger_than_the_model_is_refused():
    for theirs in (trained_sentencepiece(), tiktoken_of(byte_level().get_vocab()), byte_level()):
        with pytest.raises(LetterpressError, match="but the model has 50"):
            live_tokenizer(theirs, 50)


@pytest.mark.parametrize("is_in_the_config", [True, False])
def test_a_transformers_tokenizer_ends_a_sample_where_generate_does(is_in_the_config):
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=llama_2(), bos_token="<s>", eos_token="</s>")
    ends = [2, theirs.convert_tokens_to_ids("▁the")] if is_in_the_config else [2]
    model = tiny_llama(len(theirs), eos_token_id=ends if is_in_the_config else None)
    model.lm_head.weight.data[3:259] = 0  # so that it writes whole characters
    model.lm_head.weight.data[ends] *= 3
    theirs.add_special_tokens({"pad_token": "[PAD]"})  # the model has no row for it
    gpt, stopped_at = letterpress.load(letterpress.export(model, theirs, "mine")), set()
    for prompt in generated_texts(24):
        tokens = theirs.encode(prompt[:8])
        new = model.generate(torch.tensor([tokens]), max_new_tokens=8, do_sample=False, eos_token_id=ends)
        written = [token for token in new[0].tolist()[len(tokens) :] if token not in ends]
        stopped_at |= {new[0, -1].item()} & set(ends)
        expected = theirs.decode(theirs.encode("a") + written).removeprefix(theirs.decode(theirs.encode("a")))
        assert gpt.generate(prompt[:8], max_tokens=8, temperature=0).text == expected
    assert stopped_at == set(ends)


def test_a_transformers_tokenizer_brings_its_start_token_and_chat_template():
    template = "{{ bos_token }}{% for m in messages %}{{ m.content + end_of_turn }}{% endfor %}"
    options = {"bos_token": "<s>", "extra_special_tokens": {"end_of_turn": "<turn>"}, "chat_template": template}
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=llama_2("first"), **options)
    ours, messages = exported(theirs, len(theirs)), [{"role": "user", "content": text} for text in TEXTS[:5]]
    assert [ours.start, *ours.encode(TEXTS[0])] == theirs.encode(TEXTS[0])
    assert chat_tokens(ours, messages) == theirs.apply_chat_template(messages)["input_ids"]


def test_a_transformers_tokenizer_in_python_runs_live_with_its_template():
    theirs = transformers.ByT5Tokenizer(extra_ids=0, chat_template="{{ messages[0].content }}{{ eos_token }}>")
    ours, messages = live_tokenizer(theirs, len(theirs)), [{"role": "user", "content": "café"}]
    assert (ours.encode("café"), ours.ends) == (theirs.encode("café", add_special_tokens=False), (1,))
    assert chat_tokens(ours, messages) == theirs.apply_chat_template(messages)["input_ids"]
