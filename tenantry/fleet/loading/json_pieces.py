"""Encodes JSON in pieces that share memory, for data in which aliases repeat a value many times."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any


def json_pieces(value: object, default: Callable[[Any], Any]) -> list[bytes]:
    """Returns pieces that join to `json.dumps(value, sort_keys=True, default=default)`."""
    encoder = _Encoder(default)
    encoder.add(value)
    return encoder.pieces


class _Encoder:
    def __init__(self, default: Callable[[Any], Any]) -> None:
        self.pieces: list[bytes] = []
        self._default = default
        self._encode = json.JSONEncoder(sort_keys=True, default=default).encode
        self._text = cache(lambda text: self._encode(text).encode())
        # Where each value's pieces are, by its id. Holding the value keeps its id from being used again.
        self._seen: dict[int, tuple[int, int, object]] = {}

    def add(self, value: object) -> None:
        if isinstance(value, str):
            self.pieces.append(self._text(value))
        elif type(value) is not bool and isinstance(value, int):
            self.pieces.append(b"%d" % value)
        elif seen := self._seen.get(id(value)):
            self.pieces += self.pieces[seen[0] : seen[1]]
        else:
            start = len(self.pieces)
            self._add_new(value)
            self._seen[id(value)] = start, len(self.pieces), value

    def _add_new(self, value: object) -> None:
        if value is None or isinstance(value, bool | float):
            self.pieces.append(self._encode(value).encode())
        elif isinstance(value, list | tuple):
            self.pieces.append(b"[")
            for index, item in enumerate(value):
                if index:
                    self.pieces.append(b", ")
                self.add(item)
            self.pieces.append(b"]")
        elif isinstance(value, dict):
            self.pieces.append(b"{")
            for index, key in enumerate(sorted(value)):
                name = self._text(key if isinstance(key, str) else self._encode(key))
                self.pieces += (b", ", name, b": ") if index else (name, b": ")
                self.add(value[key])
            self.pieces.append(b"}")
        else:
            self.add(self._default(value))
