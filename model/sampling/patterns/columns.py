"""Bytes that an automaton cannot tell apart share a column of its table, which makes it several times smaller."""

from collections.abc import Iterable
from itertools import accumulate

from letterpress.model.sampling.patterns.protocol import BYTES

# Where the rules of UTF-8 change.
UTF8_BOUNDARIES = (0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5)


class Columns:
    def __init__(self, mentioned: Iterable[str]) -> None:
        """Each byte of the `mentioned` texts gets a column, and so does each stretch of bytes between them."""
        singled_out = set("".join(mentioned).encode())
        firsts = {0, *UTF8_BOUNDARIES, *singled_out, *[byte + 1 for byte in singled_out]}
        self.first_bytes = sorted(firsts)
        self.of_byte = bytes(accumulate([byte in firsts for byte in range(1, BYTES)], initial=0))

    def __len__(self) -> int:
        return len(self.first_bytes)

    def spell(self, text: bytes) -> bytes:
        return text.translate(self.of_byte)
