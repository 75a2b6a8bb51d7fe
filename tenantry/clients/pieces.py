"""Lets code that wants a file write or read a series of pieces, so that the whole is never stored."""

import io
from collections.abc import Callable, Iterator
from typing import Any


class PieceWriter(io.RawIOBase):
    """Cuts what is written into pieces of one size. Closing it gives the last, which is shorter or empty."""

    def __init__(self, size: int, take: Callable[[bytes, int, bool], None]) -> None:
        """`take` gets each piece with its index, and whether it is the last."""
        self._size, self._take = size, take
        self._rest, self._index = bytearray(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._rest += data
        while len(self._rest) >= self._size:
            self._take(bytes(self._rest[: self._size]), self._index, False)
            del self._rest[: self._size]
            self._index += 1
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._take(bytes(self._rest), self._index, True)


class PieceReader(io.RawIOBase):
    """Reads the pieces one after another."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._current = pieces, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._current.readinto(buffer)):
            if (piece := next(self._pieces, None)) is None:
                return 0
            self._current = io.BytesIO(piece)
        return count
