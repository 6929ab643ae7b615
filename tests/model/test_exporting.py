import json
import string
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from torch import nn

import letterpress
from letterpress.model.errors import DoesNotFit
from letterpress.model.gpt import GPT
from letterpress.model.importing.guessing import live
from letterpress.model.importing.verifying import convert_module
from letterpress.model.storage.folder import read_model
from letterpress.model.tokenizers.letters import LetterTokenizer
from tests.model.home_made import as_if_trained, design, notebook_loop

LETTERS = string.ascii_lowercase[:23]
STOI = {letter: token for token, letter in enumerate(LETTERS)}


@pytest.mark.parametrize(
    "shape",
    [
        *map(design, range(8)),
        design(blocks=1, twist="log-softmax", returns="a dict"),
        design(blocks=1, twist="gains less one", rms=True, returns="an object with the last"),
        design(blocks=1, twist="scaled tables", scaled_tokens=True, tied=True),
        design(blocks=1, twist="scaled logits", tied=True),
        design(blocks=1, twist="an alias"),
        design(blocks=1, qk_norm="rms", positions="pairs", heads=(4, 2), scale="width"),
        design(qk_norm="layer", twist="keys first", post_norm=True, projections="separate"),
        design(blocks=1, qk_norm="rms", twist="one norm"),
    ],
    ids=lambda shape: shape.twist,
)
def test_a_home_made_gpt_writes_its_own_loops_text(shape):
    seed = shape.window
    model, count = as_if_trained(shape), 3 * shape.window
    folder = letterpress.export(model, LETTERS[: shape.letters], "mine")
    expected = "".join(LETTERS[token] for token in notebook_loop(model, [2, 0, 1], count, seed))
    with letterpress.load(folder, threads=1) as gpt:
        assert gpt.generate("cab", max_tokens=count, temperature=1, seed=seed).text == expected
    assert read_model(folder).verification == "live_model"


@pytest.mark.parametrize(
    ("twist", "message"),
    [
        ("no mask", "no causal mask"),
        ("only itself", "sees only itself"),
        ("dropout", "other logits each time"),
        ("a sliding window", "a text of 12 tokens"),
        ("ALiBi", "attention or its positions differ"),
        ("leaky ReLU", "uses the activation leaky_relu"),
        ("side by side", "attention and the MLP side by side"),
        ("normed residuals", "single token"),
        ("capped logits", "a cap on its logits"),
    ],
)
def test_a_twist_that_is_not_served_is_refused(twist, message):
    with pytest.raises(letterpress.LetterpressError, match=message) as refusal:
        letterpress.export(as_if_trained(design(twist=twist, blocks=1, heads=(1, 1))), LETTERS, "mine")
    assert not Path("mine").exists()
    for line in ("gpt = letterpress.load(model, vocabulary)", "gpt.serve()", "--model mine.py"):
        assert line in str(refusal.value) and line not in refusal.value.cause


def test_a_banned_token_does_not_hide_a_twist():
    fits, differs = (as_if_trained(design(blocks=1, heads=(1, 1), twist=twist)) for twist in (None, "ALiBi"))
    fits.part.head.bias.data[0] = differs.part.head.bias.data[0] = -1e9
    assert convert_module(fits, LETTERS).origin["largest_difference"] < 1e-4
    with pytest.raises(DoesNotFit, match="attention or its positions differ"):
        convert_module(differs, LETTERS)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(23, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 23)

    def forward(self, tokens):
        return self.head(self.lstm(self.embed(tokens))[0])


def with_one_norm():
    model = as_if_trained(design())
    for block in model.part.blocks:
        block.part.norm2 = block.norm2 = nn.Identity()
    return model


def with_window(model, window):
    model.block_size = window
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Recurrent, "uses an LSTM"),
        (with_one_norm, "2 norms with weights, and the model's have 1"),
        (
            lambda: as_if_trained(design(blocks=1, qk_norm="rms", positions="halves", twist="norms after turning")),
            "attention or its positions differ",
        ),
        (lambda: as_if_trained(design()).bfloat16(), "computes in bfloat16"),
        (lambda: as_if_trained(design()).forward, "only a torch.nn.Module shows its weights"),
        (lambda: with_window(as_if_trained(design(positions="pairs")), 40960), "window of 40,960 tokens"),
    ],
)
def test_the_cause_is_given_when_a_live_model_does_not_fit(make, cause):
    with pytest.raises(DoesNotFit) as refusal:
        convert_module(make(), LETTERS)
    assert cause in refusal.value.cause


