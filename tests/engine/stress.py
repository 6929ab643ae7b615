"""Ways to upset the engine. A call that hangs ends the process, and prints every thread's stack.

python -m tests.engine.stress interrupts CALLS | threads COUNT SECONDS | fork
"""

import faulthandler
import gc
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import letterpress

PATIENCE = 30  # seconds, for a call that takes milliseconds
gpt = letterpress.load(device="cpu", threads=2)
CALLS = [
    lambda: gpt.generate("ROMEO:", seed=1, max_tokens=20),
    lambda: gpt.generate(["A", "JULIET:", "O"], seed=2, max_tokens=5, n=2),
    lambda: gpt.next_letter("my good lo", seed=3),
    lambda: "".join(gpt.stream("KING:", seed=4, max_tokens=30, stop="zz")),
    lambda: gpt.generate(seed=5, max_tokens=132),
    lambda: gpt.score("To be, or not"),
    lambda: gpt.complete_word("my good lo", count=1),
]
EXPECTED = [call() for call in CALLS]


def check(index):
    assert CALLS[index]() == EXPECTED[index]


def interrupts(count):
    """Ctrl-C arrives `count` times, each at a random moment of a loop of calls."""
    chooser = random.Random(0)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda unraisable: None  # Python drops an interrupt that lands in a finalizer
    for _ in range(count):
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            signal.setitimer(signal.ITIMER_REAL, chooser.uniform(1e-5, 2e-3))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                check(chooser.randrange(len(CALLS)))
            time.sleep(0.01)
        except KeyboardInterrupt:
            check(chooser.randrange(len(CALLS)))
    gc.collect()
    for index in range(len(CALLS)):
        check(index)


def threads(count, seconds):
    """In each round the threads make one call each, at about the same time. Another thread is busy in Python."""
    end, chooser, rounds = time.monotonic() + seconds, random.Random(0), 0

    def call_after(pause, index):
        time.sleep(pause)
        check(index)

    def keep_busy():
        while time.monotonic() < end:
            sum(number * number for number in range(1000))

    threading.Thread(target=keep_busy).start()
    with ThreadPoolExecutor(count) as pool:
        while time.monotonic() < end:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)
            pauses = [chooser.uniform(0, 0.03) for _ in range(count)]
            list(pool.map(call_after, pauses, chooser.choices(range(len(CALLS)), k=count)))
            rounds += 1
    print(rounds * count, "calls")


def fork():
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        check(0)
        return
    signal.alarm(PATIENCE)
    for call in CALLS:
        try:
            call()
        except letterpress.LetterpressError as error:
            assert "fork" in str(error)
        else:
            raise AssertionError("a call was answered after a fork")
    assert letterpress.load(device="cpu").generate("ROMEO:", seed=1, max_tokens=20) == EXPECTED[0]


if __name__ == "__main__":
    {"interrupts": interrupts, "threads": threads, "fork": fork}[sys.argv[1]](*map(int, sys.argv[2:]))
