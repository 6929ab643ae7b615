import json
import os
import shutil
from pathlib import Path

import pytest

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.locating import open_model
from letterpress.model.training.recipe import make_recipe
from tests.harness import STORY
from tests.oracle import Oracle


@pytest.mark.parametrize(
    ("preset", "letters", "count"), [("story", 47, 806_063), ("minigpt", 65, 826_433), ("shakespeare", 65, 818_113)]
)
def test_parameter_counts(preset, letters, count):
    shape = make_recipe("x" * 1000, letters, preset, {}).architecture
    assert sum(parameter.numel() for parameter in GPT(shape).parameters()) == shape.parameters == count


def test_a_tied_head_is_the_token_table_after_saving_and_loading(tmp_path):
    write_model(read_model(STORY), tmp_path / "copy")
    model = read_model(tmp_path / "copy")
    gpt = GPT.from_tensors(model.architecture, model.tensors)
    assert gpt.head.weight is gpt.token_table.weight
    assert "head.weight" not in gpt.tensors()
    assert model.fingerprint == read_model(STORY).fingerprint


def test_a_folder_of_format_1_opens_whole():
    """These files stay as they are: every later version must read them."""
    folder = Path(__file__).with_name("format-1")
    model = read_model(folder)
    assert (model.tokenizer.letters, model.tokenizer.end, model.architecture.window) == (list("\nabc"), 0, 5)
    assert all((tensor == Oracle(folder).w[name]).all() for name, tensor in model.tensors.items())


def test_others_can_read_it_and_it_is_not_replaced_unasked(odd_folder, tmp_path):
    before = os.umask(0o077)
    try:
        write_model(read_model(odd_folder), tmp_path / "out")
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "out", *(tmp_path / "out").iterdir())] == [
        0o755,
        0o644,
        0o644,
    ]
    with pytest.raises(LetterpressError, match="--force"):
        write_model(read_model(STORY), tmp_path / "out")
    write_model(read_model(STORY), tmp_path / "out", replace=True)
    assert read_model(tmp_path / "out").architecture.parameters == 806_063


def test_a_failed_write_leaves_the_old_model(odd_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(odd_folder, tmp_path / "out")
    monkeypatch.setattr(os, "fsync", lambda file: os.close(-1))
    with pytest.raises(OSError):
        write_model(read_model(STORY), folder, replace=True)
    assert read_model(folder).fingerprint == read_model(odd_folder).fingerprint
    assert len(list(folder.iterdir())) == 2


def edited(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-100], "damaged"),
        ("model.safetensors", lambda content: content[:-4] + bytes(4), "checksum"),
        ("config.json", lambda content: content[:50], "not JSON"),
        ("config.json", lambda content: b"[]", "not Letterpress's"),
        ("config.json", edited(format_version=2), "newer Letterpress"),
        ("config.json", edited(vocabulary=["a", "b"]), "2 tokens and the weights have 23"),
        ("config.json", edited(architecture={}), "architecture.vocabulary_size"),
    ],
)
def test_damage_is_one_clear_line(odd_folder, tmp_path, name, damage, message):
    folder = shutil.copytree(odd_folder, tmp_path / "damaged")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(LetterpressError, match=message) as caught:
        read_model(folder)
    assert "\n" not in str(caught.value)


def test_a_users_folder_wins_over_a_shipped_name_only_when_named(odd_folder):
    shutil.copytree(odd_folder, "shakespeare")
    assert open_model("shakespeare").architecture.window == 19
    assert open_model(None).architecture.window == 128
    with pytest.raises(LetterpressError, match="no model folder at shakespeare/typo"):
        open_model("shakespeare/typo")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_threads_follow_the_cgroup_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    for name, content in (files | {"membership": "0::/pod/box\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path, tmp_path / "membership") == cores
