"""Reading a branch of a search, and then the likeliest tokens after it, in one visit to the engine."""

from letterpress.model.backends.base import Backend, Result, Row
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.window import Window
from letterpress.service.engine.output import Output
from letterpress.service.engine.sequence import Observer, Sequence


class Run(Sequence):
    """Generates greedily until one of `ends`. The observer sees the logits of up to `length` positions."""

    def __init__(
        self,
        backend: Backend,
        window: Window,
        context: list[int],
        observer: Observer,
        length: int,
        ends: tuple[int, ...],
    ) -> None:
        self.max_tokens, self.output = length, Output(lambda tokens, is_last: [], stops=())
        self.sampler = Sampler(Sampling(temperature=0, end_tokens=ends), 0, length)
        super().__init__(backend, window, context, observer)

    def record(self, row: Row, result: Result) -> int:
        """Its tokens are no part of a reply, so they do not count as generated."""
        super().record(row, result)
        self.generated = 0
        return 0
