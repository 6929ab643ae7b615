import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.hardware import usable_cores
from letterpress.model.locating import open_model
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.model import Defaults
from letterpress.model.storage.tensors import SafetensorsFile
from letterpress.model.training.recipe import make_recipe
from letterpress.service.registry.sources import find_sources
from tests.harness import LETTERS, SHAKESPEARE, STORY, random_model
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


def test_a_folder_of_format_2_opens_whole():
    """Release 0.2.0 wrote these files, and gave this fingerprint. Every later version must read them."""
    folder = Path(__file__).with_name("format-2")
    model = read_model(folder)
    assert (model.fingerprint, model.architecture.positions, model.tokenizer.end) == ("c53058aa0f9ce6e9", "rotary", 0)
    assert all((tensor == Oracle(folder).w[name]).all() for name, tensor in model.tensors.items())
    assert (model.defaults, model.verification, model.padding_ids) == (Defaults(2, "multinomial"), "corpus", 4)
    assert [line in model.known_lines for line in ("abc", "cab", "cba")] == [True, True, False]


def test_a_folder_of_format_1_opens_whole():
    """These files stay as they are: every later version must read them."""
    folder = Path(__file__).with_name("format-1")
    model = read_model(folder)
    assert (model.tokenizer.letters, model.tokenizer.end, model.architecture.window) == (list("\nabc"), 0, 5)
    assert all((tensor == Oracle(folder).w[name]).all() for name, tensor in model.tensors.items())
    assert (model.defaults, model.verification, model.known_lines) == (Defaults(1, "cumulative"), None, None)
    assert (model.fingerprint, read_model(STORY).fingerprint) == ("9fc4a22f4fd3aa36", "83f2f2e4311b43ef")


@pytest.mark.parametrize("change", [{"norm": "rms"}, {"norm_epsilon": 1e-6}, {"norm_place": "after"}])
def test_a_setting_that_the_tensors_do_not_show_changes_the_fingerprint(odd_folder, change):
    model = read_model(odd_folder)
    other = dataclasses.replace(model, architecture=dataclasses.replace(model.architecture, **change))
    assert other.fingerprint != model.fingerprint


def test_a_folder_keeps_all_that_a_model_has(odd_folder):
    facts = {"defaults": Defaults(4, "multinomial"), "verification": "corpus", "padding_ids": 9}
    lines = KnownLines.of(["ada", "zoe\u0308 ", "ada"])
    write_model(dataclasses.replace(read_model(odd_folder), known_lines=lines, **facts), Path("out"))
    model = read_model(Path("out"))
    assert {name: getattr(model, name) for name in facts} == facts and model.logits_width == 23 + 9
    assert [line in model.known_lines for line in ("ada", "zo\u00eb", "ad", "")] == [True, True, False, False]
    assert len(model.known_lines) == 2


def test_the_owner_may_edit_the_defaults_and_save_the_config_in_another_style(odd_folder):
    config = shutil.copytree(odd_folder, Path("out")) / "config.json"
    content = json.loads(config.read_text().replace("10000.0", "10000")) | {"defaults": {"stride": 9}, "origin": {}}
    config.write_text(json.dumps(content, sort_keys=True, indent=4), encoding="utf-8-sig", newline="\r\n")
    assert read_model(Path("out")).defaults == Defaults(stride=9)


def test_weights_are_read_one_at_a_time():
    folder = random_model(Path("big"), blocks=8, width=240)
    tracemalloc.start()
    try:
        largest = max(tensor.nbytes for tensor in read_model(folder).tensors.values())
        assert tracemalloc.get_traced_memory()[1] < 3 * largest < (folder / "model.safetensors").stat().st_size / 5
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_open_file_is_not_mapped_into_memory(odd_folder):
    model = read_model(shutil.copytree(odd_folder, Path("out")))
    assert model.tensors["head.bias"].any()
    assert str(Path("out").resolve()) not in Path("/proc/self/maps").read_text()


