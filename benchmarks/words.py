"""How long /complete-word takes on distilgpt2, after each key of a text in one script after another."""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.contenders.letterpress import serving
from benchmarks.load import Running
from benchmarks.report import table
from benchmarks.workloads import DISTILGPT2, PAGE

TEXTS = {
    "English": "Thanks for the letter. We are coming on Wednesday, and we will bring the children along.",
    "German": "Schöne Grüße aus München! Wir kommen am Mittwoch und bringen natürlich die Kinder mit.",
    "Russian": "Спасибо за письмо. Мы приедем в среду и обязательно возьмём с собой детей.",
    "Greek": "Ευχαριστούμε για το γράμμα. Θα έρθουμε την Τετάρτη μαζί με τα παιδιά.",
    "Arabic": "شكرا على الرسالة. سنأتي يوم الأربعاء وسنحضر الأطفال معنا.",
    "Hindi": "पत्र के लिए धन्यवाद। हम बुधवार को आएँगे और बच्चों को साथ लाएँगे।",
    "Chinese": "谢谢你的来信。我们星期三到，还会把孩子们一起带来。",
    "Emoji": "Thanks 🙏 see you soon 👋🏽 we ❤️ it 🎉🎉 bye 😀",
}
LONG_PROMPT = 3600  # letters, or about 800 tokens


def latencies(seconds: int) -> str:
    exact, rounded = (dict(_latencies_in(precision)) for precision in ("float32", "int8"))
    return table(["Text", "float32", "int8"], [[text, exact[text], rounded[text]] for text in exact])


def _latencies_in(precision: str) -> Iterator[tuple[str, str]]:
    with serving("--model", DISTILGPT2, "--device", "cpu", "--precision", precision) as running:
        for script, text in TEXTS.items():
            yield script, _percentiles(_while_typing(running, "", text))
        first, *later = _while_typing(running, (PAGE * 4)[:LONG_PROMPT], " " + TEXTS["English"])
        yield f"English after {LONG_PROMPT:,} letters", _percentiles(later)
        yield "The one request that first reads those letters", f"{first:.0f} ms"


def _while_typing(running: Running, before: str, text: str) -> list[float]:
    milliseconds = []
    for end in range(1, len(text) + 1):
        began = time.perf_counter()
        running.post("/complete-word", {"prompt": before + text[:end]})
        milliseconds.append((time.perf_counter() - began) * 1e3)
    return milliseconds


def _percentiles(milliseconds: list[float]) -> str:
    return "p50 {:.0f} ms, p99 {:.0f} ms".format(*np.percentile(milliseconds, (50, 99)))
