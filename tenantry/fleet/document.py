"""Parses YAML into plain data, and keeps the line of each field.

Tenants write these files, so size, depth and alias expansion are capped. Scalars follow YAML 1.2, where
`off` and `no` are words, and a number keeps its spelling, so that 1.30 is never 1.3.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, Location, invalid_field, invalid_file, quoted, shortened

MAX_BYTES = 256 * 1024
MAX_DEPTH = 40
MAX_VALUES = 50_000
# Of all keys together, as JSON, once aliases are expanded. Long values count towards `MAX_VALUES` instead.
MAX_KEY_BYTES = 50_000_000

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Some editors add a mark to a file that has one already.
_DOUBLED_BOM = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)\1")
_NUMBER = re.compile(
    r"(?P<octal>0o?[0-7]{1,20})|(?P<hexadecimal>0x[0-9a-fA-F]{1,16})|(?P<decimal>[-+]?[0-9]{1,20})"
    r"|(?P<fraction>[-+]?[0-9]*\.[0-9]+)"
)
_NO_TAGS = "YAML tags are not supported; quote text that starts with !"
_BASES = {"octal": 8, "hexadecimal": 16, "decimal": 10}


class WrittenInteger(int):
    """An integer that keeps its spelling in the file."""

    text: str


class WrittenFraction(float):
    """A decimal number that keeps its spelling in the file."""

    text: str


@dataclass(frozen=True)
class Document:
    """A parsed YAML file."""

    file: Path
    data: Any
    lines: dict[Location, int]
    # The folders in which a relative path is looked for. The last is used if none has the file.
    folders: tuple[Path, ...] = ()
    # The bytes that were parsed, or None if the data has been changed since.
    source: bytes | None = field(default=None, repr=False)
    has_aliases: bool = False

    def has_same_source_as(self, other: "Document") -> bool:
        return self.source is not None and self.source == other.source

    def locate(self, finding: Finding) -> Finding:
        """Adds this file, and the line of the field or of the nearest enclosing field that the file has."""
        enclosing = (finding.location[:depth] for depth in range(len(finding.location), -1, -1))
        line = next((self.lines[location] for location in enclosing if location in self.lines), 1)
        return replace(finding, file=self.file, line=line)

    def finding(self, location: Location, message: str) -> Finding:
        """Returns a failure about one field of this file."""
        return self.locate(invalid_field(location, message))


def parse(file: Path, raw: bytes) -> Document:
    """Parses one YAML document, or raises a `FileError`. PyYAML reads UTF-8, and UTF-16 with a BOM."""
    try:
        return _build(file, raw := _DOUBLED_BOM.sub(rb"\1", raw))
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        if error.reason.endswith("characters are not allowed"):
            message = "the file holds control characters; remove them, or save it as UTF-8 text"
        else:
            message = "this is not UTF-8; save the file as UTF-8"
    except _InvalidYamlError as error:
        line, message = error.args
    raise FileError([invalid_file(file, message, line)])


def _build(file: Path, raw: bytes) -> Document:
    if len(raw) > MAX_BYTES:
        raise _InvalidYamlError(1, f"the file is larger than {MAX_BYTES // 1024} KiB")
    builder = _Builder(yaml.parse(raw, Loader=LOADER))
    try:
        data = builder.single_document()
        return Document(file, data, builder.lines, source=raw, has_aliases=builder.has_aliases)
    except UnicodeDecodeError:
        # libyaml lets the %-escapes of a tag spell what is no character.
        raise _InvalidYamlError(max(builder.lines.values(), default=1), _NO_TAGS) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"this is not valid YAML ({error.problem}); check quotes, and indent with spaces"
    # Text from a web page often has no-break spaces. Editors do not show them.
    text = yaml.reader.Reader(raw).prefix(len(raw))
    if re.match(r"\s*```", "".join(text.splitlines()[line - 1 : line])):
        message = "this line is a Markdown fence, which was pasted with the YAML; remove it"
    elif pasted := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
        line, message = text.count("\n", 0, pasted.end()) + 1, f"this line has a no-break space; {message}"
    raise _InvalidYamlError(line, message)


class _InvalidYamlError(Exception):
    """Its arguments are the line and the message."""


class _Extent(NamedTuple):
    """How large a value is once its aliases are expanded."""

    depth: int
    key_bytes: int


@dataclass(slots=True)
class _Collection:
    """A list or a mapping whose end has not been read yet."""

    event: Any
    location: Location
    value: Any
    values_before: int
    # Of a mapping: the key whose value comes next.
    key: str | None = None

    def next_location(self) -> Location:
        return (*self.location, len(self.value) if self.key is None else self.key)

    def add(self, item: Any) -> None:
        if self.key is None:
            self.value.append(item)
        else:
            self.value[self.key], self.key = item, None


class _Builder:
    """Builds the data from the parser's events, so that a limit stops it before memory is used up."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.lines: dict[Location, int] = {}
        self.has_aliases = False
        self._events = events
        self._data: Any = None
        self._open: list[_Collection] = []
        # Each anchor's value, and how many values that expands to.
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0
        # By the id of each list and mapping. Holding the value keeps its id from being used again.
        self._extents: dict[int, tuple[_Extent, Any]] = {}
        # A merge copies a key, however long, into other mappings.
        self._json_length = cache(lambda key: len(json.dumps(key)))

    def single_document(self) -> Any:
        for event in self._events:
            parent = self._open[-1] if self._open else None
            if isinstance(event, yaml.CollectionEndEvent):
                closed = self._open.pop()
                self._add(closed.event, self._merged(closed), closed.values_before)
            elif parent and isinstance(parent.value, dict) and parent.key is None:
                self._read_key(event, parent)
            elif isinstance(event, yaml.NodeEvent):
                self._read_value(event, parent.next_location() if parent else ())
        if self.has_aliases:
            self._check_keys(self._data)
        return self._data

    def _read_key(self, event: Any, mapping: _Collection) -> None:
        if not isinstance(event, yaml.ScalarEvent):
            raise _InvalidYamlError(_line(event), "a key must be plain text")
        mapping.key, place = event.value, (*mapping.location, event.value)
        if event.value in mapping.value:
            problem = f"{quoted(event.value)} is also set on line {self.lines[place]}"
            raise _InvalidYamlError(_line(event), f"{problem}; keep one")
        self.lines[place] = _line(event)

    def _read_value(self, event: Any, location: Location) -> None:
        self.lines.setdefault(location, _line(event))
        before = self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _InvalidYamlError(
                    _line(event),
                    f"*{shortened(str(event.anchor), 80)} names no anchor; quote it if it is text",
                )
            value, size = self._anchors[event.anchor]
            self.has_aliases = True
            self._count(event, size, len(location) + self._extent(value).depth)
            self._add(event, value, before)
            return
        self._count(event, 1 + len(getattr(event, "value", "")) // 100, len(location))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _InvalidYamlError(_line(event), _NO_TAGS)
        if isinstance(event, yaml.ScalarEvent):
            self._add(event, event.value if event.style or event.tag else _plain_scalar(event.value), before)
        else:
            empty: Any = [] if isinstance(event, yaml.SequenceStartEvent) else {}
            self._open.append(_Collection(event, location, empty, before))

    def _add(self, event: Any, value: Any, values_before: int) -> None:
        """Puts a finished value in its place. `event` is the one that it started with."""
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - values_before
        if self._open:
            self._open[-1].add(value)
        elif value is not None:
            if self._data is not None:
                raise _InvalidYamlError(_line(event), "a second document starts here; keep one per file")
            self._data = value

    def _merged(self, collection: _Collection) -> Any:
        if isinstance(collection.value, list) or "<<" not in collection.value:
            return collection.value
        merged = collection.value.pop("<<")
        layers = [collection.value, *(merged if isinstance(merged, list) else [merged])]
        if not all(isinstance(layer, dict) for layer in layers):
            raise _InvalidYamlError(self.lines[(*collection.location, "<<")], "<< can merge only mappings")
        return {key: value for layer in reversed(layers) for key, value in layer.items()}

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _InvalidYamlError(_line(event), f"the file expands to more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise _InvalidYamlError(_line(event), f"values are nested more than {MAX_DEPTH} deep")

    def _extent(self, value: Any) -> _Extent:
        """Measures each list and mapping once, however many aliases lead to it."""
        if not (value and isinstance(value, dict | list)):
            return _Extent(0, 0)
        if id(value) not in self._extents:
            depth, key_bytes = 0, sum(map(self._json_length, value)) if isinstance(value, dict) else 0
            for child in value.values() if isinstance(value, dict) else value:
                if isinstance(child, dict | list):
                    inner = self._extent(child)
                    depth, key_bytes = max(depth, inner.depth), key_bytes + inner.key_bytes
            self._extents[id(value)] = _Extent(depth + 1, key_bytes), value
        return self._extents[id(value)][0]

    def _check_keys(self, data: Any) -> None:
        if self._extent(data).key_bytes > MAX_KEY_BYTES:
            longest = max(self.lines, key=lambda location: len(str(location[-1])) if location else 0)
            problem = f"aliases expand the file's keys to more than {MAX_KEY_BYTES // 10**6} MB"
            raise _InvalidYamlError(self.lines[longest], f"{problem}; shorten this key, or repeat it less")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _plain_scalar(text: str) -> Any:
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if not (found := _NUMBER.fullmatch(text)):
        return text
    form = str(found.lastgroup)
    number = WrittenInteger(text, _BASES[form]) if form in _BASES else WrittenFraction(text)
    number.text = text
    return number