def test_bfloat16_is_read_without_torch():
    stored = torch.linspace(-3e38, 7, 12).reshape(3, 4).bfloat16()
    safetensors.torch.save_file({"weight": stored}, "half.safetensors")
    script = (
        "import sys; from letterpress.model.storage.tensors import SafetensorsFile;"
        "read = SafetensorsFile('half.safetensors').tensors['weight']; print(read.dtype, read.tolist());"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"float32 {stored.tolist()}\n"


def test_a_type_that_numpy_lacks_is_named():
    safetensors.torch.save_file({"weight": torch.ones(3).to(torch.float8_e4m3fn)}, "small.safetensors")
    with pytest.raises(LetterpressError, match="weight in small.safetensors is F8_E4M3; save plain floats"):
        SafetensorsFile(Path("small.safetensors")).tensors["weight"]


def test_an_open_model_outlives_a_replacement_and_notices_an_overwrite(odd_folder):
    folder = shutil.copytree(odd_folder, Path("out"))
    model = read_model(folder)
    write_model(read_model(STORY), folder, replace=True)
    assert (model.tensors["head.bias"] == Oracle(odd_folder).w["head.bias"]).all()
    model = read_model(folder)
    shutil.copyfile(SHAKESPEARE / "model.safetensors", folder / "model.safetensors")
    with pytest.raises(LetterpressError, match="overwritten"):
        model.tensors["head.bias"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", b'{"learning_rate": 0.1}'),
        ("config.json", b"// my notes"),
        ("model.safetensors", safetensors.numpy.save({"mine": np.ones(3)})),
    ],
    ids=["config", "not JSON", "weights"],
)
def test_a_users_own_files_are_never_replaced(odd_folder, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(LetterpressError, match=f"{name} is not part of a Letterpress model"):
        write_model(read_model(odd_folder), tmp_path, replace=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]


def test_a_link_keeps_its_name_wherever_it_points(odd_folder):
    for target in (odd_folder, STORY):
        Path("current").unlink(missing_ok=True)
        Path("current").symlink_to(target)
        model = read_model(Path("current"))
        assert (model.name, model.fingerprint) == ("current", read_model(target).fingerprint)


@pytest.mark.parametrize(("inside", "given"), [("", "mine/"), ("", "mine/."), ("mine", "."), ("mine/notes", "..")])
def test_a_folder_has_its_name_however_it_is_written(odd_folder, monkeypatch, inside, given):
    (shutil.copytree(odd_folder, Path("mine")) / "notes").mkdir()
    monkeypatch.chdir(Path(inside))
    assert open_model(given).name == "mine"


def test_an_unreadable_file_gets_its_remedy(odd_folder, monkeypatch):
    def refuse(path, flags):  # root can read a file of any mode
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(LetterpressError, match=r"model.safetensors; .*chmod -R a\+rX"):
        open_model(str(odd_folder))


@contextlib.contextmanager
def locked_out_of(folder):
    """Root may look anywhere, so it acts as another user meanwhile."""
    user = os.geteuid()
    Path.cwd().chmod(0o755)
    folder.chmod(0)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.mark.parametrize(("name", "locked"), [("story", "story"), ("mine/model", "mine"), ("mine/model", "mine/model")])
def test_a_locked_folder_is_not_taken_for_a_missing_one(odd_folder, name, locked):
    shutil.copytree(odd_folder, name)
    with locked_out_of(Path(locked)), pytest.raises(LetterpressError, match=f"this user may not read {name}"):
        open_model(name)


def test_a_locked_folder_among_others_is_not_passed_over(odd_folder):
    for name in ("models/locked", "models/open"):
        shutil.copytree(odd_folder, name)
    with locked_out_of(Path("models/locked")):
        assert [source.location for source in find_sources(["models"])] == ["models/locked", "models/open"]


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
    with pytest.raises(LetterpressError, match="cannot write the model to .*out"):
        write_model(read_model(STORY), folder, replace=True)
    assert read_model(folder).fingerprint == read_model(odd_folder).fingerprint
    assert len(list(folder.iterdir())) == 2


def edited(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


def other_heads(content):
    return content.replace(b'heads": 3', b'heads": 9').replace(b'"head_size": 6', b'"head_size": 2')


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-100], "damaged"),
        ("model.safetensors", lambda content: content[:-4] + bytes(4), "checksum"),
        ("config.json", lambda content: content[:50], "not JSON"),
        ("config.json", lambda content: b"[]", "not Letterpress's"),
        ("config.json", edited(format_version=4), "newer Letterpress"),
        ("config.json", edited(format_version=1), "checksum"),
        ("config.json", edited(vocabulary=list(LETTERS[::-1])), "checksum"),
        ("config.json", other_heads, "checksum"),
        ("config.json", edited(defaults={"stride": 10}), "stride must be from 1 to 9"),
        ("config.json", edited(defaults={"sampler": "greedy"}), "defaults.sampler"),
        ("config.json", edited(defaults={"strides": 2}), "defaults.strides"),
        ("model.safetensors", lambda content: b"", "damaged"),
        ("model.safetensors", lambda content: content[:300], "damaged"),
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
