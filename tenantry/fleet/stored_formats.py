"""Tells a stored record that a later version wrote from one that is damaged."""

import json
from contextlib import suppress


def is_newer(text: str | None, known_format: int) -> bool:
    """Says whether the text is JSON whose key `format` is higher than the one that this version knows."""
    with suppress(ValueError, TypeError, KeyError):
        return bool(json.loads(text or "")["format"] > known_format)
    return False
