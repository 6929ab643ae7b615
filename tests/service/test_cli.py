import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from letterpress.model.errors import LetterpressError
from letterpress.service.settings import Settings
from tests.harness import COMMAND, free_port, letterpress, serving, serving_process


def test_generate_streams_to_the_terminal(client):
    texts = [sample["text"] for sample in client.generate(prompt="ROMEO:", seed=1, n=2, top_k=5, stop=".")["samples"]]
    printed = letterpress("generate", "ROMEO:", "--url", client.url, "--seed", 1, "--n", 2, "--top-k", 5, "--stop", ".")
    assert printed == "".join(f"ROMEO:{text}\n" for text in texts)
    with pytest.raises(LetterpressError, match="lacks '1'"):
        letterpress("generate", "Act 1", "--url", client.url)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--port", "0", "--model", "nowhere"], "there is no model folder at nowhere"),
        (["serve", "--port", "eighty"], "--port (LETTERPRESS_PORT)"),
        (["train", "missing.txt", "--out", "out"], "missing.txt: No such file"),
        (["generate", "--url", f"127.0.0.1:{free_port()}"], "is `letterpress serve` running?"),
    ],
    ids=["model", "setting", "file", "no server"],
)
def test_a_mistake_ends_in_one_line(arguments, message):
    result = subprocess.run([COMMAND, *arguments], capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1


def test_a_busy_port(client):
    with pytest.raises(LetterpressError, match="cannot listen"):
        letterpress("serve", "--port", client.port)


def test_flags_win_over_the_environment_and_that_over_dot_env(monkeypatch):
    Path(".env").write_bytes(
        b"\xef\xbb\xbfLETTERPRESS_PORT=1\r\nLETTERPRESS_MAX_QUEUE=2\r\nLETTERPRESS_STRIDE=3\r\nOTHER=x\r\n"
    )
    monkeypatch.setenv("LETTERPRESS_MAX_QUEUE", "20")
    monkeypatch.setenv("LETTERPRESS_STRIDE", "30")
    settings = Settings.read(stride="60", host=None)
    assert (settings.port, settings.max_queue, settings.stride, settings.host) == (1, 20, 60, "127.0.0.1")


def test_a_dollar_sign_in_the_api_key_is_only_a_character():
    Path(".env").write_text("LETTERPRESS_API_KEY='a${b}c$d'\n")
    assert Settings.read().api_key.get_secret_value() == "a${b}c$d"


def test_the_slots_follow_the_memory_setting():
    with serving(cache_mb=3) as client:
        assert client.get("/model").json()["limits"]["slots"] == 6


@pytest.mark.slow
def test_it_starts_beside_a_users_model_py_with_a_damaged_compile_cache(tmp_path):
    Path("model.py").write_text("raise SystemExit('the wrong model.py')")
    Path("weights/shakespeare").mkdir(parents=True)
    cache, options = tmp_path / "cache", ("--backend", "torch", "--device", "cpu", "--cache-dir", tmp_path / "cache")
    with serving_process(tmp_path / "log", *options):
        (archive,) = cache.glob("*.zip")
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 0xFF
    archive.write_bytes(content)
    with serving_process(tmp_path / "log", *options) as client:
        assert len(client.generate(max_tokens=5)["text"]) == 5
    assert zipfile.ZipFile(archive).testzip() is None


@pytest.mark.slow
def test_it_starts_when_the_compile_cache_cannot_be_written(tmp_path):
    with serving_process(tmp_path / "log", "--backend", "torch", "--cache-dir", f"{os.devnull}/cache") as client:
        assert len(client.generate(max_tokens=5)["text"]) == 5
    assert "could not be written" in (tmp_path / "log").read_text()


def test_the_kernel_serves_without_torch_in_its_process(tmp_path):
    Path("model.py").write_text("raise SystemExit('the wrong model.py')")
    with serving_process(tmp_path / "log", "--device", "cpu") as client:
        assert len(client.generate(max_tokens=5)["text"]) == 5
        if sys.platform == "linux":
            assert "libtorch" not in Path(f"/proc/{client.process.pid}/maps").read_text()
