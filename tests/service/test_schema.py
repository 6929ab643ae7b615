"""Requests made from our own OpenAPI schema: no 5xx, and no reply that it does not describe."""

import os
import subprocess
from pathlib import Path

from tests.harness import COMMAND, random_model, serving

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis(tmp_path):
    examples = os.environ.get("SCHEMA_EXAMPLES", "15")
    with serving(random_model(tmp_path / "model"), unknown="skip", max_request_tokens=2000) as client:
        command = [Path(COMMAND).with_name("schemathesis"), "run", f"{client.url}/openapi.json", "--checks", CHECKS]
        options = ["--seed", "1", "--max-examples", examples, "--phases", "examples,fuzzing"]
        result = subprocess.run([*command, *options], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout
        assert client.metric("requests_total", route="/generate", status="200") > 0
