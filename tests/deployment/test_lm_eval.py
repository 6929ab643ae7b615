"""lm-evaluation-harness as a client."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import COMMAND, ROOT

pytestmark = pytest.mark.deployment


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
