"""A reply's head and its body in one write. uvicorn makes two, which costs two system calls and two packets."""

import asyncio


class OneWrite:
    """The transport of one reply, as far as uvicorn uses it. The head of a stream leaves at once."""

    __slots__ = ("_head", "_transport", "close", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close, self.is_closing = transport, transport.close, transport.is_closing
        self._head: bytes | None = None  # until the first write

    def write(self, data: bytes) -> None:
        if self._head is None and b"\r\ncontent-length: " in data:
            self._head = data
        else:
            self._transport.write(self._head + data if self._head else data)
            self._head = b""
