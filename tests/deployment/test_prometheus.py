"""The scrape config, the alerts and the dashboard's queries, on the real Prometheus."""

import json
import math
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.deployment.programs import DEPLOY, running
from tests.harness import free_port, wait_until

pytestmark = pytest.mark.deployment

# Series in promtool's notation, a value a minute: `0+5x20` rises by 5 for 20 minutes, and `stale` ends a series.
FIRST, SECOND = 'up{job="letterpress",instance="a"}', 'up{job="letterpress",instance="b"}'
BOTH_UP = {FIRST: "1x20", SECOND: "1x20"}


def requests(route, status, model=""):
    return f'letterpress_requests_total{{model="{model}",route="{route}",status="{status}"}}'


def first_tokens(within):
    return f'letterpress_time_to_first_token_seconds_bucket{{model="names",le="{within}"}}'


SERVED, FAILED = requests("/generate", 200, "names"), requests("/generate", 500, "names")
STALE, FAILED_RELOADS = 'letterpress_model_stale{model="names"}', 'letterpress_reloads_total{result="failed"}'
BUSY = BOTH_UP | {SERVED: "0+1000x20", FAILED: "0x20", STALE: "0x20", FAILED_RELOADS: "0x20"}
STORIES = {
    "all is well": (BUSY | {requests("/generate", 429): "0x20"}, []),
    "idle replicas drain": (BUSY | {SERVED: "0x20", requests("/ready", 503): "0x8 5x11"}, []),
    "replicas keep draining": (BUSY | {requests("/ready", 503): "0+50x20"}, []),
    "a replica is added": (BOTH_UP | {SECOND: "_x10 1x10"}, []),
    "a replica moves": (BOTH_UP | {SECOND: "1x9 stale", 'up{job="letterpress",instance="c"}': "_x10 1x10"}, []),
    "a replica does not answer": (BOTH_UP | {SECOND: "1x9 0x10"}, ["Down"]),
    "a replica leaves DNS": (BOTH_UP | {SECOND: "1x9 stale"}, ["Down"]),
    "both leave DNS": ({FIRST: "1x9 stale", SECOND: "1x9 stale"}, ["Down"]),
    "an idle replica's engine fails": (BOTH_UP | {requests("/health", 503): "0+6x20"}, ["Unhealthy"]),
    "requests fail": (BUSY | {FAILED: "0+50x20"}, ["Errors"]),
    "a quiet model fails beside a busy one": (BUSY | {requests("/generate", 500, "towns"): "0+1x20"}, ["Errors"]),
    "many fail before a model is picked": (BUSY | {requests("/generate", 503): "0+50x20"}, ["Errors"]),
    "a few fail before a model is picked": (BUSY | {requests("/generate", 503): "0+1x20"}, []),
    "a new folder is damaged": (BUSY | {FAILED_RELOADS: "0x9 1x10"}, ["ReloadFailed"]),
    "a served folder is damaged": (
        BUSY | {FAILED_RELOADS: "0x9 1x10", STALE: "0x9 1x10"},
        ["ReloadFailed", "StaleModel"],
    ),
    "requests are refused": (BUSY | {requests("/generate", 429): "0+5x20"}, ["Overloaded"]),
    "first tokens are slow": (
        BUSY | {first_tokens(1.0): "0+50x20", first_tokens(5.0): "0+100x20", first_tokens("+Inf"): "0+100x20"},
        ["SlowFirstToken"],
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_only_the_right_alerts_ever_fire(story):
    series, alerts = STORIES[story]
    fired = {
        "expr": 'group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[20m]))',
        "eval_time": "20m",
        "exp_samples": [{"labels": f'{{alertname="Letterpress{alert}"}}', "value": 1} for alert in alerts],
    }
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [fired],
    }
    Path("test.yml").write_text(yaml.dump({"rule_files": [str(DEPLOY / "prometheus/alerts.yml")], "tests": [test]}))
    subprocess.run(["promtool", "test", "rules", "test.yml"], check=True)


def test_the_config_and_the_metrics_pass_promtool(client):
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=client.get("/metrics").content, check=True)


@pytest.mark.parametrize("model", [".*", "shakespeare"])
def test_every_dashboard_query_has_data(client, model):
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "200ms"
    del config["scrape_configs"][0]["dns_sd_configs"]  # the name exists only inside compose
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{client.port}"]}]
    Path("prometheus.yml").write_text(yaml.dump(config))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", ".")
    port = free_port()
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    dashboard = (DEPLOY / "grafana/dashboard.json").read_text()
    panels = json.loads(dashboard.replace("$__rate_interval", "1m").replace("$model", model))["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    def has_data(query):
        client.generate(max_tokens=5)
        series = httpx.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": query}).json()["data"]["result"]
        return series and all(math.isfinite(float(each["value"][1])) for each in series)

    with running(["prometheus", *options], port):
        wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/-/ready").is_success)
        for query in queries:
            wait_until(lambda query=query: has_data(query), 30)
