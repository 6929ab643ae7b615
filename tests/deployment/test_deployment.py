"""The files in deploy/, on the real programs."""

import contextlib
import json
import math
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import yaml

from tests.harness import COMMAND, ROOT, Client, free_port, serving_process, wait_until

pytestmark = pytest.mark.deployment
DEPLOY = ROOT / "deploy"


@contextlib.contextmanager
def running(command, url):
    def answers():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url).is_success

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(answers)
            yield
        finally:
            process.terminate()


def test_replicas_behind_nginx_restart_in_turn_with_no_failed_request(tmp_path):
    ports, front, stack = [free_port(), free_port()], free_port(), contextlib.ExitStack()

    def start(port):
        return stack.enter_context(serving_process(tmp_path / f"{port}.log", "--port", port, "--threads", 1))

    site = (DEPLOY / "nginx/letterpress.conf").read_text().replace("listen 8000", f"listen 127.0.0.1:{front}")
    line = next(line for line in site.splitlines() if "server letterpress:8000" in line)
    site = site.replace(line, "\n".join(line.replace("letterpress:8000", f"127.0.0.1:{port}") for port in ports))
    temporary = "".join(
        f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    Path("nginx.conf").write_text(f"daemon off; pid {tmp_path}/pid; events {{}} http {{ {temporary} {site} }}")
    body, finished = {"prompt": "ROMEO:", "seed": 3, "max_tokens": 140}, threading.Event()

    def keep_asking(streams):
        texts = []
        while not finished.is_set() and len(texts) < 100_000:
            texts.append(proxy.streamed_text(**body) if streams else proxy.generate(**body)["text"])
        return texts

    with stack, Client(front) as proxy, ThreadPoolExecutor(4) as pool:
        replicas = [start(port) for port in ports]
        stack.enter_context(running(["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"], f"{proxy.url}/ready"))
        with proxy.stream("POST", "/generate", json={"max_tokens": 4096, "n": 8, "stream": True}) as reply:
            lines = reply.iter_lines()
            assert next(lines).startswith('data: {"text"')
            assert sum(replica.in_progress() for replica in replicas) == 1  # so nginx did not wait for the end
        assert proxy.refusal("/generate", 413, prompt="a" * 2**21)["code"] == "body_too_large"

        askers = [pool.submit(keep_asking, index % 2) for index in range(4)]
        try:
            for index, port in enumerate(ports):
                wait_until(
                    lambda: all(each.metric("requests_total", route="/generate", status="200") > 5 for each in replicas)
                )
                replicas[index].process.send_signal(signal.SIGTERM)
                assert replicas[index].process.wait(20) == 0
                replicas[index] = start(port)
        finally:
            finished.set()
        assert {text for asker in askers for text in asker.result()} == {replicas[0].generate(**body)["text"]}


def test_prometheus_scrapes_it_and_every_dashboard_query_has_data(client, tmp_path):
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run(["promtool", "check", "metrics"], input=client.get("/metrics").content, check=True)

    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "200ms"
    del config["scrape_configs"][0]["dns_sd_configs"]  # the name exists only inside compose
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{client.port}"]}]
    Path("prometheus.yml").write_text(yaml.dump(config))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", ".")
    address = f"127.0.0.1:{free_port()}"
    options = [
        "--config.file=prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]

    def has_data(query):
        client.generate(max_tokens=5)
        series = httpx.get(f"http://{address}/api/v1/query", params={"query": query}).json()["data"]["result"]
        return series and all(math.isfinite(float(each["value"][1])) for each in series)

    with running(["prometheus", *options], f"http://{address}/-/ready"):
        for query in queries:
            wait_until(lambda query=query: has_data(query), 30)


def test_each_alert_fires_when_it_should():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts.yml")], check=True)


@pytest.mark.parametrize("override", [None, "compose.replicas.yml", "compose.gpu.yml"])
def test_compose_files_are_valid_and_publish_on_loopback_only(override):
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    files = ["-f", ROOT / "docker-compose.yml", *(["-f", DEPLOY / override] if override else [])]
    config = subprocess.check_output([*compose, *files, "--profile", "grafana", "config", "--format", "json"])
    services = json.loads(config)["services"].values()
    published = [(port["host_ip"], port["target"]) for service in services for port in service.get("ports", [])]
    assert sorted(published) == [("127.0.0.1", port) for port in (3000, 8000, 9090)]
    mounts = [volume for service in services for volume in service.get("volumes", []) if volume["type"] == "bind"]
    assert all(Path(mount["source"]).exists() for mount in mounts)


def test_the_kubernetes_manifests_fit_the_schema():
    command = [Path(COMMAND).with_name("kubernetes-validate"), "--strict", DEPLOY / "kubernetes/letterpress.yaml"]
    assert subprocess.check_output(command, text=True, stderr=subprocess.STDOUT).count("passed for resource") == 4
