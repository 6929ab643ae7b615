"""The lines that a model was trained on, kept as digests so that new samples can be told from them."""

import hashlib
import unicodedata
from collections.abc import Iterable

import numpy as np


class KnownLines:
    """Eight bytes a line. Spaces around a line, and how its accents are composed, do not count."""

    def __init__(self, digests: np.ndarray) -> None:
        self.digests = digests  # uint64, sorted

    @classmethod
    def of(cls, lines: Iterable[str]) -> "KnownLines":
        return cls(np.unique(np.fromiter(map(_digest, lines), np.uint64)))

    def __contains__(self, line: str) -> bool:
        digest = np.uint64(_digest(line))
        place = int(self.digests.searchsorted(digest))
        return place < len(self.digests) and bool(self.digests[place] == digest)

    def __len__(self) -> int:
        return len(self.digests)


def _digest(line: str) -> int:
    content = unicodedata.normalize("NFC", line.strip()).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little")