def test_a_model_in_memory_takes_a_ready_tokenizer_and_does_not_follow_more_training():
    module, tokenizer = as_if_trained(design(blocks=1)), LetterTokenizer(list(LETTERS))
    model = convert_module(module, tokenizer)
    for parameter in module.parameters():
        parameter.data.zero_()
    assert model.tokenizer is tokenizer and all(tensor.any() for tensor in model.tensors.values())
    assert not list(Path().iterdir())


def test_a_model_that_hides_a_pad_token_is_exported_but_is_not_the_same_live_model():
    module, letters = as_if_trained(design(blocks=1)), [*LETTERS[:22], "<pad>"]
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].masked_fill(inputs[0] == 22, 0))
    letterpress.export(module, letters, "mine")
    with pytest.raises(DoesNotFit):
        convert_module(module, letters)


def test_a_bfloat16_model_is_exported_as_its_float32_copy():
    model, tokens = as_if_trained(design(blocks=1)).bfloat16().eval(), torch.arange(12)[None]
    folder = letterpress.export(model, LETTERS, "mine")
    assert next(model.parameters()).dtype == torch.bfloat16
    torch.testing.assert_close(logits_of(folder, tokens), model.float()(tokens), atol=1e-4, rtol=0)

    model.bfloat16().part.head.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    with pytest.raises(letterpress.LetterpressError, match="is in bfloat16, and in a float32 copy"):
        letterpress.export(model, LETTERS, "other")


def logits_of(folder, tokens):
    model = read_model(folder)
    return GPT.from_tensors(model.architecture, model.tensors)(tokens)


class TorchLayers(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.embed, self.places, self.fc = nn.Embedding(23, 8), nn.Parameter(torch.randn(1, 23, 8)), nn.Linear(8, 23)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder, self.batch_first = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), batch_first

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1]) if self.batch_first else None
        return self.fc(self.encoder(self.embed(tokens) + self.places[:, : tokens.shape[1]], mask))


def tiny_gpt2():
    sizes = {"vocab_size": 23, "n_positions": 9, "n_embd": 8, "n_layer": 2, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.3))


def tiny_llama():
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 9}
    config = transformers.LlamaConfig(
        vocab_size=23, hidden_size=16, intermediate_size=20, initializer_range=0.3, **sizes
    )
    return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize("make", [lambda: TorchLayers(batch_first=True), tiny_gpt2, tiny_llama])
def test_other_libraries_layers(make):
    torch.manual_seed(0)
    model, tokens = make().eval().requires_grad_(False), torch.arange(9)[None]
    expected = getattr(model(tokens), "logits", model(tokens))
    torch.testing.assert_close(
        logits_of(letterpress.export(model, LETTERS, "mine"), tokens), expected, atol=1e-4, rtol=0
    )


def test_torchs_layer_at_its_defaults_is_refused():
    with pytest.raises(letterpress.LetterpressError, match="batch_first"):
        letterpress.export(TorchLayers(batch_first=False), LETTERS, "mine")


def test_the_model_and_the_random_numbers_are_left_as_they_were():
    model = as_if_trained(design()).train()
    model.part.blocks.eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    letterpress.export(nn.DataParallel(model), LETTERS, "mine")
    assert [module.training for module in model.modules()] == modes and torch.equal(state, torch.get_rng_state())


def subwords():
    library = tokenizers.Tokenizer(tokenizers.models.BPE(dict(list(STOI.items())[:22]) | {"ab": 22}, [("a", "b")]))
    library.decoder = tokenizers.decoders.Fuse()
    return library


@pytest.mark.parametrize(
    ("vocabulary", "options", "unit", "text", "context"),
    [
        (STOI, {}, "letter", "cab", [2, 0, 1]),
        (dict(enumerate(LETTERS[::-1])), {}, "letter", "w", [0]),
        (["<unk>", *LETTERS[:22]], {}, "letter", "a?", [1, 0]),
        ({letter: token + 1 for token, letter in enumerate(LETTERS[:22])}, {}, "letter", "b", [0, 2]),
        ("." + LETTERS[:22], {"lines": True}, "letter", "b", [0, 2]),
        ([letter * 2 for letter in LETTERS], {}, "word", "cc aa", [2, 0]),
        (subwords(), {}, "subword", "cab", [2, 22]),
    ],
)
def test_every_form_of_vocabulary(vocabulary, options, unit, text, context):
    tokenizer = read_model(letterpress.export(as_if_trained(design()), vocabulary, "mine", **options)).tokenizer
    assert (tokenizer.unit, tokenizer.context(tokenizer.encode(text))) == (unit, context)


