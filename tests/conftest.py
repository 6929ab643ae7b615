import os
import signal
from pathlib import Path

os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}  # spinning threads crawl on a busy machine
for name in [name for name in os.environ if name.startswith("LETTERPRESS_")]:
    del os.environ[name]
os.environ["LETTERPRESS_CACHE_DIR"] = str(Path(__file__).parent.parent / ".pytest_cache/kernel")

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.harness import SHAKESPEARE, random_model, serving  # noqa: E402
from tests.oracle import Oracle  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder_and_signals(tmp_path, monkeypatch):
    """No test reads the developer's .env, or keeps the handlers that training installs."""
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture(scope="session", autouse=True)
def client(tmp_path_factory):
    """The default model, served. Starting it first loads the compiled kernel for every test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("empty"))
        with serving() as client:
            yield client


@pytest.fixture(scope="session")
def oracle():
    return Oracle(SHAKESPEARE)


@pytest.fixture(scope="session")
def odd_folder(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("models") / "odd")


@pytest.fixture(scope="session")
def play(client):
    """20,000 letters in the default model's style, with its whole vocabulary at the end."""
    samples = client.generate(n=8, max_tokens=2500, stride=64, seed=0, temperature=0.9)["samples"]
    return "".join([sample["text"] for sample in samples] + client.get("/model").json()["vocabulary"])
