"""The Prometheus metrics. No label comes from a client's text."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    GCCollector,
    Histogram,
    PlatformCollector,
    ProcessCollector,
)

PREFIX = "letterpress_"
SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        for collector in (ProcessCollector, PlatformCollector, GCCollector):
            collector(registry=registry)

        def histogram(name: str, meaning: str, *labels: str, buckets: tuple[float, ...] = SECONDS) -> Histogram:
            return Histogram(PREFIX + name, meaning, labels, registry=registry, buckets=buckets)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(PREFIX + name, meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(PREFIX + name, meaning, labels, registry=registry)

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
        self.running = gauge("requests_running", "Requests that hold a cache slot.")
        self.waiting = gauge("requests_waiting", "Accepted requests that wait for their turn.")
        self.cache_usage = gauge("cache_usage_ratio", "The share of cache slots in use.")
        self.model_info = gauge("model_info", "The served model.", "name", "fingerprint", "device", "backend")
        self._series: dict[tuple[str, int], tuple[Counter, Histogram]] = {}

    def series(self, route: str, status: int) -> tuple[Counter, Histogram]:
        """Creates them at zero, so that a rate sees their first event."""
        if (route, status) not in self._series:
            self._series[route, status] = self._requests.labels(route, status), self._duration.labels(route)
        return self._series[route, status]

    def request_finished(self, route: str, status: int, seconds: float) -> None:
        count, duration = self.series(route, status)
        count.inc()
        duration.observe(seconds)
