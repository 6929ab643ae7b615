"""The Prometheus metrics. No label comes from a client's text."""

import itertools
from collections.abc import Collection, Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    GCCollector,
    Histogram,
    PlatformCollector,
    ProcessCollector,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from letterpress.service.core.models import Models
from letterpress.service.engine.job import Monitor

PREFIX = "letterpress_"
SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
WATCHED_STATUSES = (200, 429, 500, 504)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=registry)

        def histogram(name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = SECONDS) -> Histogram:
            return Histogram(PREFIX + name, meaning, ("model", *labels), registry=registry, buckets=buckets)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(PREFIX + name, meaning, ("model", *labels), registry=registry)

        self._duration = histogram("request_duration_seconds", "From a request's headers to its last byte.", "route")
        self.queue_duration = histogram("queue_duration_seconds", "From acceptance to a request's first burst.")
        self.first_token = histogram("time_to_first_token_seconds", "From acceptance to the end of that token's burst.")
        self.per_token = histogram(
            "time_per_output_token_seconds",
            "A request's running time over the tokens of its longest sample.",
            buckets=(0.00001, 0.000025, 0.00005, *SECONDS),
        )
        self.batch_size = histogram("batch_size", "Samples in one burst.", buckets=(1, 2, 4, 8, 16, 32, 64))
        self._requests = counter("requests_total", "Finished requests; 499 if the client left.", "route", "status")
        self.prompt_tokens = counter("prompt_tokens_total", "Tokens in the prompts of accepted requests.")
        self.generated_tokens = counter("generated_tokens_total", "Tokens written.")
        self._reloads = Counter(PREFIX + "reloads_total", "Readings of the folders.", ("result",), registry=registry)
        for result in ("ok", "failed"):
            self._reloads.labels(result)
        self._monitors: dict[str, ModelMonitor] = {}
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def monitor_for(self, name: str) -> Monitor:
        """Every version of a model has the same one."""
        if name not in self._monitors:
            self._monitors[name] = ModelMonitor(self, name)
        return self._monitors[name]

    def watch(self, models: Models) -> None:
        self.registry.register(Gauges(models))

    def start_at_zero(self, names: Collection[str], routes: Collection[str]) -> None:
        """So that a rate sees their first event."""
        for labels in itertools.product(names, routes, WATCHED_STATUSES):
            self._requests.labels(*labels)

    def reloaded(self, is_ok: bool) -> None:
        self._reloads.labels("ok" if is_ok else "failed").inc()

    def request_finished(self, route: str, model: str, status: int, seconds: float) -> None:
        key = model, route, status
        if key not in self._series:  # `labels` takes several microseconds
            self._series[key] = self._requests.labels(*key), self._duration.labels(model, route)
        count, duration = self._series[key]
        count.inc()
        duration.observe(seconds)


class Gauges(Collector):
    """Read at each scrape from the models that serve then."""

    def __init__(self, models: Models) -> None:
        self._models = models

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(PREFIX + name, meaning, labels=("model", *labels))

        running = family("requests_running", "Requests that hold a cache slot.")
        waiting = family("requests_waiting", "Accepted requests that wait for their turn.")
        cache_usage = family("cache_usage_ratio", "The share of cache slots in use.")
        info = family("model_info", "A served model.", "name", "fingerprint", "device", "backend", "precision")
        stale = family("model_stale", "1 while a model's folder cannot be loaded, and its old weights serve.")
        models = self._models
        for name, model in models.by_name.items():
            seated, unseated = models.engine.count_jobs(model.monitor)
            backend = model.backend
            running.add_metric([name], seated)
            waiting.add_metric([name], unseated)
            cache_usage.add_metric([name], model.cache_usage)
            info.add_metric([name, name, model.fingerprint, backend.device, backend.name, backend.precision], 1)
            stale.add_metric([name], name in models.stale)
        yield from (running, waiting, cache_usage, info, stale)

        kv_cache, requests = models.engine.kv_memory, models.request_memory
        share = (kv_cache.held + requests.used) / (kv_cache.limit + requests.limit)
        yield GaugeMetricFamily(PREFIX + "memory_budget_usage_ratio", "The share that requests hold.", share)


class ModelMonitor(Monitor):
    def __init__(self, metrics: Metrics, name: str) -> None:
        self._prompt_tokens, self._written = metrics.prompt_tokens.labels(name), metrics.generated_tokens.labels(name)
        self._queue_duration, self._first_token = metrics.queue_duration.labels(name), metrics.first_token.labels(name)
        self._batch_size, self._per_token = metrics.batch_size.labels(name), metrics.per_token.labels(name)

    def accepted(self, prompt_tokens: int) -> None:
        self._prompt_tokens.inc(prompt_tokens)

    def started(self, seconds_waited: float) -> None:
        self._queue_duration.observe(seconds_waited)

    def first_token(self, seconds_waited: float) -> None:
        self._first_token.observe(seconds_waited)

    def batch(self, sequences: int) -> None:
        self._batch_size.observe(sequences)

    def wrote(self, tokens: int) -> None:
        self._written.inc(tokens)

    def finished(self, seconds_per_token: float) -> None:
        self._per_token.observe(seconds_per_token)
