"""The threads that run bursts, and whether they are well."""

import logging
import math
import threading
import time
from collections.abc import Callable

from letterpress.service.engine.burst import Burst

FAILURES_UNTIL_UNHEALTHY = 3
LONGEST_BURST = 30  # seconds, after which a burst counts as hung


class Workers:
    """A worker is a number that picks a backend's scratch space. Any thread that runs a burst borrows one."""

    def __init__(self, count: int, lock: threading.Lock, step: Callable[[], bool]) -> None:
        """Each thread calls `step`, with the lock, until it returns False, and then sleeps until it is roused."""
        self._lock, self._roused, self._step = lock, threading.Condition(lock), step
        self._free = list(reversed(range(count)))
        self._began = [math.inf] * count  # each worker's burst in progress
        self._failures = 0  # bursts in a row
        self._stopped = False
        self._threads = [threading.Thread(target=self._serve, name="worker", daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    @property
    def healthy(self) -> bool:
        hung = time.monotonic() - min(self._began) > LONGEST_BURST
        died = not self._stopped and not all(thread.is_alive() for thread in self._threads)
        return self._failures < FAILURES_UNTIL_UNHEALTHY and not hung and not died

    def rouse_one(self) -> None:
        self._roused.notify()

    def run(self, burst: Burst) -> None:
        """Called with the lock, which it gives up while the model runs."""
        worker = self._free.pop()
        self._began[worker] = time.monotonic()
        self._lock.release()
        try:
            burst.run(worker)
        except Exception:
            logging.getLogger(__name__).exception("a burst failed")
        finally:
            self._lock.acquire()
            self._began[worker] = math.inf
            self._free.append(worker)
        self._failures = self._failures + 1 if burst.failed else 0

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._roused.notify_all()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(timeout=1)

    def _serve(self) -> None:
        with self._lock:
            while not self._stopped:
                if not self._step():
                    self._roused.wait()
