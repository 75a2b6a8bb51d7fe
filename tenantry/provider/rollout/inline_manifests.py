"""Reads an inline manifest as Talos does, to tell whether a node has the objects of its present text.

Talos uses Go's YAML, whose types are neither PyYAML's nor those of a tenant's file.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any

import yaml

from tenantry.clients.kubernetes.objects import Json
from tenantry.fleet.document import LOADER

_SEPARATOR = re.compile(r"\n---[ \t]*(?:#.*)?(?:\n|\Z)")
_BAD_SEPARATOR = re.compile(r"(?m)^---[ \t]*[^\s#]")
_KEYWORDS = {
    spelling: value
    for value, words in {True: "y yes true on", False: "n no false off", None: "~ null"}.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TEXT_TAGS = ("tag:yaml.org,2002:str", "tag:yaml.org,2002:merge")
# Stands for a value that is not worked out here, and equals any.
_ANY = object()


class UnreadableError(ValueError):
    """Talos rejects the text. The message quotes none of it, since it may hold a secret."""


def parse(contents: str) -> list[Json]:
    """Returns the objects of a manifest, with each List unwrapped."""
    if not contents:
        raise UnreadableError("it is empty")
    if _BAD_SEPARATOR.search(contents):
        raise UnreadableError("only a comment may follow `---` on its line")
    objects: list[Json] = []
    for number, text in enumerate(_SEPARATOR.split(contents.replace("\r\n", "\n")), 1):
        try:
            document = _document(text.strip())
        except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError):
            raise UnreadableError(
                f"document {number} is not YAML, or starts with {{ and is not JSON"
            ) from None
        if document in (None, {}):
            continue
        if not (isinstance(document, dict) and document.get("kind")):
            raise UnreadableError(f"document {number} has no `kind`")
        objects += document["items"] if isinstance(document.get("items"), list) else [document]
    return objects


def matches(parsed: object, live: object) -> bool:
    """Compares what `parse` returned with what a node shows, which talosctl has put through YAML again."""
    if isinstance(parsed, dict) and isinstance(live, dict):
        return all(matches(parsed.get(key), live.get(key)) for key in parsed.keys() | live.keys())
    if isinstance(parsed, list) and isinstance(live, list):
        return len(parsed) == len(live) and all(map(matches, parsed, live))
    if isinstance(parsed, str) and isinstance(live, str):
        return parsed.strip() == live.strip()
    if isinstance(parsed, int | float) and isinstance(live, int | float):
        with suppress(OverflowError):
            return float(parsed) == float(live)
    return parsed is _ANY or parsed == live


def _document(text: str) -> object:
    if text.startswith("{"):
        return json.loads(text)
    # From events, since PyYAML's loaders refuse an anchor that is used again, and nesting can crash them.
    events = iter(yaml.parse(text, LOADER))
    root = next((each for each in events if isinstance(each, yaml.NodeEvent)), None)
    return _value(root, events, {}) if root else None


def _value(event: Any, events: Iterator[yaml.Event], anchors: Json) -> Any:
    if isinstance(event, yaml.AliasEvent):
        return anchors[str(event.anchor)]
    if isinstance(event, yaml.ScalarEvent):
        value = _scalar(event)
    else:
        inside = takewhile(lambda each: not isinstance(each, yaml.CollectionEndEvent), events)
        items = [_value(each, events, anchors) for each in inside]
        value = items if isinstance(event, yaml.SequenceStartEvent) else _mapping(items)
    if event.anchor:
        anchors[event.anchor] = value
    return value


def _mapping(items: list[Any]) -> Json:
    found: Json = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if key == "<<" and isinstance(value, dict | list):
            for each in reversed(value) if isinstance(value, list) else [value]:
                found |= each
        elif isinstance(key, str | int | float):
            found[key if isinstance(key, str) else json.dumps(key).removesuffix(".0")] = value
        else:
            raise TypeError("JSON has no such key")
    return found


def _scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if event.tag:
        return text if event.tag in _TEXT_TAGS else _ANY
    if event.style:
        return text
    if not text or text in _KEYWORDS:
        return _KEYWORDS.get(text)
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        # Go leaves it as text if it has more than 64 bits, as a long hash does.
        return int(digits, 0) if int(digits, 0).bit_length() <= 64 else text
    if _DECIMAL.fullmatch(digits) and abs(float(digits)) != float("inf"):
        return float(digits)
    return text
