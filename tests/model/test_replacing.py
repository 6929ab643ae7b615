"""At whatever moment a writer dies or a reader looks, a folder holds the old model or the new one."""

import dataclasses
import itertools
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

from letterpress import export
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.model import Defaults
from tests.harness import LETTERS, letterpress, random_model
from tests.model import home_made
from tests.model.killing import after_each_kill, before_each_file_operation, was_killed
from tests.model.layouts import NANOGPT, state_dict

OUT = Path("out")
USERS_FILES = {"notes.txt": b"mine", "config.json.pending-review": b"mine too"}
WHOLE = {"config.json", "model.safetensors", *USERS_FILES}


def identity(model):
    """The fingerprint leaves out what only config.json holds."""
    return model.fingerprint, model.defaults, str(model.origin)


def contents():
    return {path.name: path.read_bytes() for path in OUT.iterdir()}


def restore(files):
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    for name, content in files.items():
        (OUT / name).write_bytes(content)


@pytest.fixture
def old(odd_folder):
    restore(USERS_FILES)
    write_model(read_model(odd_folder), OUT)
    return read_model(odd_folder)


@pytest.fixture
def new():
    return read_model(random_model(Path("new"), blocks=1))


def assert_old_then_new_at_every_kill(replace):
    files, before = contents(), identity(read_model(OUT))
    replace()
    after, seen = identity(read_model(OUT)), []
    for _ in after_each_kill(partial(restore, files), replace):
        left = contents()
        seen.append(identity(read_model(OUT)))
        assert contents() == left  # so a reader may have a read-only mount
        assert left.items() >= USERS_FILES.items()
    assert [model for model, _ in itertools.groupby(seen)] == [before, after]
    assert len(seen) > 15 and contents().keys() == WHOLE


@pytest.mark.parametrize("change", ["everything", "the weights and the origin", "the defaults"])
def test_a_killed_write_leaves_the_old_model_or_the_new(old, new, change):
    if change == "the weights and the origin":  # as from one evaluation of a training run to the next
        new = dataclasses.replace(old, tensors={name: -old.tensors[name] for name in old.tensors}, origin={"step": 2})
    elif change == "the defaults":
        new = dataclasses.replace(old, defaults=Defaults(stride=3))
    assert_old_then_new_at_every_kill(partial(write_model, new, OUT, replace=True))


@pytest.mark.slow
def test_a_killed_export_leaves_the_old_model_or_the_new(old):
    torch.set_num_threads(1)  # a pool of threads does not come through a fork
    module = home_made.as_if_trained(home_made.design(blocks=1))
    assert_old_then_new_at_every_kill(partial(export, module, LETTERS, OUT, force=True))


@pytest.mark.slow
def test_a_killed_import_leaves_the_old_model_or_the_new(old):
    torch.save(state_dict(random_model(Path("new"), blocks=1, head_size=8), NANOGPT), "model.pt")
    Path("letters.txt").write_text(LETTERS)
    flags = ["--vocab", "letters.txt", "--heads", 3, "--threads", 1]
    assert_old_then_new_at_every_kill(partial(letterpress, "import", "model.pt", "--out", OUT, "--force", *flags))


def test_the_write_after_a_killed_one_may_be_killed_too_and_then_clears_up(old, new):
    files, third = contents(), dataclasses.replace(old, origin={"third": True})
    for operation in itertools.count():
        restore(files)
        assert was_killed(partial(write_model, new, OUT, replace=True), operation)
        if identity(read_model(OUT)) == identity(new):
            break
    assert contents()["config.json"] == files["config.json"]  # it died between the two renames
    for _ in after_each_kill(partial(restore, contents()), partial(write_model, third, OUT, replace=True)):
        assert identity(read_model(OUT)) in (identity(new), identity(third))
        write_model(old, OUT, replace=True)
        assert contents().keys() == WHOLE


def test_a_killed_first_write_leaves_the_model_or_a_vacant_folder(new):
    for _ in after_each_kill(partial(restore, {}), partial(write_model, new, OUT)):
        if not (OUT / "model.safetensors").exists():
            write_model(new, OUT)
            assert contents().keys() == {"config.json", "model.safetensors"}
        assert identity(read_model(OUT)) == identity(new)


def with_action_at(operation, action, work):
    """Do `work`, with `action` before its file operation of that number."""
    numbers = itertools.count()
    before_each_file_operation(lambda: next(numbers) == operation and action())
    try:
        return work()
    finally:
        sys.setprofile(None)


def test_a_reader_that_a_replacement_overtakes_gets_one_whole_model(old, new):
    seen = set()
    for operation in range(6):
        write_model(old, OUT, replace=True)
        replace = partial(write_model, new, OUT, replace=True)
        seen.add(identity(with_action_at(operation, replace, partial(read_model, OUT))))
    assert seen == {identity(old), identity(new)}


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_write_that_is_interrupted_or_fails_leaves_one_whole_model(old, new, error):
    def fail():
        raise error

    files, seen = contents(), set()
    for operation in range(40):
        restore(files)
        try:
            with_action_at(operation, fail, partial(write_model, new, OUT, replace=True))
        except (KeyboardInterrupt, LetterpressError):
            seen.add(identity(read_model(OUT)))
    assert seen == {identity(old), identity(new)}


def test_the_folder_itself_stays_so_it_may_be_a_mount_or_the_working_folder(old, new, monkeypatch):
    before = OUT.stat()
    monkeypatch.chdir(OUT)
    write_model(new, Path(), replace=True)
    assert identity(read_model(Path())) == identity(new)
    assert os.path.samestat(before, Path("../out").stat())
