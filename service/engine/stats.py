"""What the engine counts for each model. These are plain numbers, which `service/metrics.py` reads at each scrape."""

from bisect import bisect_left

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SHORTER_SECONDS = (0.00001, 0.000025, 0.00005, *SECONDS)
SIZES = (1, 2, 4, 8, 16, 32, 64)


class Histogram:
    """prometheus_client's own takes a lock and walks its buckets, which costs a short request a tenth of its time."""

    def __init__(self, bounds: tuple[float, ...] = SECONDS) -> None:
        self.bounds, self.counts, self.sum = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


class Stats:
    def __init__(self) -> None:
        self.prompt_tokens = self.generated_tokens = self.drafted_tokens = self.accepted_tokens = 0
        self.queue_duration, self.time_to_first_token = Histogram(), Histogram()
        self.time_per_token, self.batch_size = Histogram(SHORTER_SECONDS), Histogram(SIZES)
