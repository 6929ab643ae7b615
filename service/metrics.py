"""The Prometheus metrics. No label comes from a client's text."""

from collections.abc import Collection

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    GCCollector,
    Histogram,
    PlatformCollector,
    ProcessCollector,
)

from letterpress.service.core.models import Models, Reload
from letterpress.service.core.served import ServedModel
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

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(PREFIX + name, meaning, ("model", *labels), registry=registry)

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
        self._running = gauge("requests_running", "Requests that hold a cache slot.")
        self._waiting = gauge("requests_waiting", "Accepted requests that wait for their turn.")
        self._cache_usage = gauge("cache_usage_ratio", "The share of cache slots in use.")
        self._info = gauge("model_info", "A served model.", "name", "fingerprint", "device", "backend", "precision")
        self._stale = gauge("model_stale", "1 while a model's folder cannot be loaded, and its old weights serve.")
        self._reloads = Counter(PREFIX + "reloads_total", "Readings of the folders.", ("result",), registry=registry)
        self._memory = Gauge(PREFIX + "memory_budget_usage_ratio", "The share that requests hold.", registry=registry)
        for result in ("ok", "failed"):
            self._reloads.labels(result)
        self._monitors: dict[str, ModelMonitor] = {}
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def monitor_for(self, name: str) -> Monitor:
        """Every version of a model has the same one."""
        if name not in self._monitors:
            self._monitors[name] = ModelMonitor(self, name)
        return self._monitors[name]

    def describe(self, models: Models, routes: Collection[str]) -> None:
        """Make the gauges those of the models that serve now."""
        kv_memory, requests = models.engine.kv_memory, models.request_memory
        self._memory.set_function(lambda: (kv_memory.held + requests.used) / (kv_memory.limit + requests.limit))
        for gauge in (self._running, self._waiting, self._cache_usage, self._info, self._stale):
            gauge.clear()
        for model in models.by_name.values():
            self._describe_one(model)
            for route in routes:  # at zero, so that a rate sees their first event
                for status in WATCHED_STATUSES:
                    self._requests.labels(model.name, route, status)

    def reloaded(self, outcome: Reload) -> None:
        for name in outcome.stale:
            self._stale.labels(name).set(1)
        self._reloads.labels("failed" if outcome.failed else "ok").inc()

    def request_finished(self, route: str, model: str, status: int, seconds: float) -> None:
        key = model, route, status
        if key not in self._series:  # `labels` takes several microseconds
            self._series[key] = self._requests.labels(*key), self._duration.labels(model, route)
        count, duration = self._series[key]
        count.inc()
        duration.observe(seconds)

    def _describe_one(self, model: ServedModel) -> None:
        name, backend, engine = model.name, model.backend, model.engine
        self._running.labels(name).set_function(lambda: engine.count_jobs(model.monitor)[0])
        self._waiting.labels(name).set_function(lambda: engine.count_jobs(model.monitor)[1])
        self._cache_usage.labels(name).set_function(lambda: model.cache_usage)
        self._info.labels(name, name, model.fingerprint, backend.device, backend.name, backend.precision).set(1)
        self._stale.labels(name)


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
