"""The Prometheus metrics. No label comes from a client's text.

Events only add to plain numbers, which become metrics at each scrape. prometheus_client's own counters and histograms
take a lock and walk their buckets, and cost a short request a tenth of its time.
"""

import itertools
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, GCCollector, Metric, PlatformCollector, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from letterpress.service.core.models import Models
from letterpress.service.engine.job import Monitor

PREFIX = "letterpress_"
SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SHORTER_SECONDS = (0.00001, 0.000025, 0.00005, *SECONDS)
SIZES = (1, 2, 4, 8, 16, 32, 64)
WATCHED_STATUSES = (200, 429, 500, 504)  # they start at zero, so that a rate sees their first event


class Histogram:
    def __init__(self, bounds: tuple[float, ...] = SECONDS) -> None:
        self._bounds, self._counts, self._sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> None:
        bounds = [*map(floatToGoString, self._bounds), "+Inf"]
        family.add_metric(labels, list(zip(bounds, itertools.accumulate(self._counts), strict=True)), self._sum)


class ModelMonitor(Monitor):
    """Every version of a model has the same one."""

    def __init__(self) -> None:
        self.prompt_tokens = self.generated_tokens = 0
        self.queue_duration, self.time_to_first_token = Histogram(), Histogram()
        self.time_per_token, self.batch_size = Histogram(SHORTER_SECONDS), Histogram(SIZES)

    def accepted(self, prompt_tokens: int) -> None:
        self.prompt_tokens += prompt_tokens

    def started(self, seconds_waited: float) -> None:
        self.queue_duration.observe(seconds_waited)

    def first_token(self, seconds_waited: float) -> None:
        self.time_to_first_token.observe(seconds_waited)

    def batch(self, sequences: int) -> None:
        self.batch_size.observe(sequences)

    def wrote(self, tokens: int) -> None:
        self.generated_tokens += tokens

    def finished(self, seconds_per_token: float) -> None:
        self.time_per_token.observe(seconds_per_token)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=self.registry)
        self.monitors: dict[str, ModelMonitor] = defaultdict(ModelMonitor)
        self.requests: Counter[tuple[str, str, int]] = Counter()  # by model, route and status
        self.durations: dict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self.reloads = {"ok": 0, "failed": 0}

    def watch(self, models: Models, routes: Collection[str]) -> None:
        self.registry.register(Scrape(self, models, routes))

    def request_finished(self, route: str, model: str, status: int, seconds: float) -> None:
        self.requests[model, route, status] += 1
        self.durations[model, route].observe(seconds)


class Scrape(Collector):
    def __init__(self, metrics: Metrics, models: Models, routes: Collection[str]) -> None:
        self._metrics, self._models, self._routes = metrics, models, routes

    def collect(self) -> Iterator[Metric]:
        return itertools.chain(self._requests(), self._engine(), self._gauges(), self._process_wide())

    def _requests(self) -> Iterator[Metric]:
        counts = _counter("requests_total", "Finished requests; 499 if the client left.", "route", "status")
        zeros = dict.fromkeys(itertools.product(self._models.by_name, self._routes, WATCHED_STATUSES), 0)
        for (model, route, status), count in (zeros | self._metrics.requests).items():
            counts.add_metric([model, route, str(status)], count)
        durations = _histogram("request_duration_seconds", "From a request's headers to its last byte.", "route")
        for labels, histogram in self._metrics.durations.items():
            histogram.add_to(durations, *labels)
        yield from (counts, durations)

    def _engine(self) -> Iterator[Metric]:
        queued = _histogram("queue_duration_seconds", "From acceptance to a request's first burst.")
        first_token = _histogram("time_to_first_token_seconds", "From acceptance to the end of that token's burst.")
        per_token = _histogram("time_per_output_token_seconds", "Running time over the longest sample's tokens.")
        batch_size = _histogram("batch_size", "Samples in one burst.")
        read = _counter("prompt_tokens_total", "Tokens in the prompts of accepted requests.")
        written = _counter("generated_tokens_total", "Tokens written.")
        for name in self._models.by_name:
            monitor = self._metrics.monitors[name]
            monitor.queue_duration.add_to(queued, name)
            monitor.time_to_first_token.add_to(first_token, name)
            monitor.time_per_token.add_to(per_token, name)
            monitor.batch_size.add_to(batch_size, name)
            read.add_metric([name], monitor.prompt_tokens)
            written.add_metric([name], monitor.generated_tokens)
        yield from (queued, first_token, per_token, batch_size, read, written)

    def _gauges(self) -> Iterator[Metric]:
        running = _gauge("requests_running", "Requests that hold a cache slot.")
        waiting = _gauge("requests_waiting", "Accepted requests that wait for their turn.")
        cache_usage = _gauge("cache_usage_ratio", "The share of cache slots in use.")
        info = _gauge("model_info", "A served model.", "name", "fingerprint", "device", "backend", "precision")
        stale = _gauge("model_stale", "1 while a model's folder cannot be loaded, and its old weights serve.")
        seated, unseated = self._models.engine.count_jobs()
        for name, model in self._models.by_name.items():
            backend = model.backend
            running.add_metric([name], seated[model.monitor])
            waiting.add_metric([name], unseated[model.monitor])
            cache_usage.add_metric([name], model.cache_usage)
            info.add_metric([name, name, model.fingerprint, backend.device, backend.name, backend.precision], 1)
            stale.add_metric([name], name in self._models.stale)
        yield from (running, waiting, cache_usage, info, stale)

    def _process_wide(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily(PREFIX + "reloads_total", "Readings of the model folders.", labels=["result"])
        for result, count in self._metrics.reloads.items():
            reloads.add_metric([result], count)
        yield reloads
        kv_cache, requests = self._models.engine.kv_memory, self._models.request_memory
        share = (kv_cache.held + requests.used) / (kv_cache.limit + requests.limit)
        yield GaugeMetricFamily(PREFIX + "memory_budget_usage_ratio", "The share that requests hold.", share)


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(PREFIX + name, meaning, labels=("model", *labels))


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, labels=("model", *labels))


def _histogram(name: str, meaning: str, *labels: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(PREFIX + name, meaning, labels=("model", *labels))
