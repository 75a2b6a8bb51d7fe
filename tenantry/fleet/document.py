"""Parses YAML into plain data, and keeps the line of each field.

Tenants write these files, so size, depth and alias expansion are capped. Scalars follow YAML 1.2, where
`off` and `no` are words, and a number keeps its spelling, so that 1.30 is never 1.3.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, Location, invalid_field, invalid_file

MAX_BYTES = 256 * 1024
MAX_DEPTH = 40
MAX_VALUES = 50_000

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Some editors add a mark to a file that has one already.
_DOUBLED_BOM = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)\1")
_INTEGER_BASES = {r"0o?[0-7]{1,20}": 8, r"0x[0-9a-fA-F]{1,16}": 16, r"[-+]?[0-9]{1,20}": 10}
_FRACTION = r"[-+]?[0-9]*\.[0-9]+"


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
    try:
        builder = _Builder(yaml.parse(raw, Loader=LOADER))
        return Document(file, builder.single_document(), builder.lines, source=raw)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"this is not valid YAML ({error.problem}); check quotes, and indent with spaces"
    # Text from a web page often has no-break spaces. Editors do not show them.
    text = yaml.reader.Reader(raw).prefix(len(raw))
    if pasted := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
        line, message = text.count("\n", 0, pasted.end()) + 1, f"this line has a no-break space; {message}"
    raise _InvalidYamlError(line, message)


class _InvalidYamlError(Exception):
    """Its arguments are the line and the message."""


class _Builder:
    """Builds the data from the parser's events, so that a limit stops it before memory is used up."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.lines: dict[Location, int] = {}
        self._events = events
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0

    def single_document(self) -> Any:
        data = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if data is not None and value is not None:
                    raise _InvalidYamlError(_line(event), "a second document starts here; keep one per file")
                data = data if value is None else value
        return data

    def _value(self, event: Any, location: Location) -> Any:
        self.lines.setdefault(location, _line(event))
        before = self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _InvalidYamlError(
                    _line(event), f"*{event.anchor} names no anchor; quote it if it is text"
                )
            value, size, depth = self._anchors[event.anchor]
            self._count(event, size, len(location) + depth)
            return value
        self._count(event, 1 + len(getattr(event, "value", "")) // 100, len(location))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _InvalidYamlError(
                _line(event), "YAML tags are not supported; quote text that starts with !"
            )
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, (*location, index)) for index, item in enumerate(self._children())]
        else:
            value = self._mapping(location)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before, _depth(value))
        return value

    def _mapping(self, location: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key in self._children():
            if not isinstance(key, yaml.ScalarEvent):
                raise _InvalidYamlError(_line(key), "a key must be plain text")
            place = (*location, key.value)
            if key.value in mapping:
                first = self.lines[place]
                raise _InvalidYamlError(_line(key), f"{key.value!r} is also set on line {first}; keep one")
            self.lines[place] = _line(key)
            mapping[key.value] = self._value(next(self._events), place)
        merged = mapping.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise _InvalidYamlError(self.lines[(*location, "<<")], "<< can merge only mappings")
            mapping = {**inherited, **mapping}
        return mapping

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _InvalidYamlError(_line(event), f"the file expands to more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise _InvalidYamlError(_line(event), f"values are nested more than {MAX_DEPTH} deep")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _depth(value: Any) -> int:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max((1 + _depth(child) for child in children), default=0)


def _plain_scalar(text: str) -> Any:
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    number: WrittenInteger | WrittenFraction
    if base := next((base for form, base in _INTEGER_BASES.items() if re.fullmatch(form, text)), None):
        number = WrittenInteger(text, base)
    elif re.fullmatch(_FRACTION, text):
        number = WrittenFraction(text)
    else:
        return text
    number.text = text
    return number
