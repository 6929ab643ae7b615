"""The Prometheus metrics. Events only add to plain numbers, which become metrics at each scrape.

No label comes from a client's text.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, GCCollector, Metric, PlatformCollector, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from letterpress.service.engine.admission import Admission
from letterpress.service.engine.stats import Histogram
from letterpress.service.registry.registry import Registry

PREFIX = "letterpress_"
WATCHED_STATUSES = (200, 429, 500, 504)  # they start at zero, so that a rate sees their first event


class Metrics(Collector):
    def __init__(self, registry: Registry, admission: Admission, routes: Collection[str]) -> None:
        self._registry, self._admission, self._routes = registry, admission, routes
        self._counts: Counter[tuple[str, str, int]] = Counter()  # by model, route and status
        self._durations: dict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self.reloads = {"ok": 0, "failed": 0}
        self.collectors = CollectorRegistry()
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=self.collectors)
        self.collectors.register(self)

    def request_finished(self, route: str, model: str, status: int, seconds: float) -> None:
        self._counts[model, route, status] += 1
        self._durations[model, route].observe(seconds)

    def collect(self) -> Iterator[Metric]:
        return itertools.chain(self._requests(), self._engine(), self._gauges(), self._process_wide())

    def _requests(self) -> Iterator[Metric]:
        counts = _counter("requests_total", "Finished requests; 499 if the client left.", "route", "status")
        zeros = dict.fromkeys(itertools.product(self._registry.by_name, self._routes, WATCHED_STATUSES), 0)
        for (model, route, status), count in (zeros | self._counts).items():
            counts.add_metric([model, route, str(status)], count)
        durations = _histogram("request_duration_seconds", "From a request's headers to its last byte.", "route")
        for labels, histogram in self._durations.items():
            _add(durations, histogram, *labels)
        yield from (counts, durations)

    def _engine(self) -> Iterator[Metric]:
        queued = _histogram("queue_duration_seconds", "From acceptance to a request's first step.")
        first_token = _histogram("time_to_first_token_seconds", "From acceptance to the end of that token's step.")
        per_token = _histogram("time_per_output_token_seconds", "Running time over the longest sample's tokens.")
        batch_size = _histogram("batch_size", "Samples in one step.")
        read = _counter("prompt_tokens_total", "Tokens in the prompts of accepted requests.")
        generated = _counter("generated_tokens_total", "Tokens generated.")
        drafted = _counter("drafted_tokens_total", "Tokens that the int8 draft guessed.")
        accepted = _counter("accepted_draft_tokens_total", "Those of them that the model went on to draw.")
        for name, model in self._registry.by_name.items():
            _add(queued, model.stats.queue_duration, name)
            _add(first_token, model.stats.time_to_first_token, name)
            _add(per_token, model.stats.time_per_token, name)
            _add(batch_size, model.stats.batch_size, name)
            read.add_metric([name], model.stats.prompt_tokens)
            generated.add_metric([name], model.stats.generated_tokens)
            drafted.add_metric([name], model.stats.drafted_tokens)
            accepted.add_metric([name], model.stats.accepted_tokens)
        yield from (queued, first_token, per_token, batch_size, read, generated, drafted, accepted)

    def _gauges(self) -> Iterator[Metric]:
        running = _gauge("requests_running", "Requests that hold a cache slot.")
        waiting = _gauge("requests_waiting", "Accepted requests that wait for their turn.")
        cache_usage = _gauge("cache_usage_ratio", "The share of cache slots in use.")
        info = _gauge("model_info", "A served model.", "name", "fingerprint", "device", "backend", "precision")
        stale = _gauge("model_stale", "1 while a model's folder cannot be loaded, and its old weights serve.")
        in_progress = Counter(
            [(each.model.stats, each.slots > 0) for each in self._admission.requests if not each.is_finished]
        )
        for name, model in self._registry.by_name.items():
            backend = model.backend
            running.add_metric([name], in_progress[model.stats, True])
            waiting.add_metric([name], in_progress[model.stats, False])
            cache_usage.add_metric([name], model.cache_usage)
            info.add_metric([name, name, model.fingerprint, backend.device, backend.name, backend.precision], 1)
            stale.add_metric([name], name in self._registry.stale)
        yield from (running, waiting, cache_usage, info, stale)

    def _process_wide(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily(PREFIX + "reloads_total", "Readings of the model folders.", labels=["result"])
        for result, count in self.reloads.items():
            reloads.add_metric([result], count)
        yield reloads
        requests = self._registry.request_memory
        memories = {model.engine.kv_memory for model in self._registry.by_name.values()}
        held, limit = sum([each.held for each in memories]), sum([each.limit for each in memories])
        share = (held + requests.used) / (limit + requests.limit)
        yield GaugeMetricFamily(PREFIX + "memory_budget_usage_ratio", "The share that requests hold.", share)


def _counter(name: str, meaning: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(PREFIX + name, meaning, labels=("model", *labels))


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, meaning, labels=("model", *labels))


def _histogram(name: str, meaning: str, *labels: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(PREFIX + name, meaning, labels=("model", *labels))


def _add(family: HistogramMetricFamily, histogram: Histogram, *labels: str) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    family.add_metric(labels, list(zip(bounds, itertools.accumulate(histogram.counts), strict=True)), histogram.sum)
