"""Letterpress as it is installed elsewhere, and as another program uses it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import COMMAND, ROOT, serving_process

pytestmark = pytest.mark.deployment


def test_a_wheel_serves_with_its_weights_and_its_page(client, tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "models")
    )
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "site", source], check=True)
    shutil.rmtree(source)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output(
        [sys.executable, "-c", "import letterpress.model.storage.folder as f; print(f.SHIPPED)"], env=environment
    )
    assert where.decode().strip() == str(tmp_path / "site/letterpress/weights")
    with serving_process(
        tmp_path / "log", "--device", "cpu", command=["site/bin/letterpress"], env=environment
    ) as installed:
        assert installed.generate(seed=1) == client.generate(seed=1)
        assert installed.get("/").text == client.get("/").text and installed.get("/playground/main.js").is_success


def test_lm_evaluation_harness_gets_scores_numbers(client):
    """With the task and the command that the docs give."""
    page = (ROOT / "docs/clients.md").read_text()
    Path("lines.yaml").write_text(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1])
    Path("lines.jsonl").write_text(re.search("```jsonl\n(.*?)```", page, re.DOTALL)[1])
    command = re.search("```sh\n(lm_eval.*?)```", page, re.DOTALL)[1].replace("http://localhost:8000", client.url)
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    subprocess.run(
        command, shell=True, check=True, env=os.environ | {"PATH": path, "HF_HOME": "hub", "HF_HUB_OFFLINE": "1"}
    )

    samples = [json.loads(line) for line in next(Path("results").rglob("samples_*.jsonl")).read_text().splitlines()]
    assert len(samples) == 2
    for sample in samples:
        for ending, (logprob, _) in zip(sample["doc"]["endings"], sample["filtered_resps"], strict=True):
            scores = client.ask("/score", text=f"{sample['doc']['start']} {ending}")["logprobs"]
            assert float(logprob) == pytest.approx(sum(scores[-len(ending) - 1 :]), abs=1e-9)