def test_a_model_of_words_writes_its_loops_words_and_reads_a_new_one_as_unknown():
    model, words = as_if_trained(design()), ["<UNK>", *(letter * 2 for letter in LETTERS[:22])]
    with letterpress.load(letterpress.export(model, words, "mine"), threads=1) as gpt:
        text = gpt.generate("bb zebra aa", max_tokens=20, temperature=1, seed=1).text
    assert text == "".join(f" {words[token]}" for token in notebook_loop(model, [2, 0, 1], 20, seed=1))


def test_padding_ids_are_cut_off_and_still_use_up_their_draws():
    model = as_if_trained(design(letters=64))
    model.part.head.bias.data[23:] = -50
    with letterpress.load(letterpress.export(model, LETTERS, "mine"), threads=1) as gpt:
        text = gpt.generate("a", max_tokens=30, temperature=1, seed=1).text
    assert text == "".join(LETTERS[token] for token in notebook_loop(model, [0], 30, seed=1))


def test_the_window_is_asked_for_if_the_model_does_not_show_it():
    model = as_if_trained(design(positions="stored sinusoids"))
    del model.block_size
    model.part.blocks[0].window = 4  # as a layer of local attention has
    with pytest.raises(letterpress.LetterpressError, match="give window="):
        letterpress.export(model, LETTERS, "mine")
    assert read_model(letterpress.export(model, LETTERS, "mine", window=9)).architecture.window == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"a": torch.ones(2)}}, "needs the model itself"),
        ({"model": nn.Embedding(23, 23)}, "no blocks"),
        ({"model": nn.Linear(3, 3)}, "must give logits"),
        ({"vocabulary": LETTERS[:20]}, "20 tokens, but the model has 23"),
        ({"vocabulary": LETTERS[:22]}, "22 tokens, but the model has 23"),
        ({"vocabulary": "a" * 23}, "twice"),
        ({"vocabulary": set(LETTERS)}, "must be a string"),
        ({"window": 13}, "position table has 12 rows"),
        ({"window": "12"}, "whole number"),
        ({"sampler": "greedy"}, "cumulative or multinomial"),
        ({"folder": "taken"}, "not part of a Letterpress model"),
    ],
)
def test_mistakes_are_named(change, message):
    Path("taken").mkdir()
    Path("taken/config.json").write_text(json.dumps({"mine": 1}))
    arguments = {"model": as_if_trained(design()), "vocabulary": LETTERS, "folder": "mine"}
    with pytest.raises(letterpress.LetterpressError, match=message):
        letterpress.export(**arguments | change)


LONG_EXPORT = """
import sys, letterpress, torch, transformers
config = transformers.GPT2Config(n_positions=8192, n_embd=64, n_layer=2, n_head=4)
model = transformers.GPT2LMHeadModel(config)
if sys.argv[1] == "a product":
    model.lm_head.forward = lambda hidden: hidden @ model.lm_head.weight.T
letterpress.export(model, [f"word{token}" for token in range(50257)], sys.argv[2])
# getrusage would count the peak of the process that started this one.
print(int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024)
"""


@pytest.mark.slow
@pytest.mark.parametrize("head", ["a linear layer", "a product"])
def test_a_window_of_8192_with_gpt2s_vocabulary_is_checked_within_2_gb(head, tmp_path):
    command = [sys.executable, "-c", LONG_EXPORT, head, tmp_path / "mine"]
    peak_bytes = int(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout)
    assert peak_bytes < 2e9 and read_model(tmp_path / "mine").architecture.window == 8192


@pytest.mark.parametrize(("returns", "needs_every_position"), [("the last", False), ("all", True)])
def test_a_long_text_is_compared_at_some_of_its_positions(returns, needs_every_position, monkeypatch):
    monkeypatch.setattr(live, "MAX_LOGITS", 23 * 8)
    fits, differs = (
        as_if_trained(design(blocks=1, heads=(1, 1), returns=returns, twist=twist))
        for twist in (None, "a sliding window")
    )
    if needs_every_position:
        fits.part.head.register_forward_hook(lambda _, inputs, logits: logits.view(*inputs[0].shape[:2], 23))
    assert convert_module(fits, LETTERS).architecture.window == 12
    with pytest.raises(DoesNotFit, match="a text of 12 tokens"):
        convert_module(differs, LETTERS)


def test_a_model_is_replaced_only_when_asked():
    model = as_if_trained(design())
    letterpress.export(model, LETTERS, "mine")
    with pytest.raises(letterpress.LetterpressError, match="force=True"):
        letterpress.export(model, LETTERS, "mine")
    folder = letterpress.export(model, LETTERS, "mine", sampler="cumulative", force=True)
    assert read_model(folder).defaults.sampler == "cumulative"
