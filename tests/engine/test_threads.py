"""The engine under real threads: every call ends, with the right text. Each case runs in a process of its own."""

import subprocess
import sys

import pytest

from tests.harness import ROOT


def run(*arguments, seconds=120):
    command = [sys.executable, "-m", "tests.engine.stress", *map(str, arguments)]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=seconds)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_calls_that_are_interrupted_at_random_moments_leave_the_model_as_it_was():
    run("interrupts", 1000)


@pytest.mark.parametrize("threads", [2, 12])
def test_threads_beside_a_busy_one_all_get_their_text(threads):
    run("threads", threads, 3)


def test_a_model_that_came_through_fork_says_so():
    run("fork")
