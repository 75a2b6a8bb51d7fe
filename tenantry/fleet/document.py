"""Parses YAML into plain data, and keeps the line of each field.

Tenants write these files, so size, depth and alias expansion are capped. Scalars follow YAML 1.2, where
`off` and `no` are words, and a number keeps its spelling, so that 1.30 is never 1.3.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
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
NO_TAGS = "YAML tags are not supported; quote text that starts with !"
_BASES = {"octal": 8, "hexadecimal": 16, "decimal": 10}


class WrittenInteger(int):
    """An integer that keeps its spelling in the file."""

    text: str


class WrittenFraction(float):
    """A decimal number that keeps its spelling in the file."""

    text: str


class Usage(NamedTuple):
    """How much of each limit a text takes up."""

    size: int = 0
    values: int = 0
    key_bytes: int = 0
    depth: int = 0


class Part(NamedTuple):
    """A profile, or an included file, that has gone into a document."""

    # From the fleet's folder, with links resolved.
    path: PurePosixPath
    source: bytes
    # False for a file in the tenant's own folder.
    is_shared: bool


@dataclass(frozen=True)
class Document:
    """A parsed YAML file, by itself or merged with its profiles and the files that it includes."""

    file: Path
    data: Any
    # Of this file alone. `has` and `locate` know the other files too.
    lines: dict[Location, int]
    # The folders in which a relative path is looked for. The last is used if none has the file.
    folders: tuple[Path, ...] = ()
    # The bytes that were parsed, or None if the data has been changed since.
    source: bytes | None = field(default=None, repr=False)
    has_aliases: bool = False
    usage: Usage = field(default_factory=Usage)
    # The keys that have nothing after them, as against a `null` that is spelt out.
    blanks: frozenset[Location] = frozenset()
    # The texts that follow a `|`, and so keep their lines.
    literals: frozenset[Location] = frozenset()
    # The spelling of each value that has no quotes. With `has_tags`, it shows whether dialects could differ.
    unquoted: frozenset[str] = field(default=frozenset(), repr=False)
    has_tags: bool = False

    # The file by itself, if this is the result of merging.
    written: "Document | None" = field(default=None, repr=False)
    profiles: tuple["Document", ...] = field(default=(), repr=False)
    parts: tuple[Part, ...] = field(default=(), repr=False)
    # For a field and all within it: the document that it was taken from, and its location there.
    origins: dict[Location, tuple["Document", Location]] = field(default_factory=dict, repr=False)
    warnings: tuple[Finding, ...] = ()

    def has_same_source_as(self, other: "Document") -> bool:
        return self.source is not None and (self.source, self.parts) == (other.source, other.parts)

    def has(self, location: Location) -> bool:
        """Says whether the file, or one that is merged into it, sets this field."""
        return value_in(self.data, location) is not None

    def origin_of(self, location: Location) -> tuple["Document", Location]:
        """Returns the document in which a field is written, and the field's location there."""
        for depth in range(len(location), -1, -1) if self.origins else ():
            if origin := self.origins.get(location[:depth]):
                return origin[0].origin_of((*origin[1], *location[depth:]))
        return self, location

    def locate(self, finding: Finding) -> Finding:
        """Adds the file that has the field, and its line or that of the nearest enclosing field."""
        origin, location = self.origin_of(finding.location)
        enclosing = (location[:depth] for depth in range(len(location), -1, -1))
        line = next((origin.lines[each] for each in enclosing if each in origin.lines), 1)
        written_at = None if location == finding.location else location
        return replace(finding, file=origin.file, line=line, written_at=written_at)

    def finding(self, location: Location, message: str) -> Finding:
        """Returns a failure about one field, in the file that has it."""
        return self.locate(invalid_field(location, message))


def source_of(document: Document | None) -> bytes | None:
    return document.source if document else None


def value_in(data: Any, location: Location) -> Any:
    """Returns what parsed data of any shape has at a location, or None."""
    for step in location:
        if isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
        else:
            data = data.get(step) if isinstance(data, dict) else None
    return data


def parse(file: Path, raw: bytes) -> Document:
    """Parses one YAML document, or raises a `FileError`. PyYAML reads UTF-8, and UTF-16 with a BOM."""
    raw = with_one_bom(raw)
    documents = parse_all(file, raw, builder := Builder(is_single=True))
    return replace(documents[0] if documents else Document(file, None, {}), source=raw, usage=builder.usage)


def with_one_bom(raw: bytes) -> bytes:
    return _DOUBLED_BOM.sub(rb"\1", raw)


def parse_all(file: Path, raw: bytes, builder: "Builder") -> list[Document]:
    """Parses each document that is not empty, or raises a `FileError`. The limits apply to their sum."""
    try:
        return _build(file, raw, builder)
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        if error.reason.endswith("characters are not allowed"):
            message = "the file holds control characters; remove them, or save it as UTF-8 text"
        else:
            message = "this is not UTF-8; save the file as UTF-8"
    except InvalidYamlError as error:
        line, message = error.args
    raise FileError([invalid_file(file, message, line)])


def _build(file: Path, raw: bytes, builder: "Builder") -> list[Document]:
    if len(raw) > MAX_BYTES:
        raise InvalidYamlError(1, f"the file is larger than {MAX_BYTES // 1024} KiB")
    try:
        return list(builder.documents(file, raw))
    except UnicodeDecodeError:
        # libyaml lets the %-escapes of a tag spell what is no character.
        raise InvalidYamlError(max(builder.lines.values(), default=1), NO_TAGS) from None
    except yaml.MarkedYAMLError as error:
        line, column = (mark.line + 1, mark.column) if (mark := error.problem_mark) else (1, 0)
        message = f"this is not valid YAML ({error.problem}); check quotes, and indent with spaces"
    # Text from a web page often has no-break spaces. Editors do not show them.
    text = yaml.reader.Reader(raw).prefix(len(raw)).removeprefix("\ufeff")
    faulty = "".join(text.splitlines()[line - 1 : line])
    if re.match(r"\s*```", faulty):
        message = "this line is a Markdown fence, which was pasted with the YAML; remove it"
    elif faulty[column : column + 1] == "@":
        message = 'YAML lets no text start with @ unless it is quoted; write "@PATH"'
    elif pasted := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
        line, message = text.count("\n", 0, pasted.end()) + 1, f"this line has a no-break space; {message}"
    raise InvalidYamlError(line, message)


class InvalidYamlError(Exception):
    """Its arguments are the line and the message."""


class _Extent(NamedTuple):
    """How large a value is once its aliases are expanded."""

    depth: int
    key_bytes: int


class _Start(NamedTuple):
    """The event that a value starts with, and how many values and blanks came before it."""

    event: Any
    location: Location
    values: int
    blanks: int


class _Anchor(NamedTuple):
    value: Any
    # How many values it expands to, how deep it is written, and which of the blanks are within it.
    values: int
    depth: int
    blanks: slice


@dataclass(slots=True)
class Collection:
    """A list or a mapping whose end has not been read yet."""

    start: _Start
    value: Any
    # Of a mapping: the key whose value comes next.
    key: str | None = None

    def next_location(self) -> Location:
        return (*self.start.location, len(self.value) if self.key is None else self.key)


class Builder:
    """Builds the data from the parser's events, so that a limit stops it before memory is used up.

    A subclass reads another dialect by overriding `key`, `scalar`, `check_tag`, `put` and `finished`.
    """

    def __init__(self, *, is_single: bool = False) -> None:
        self._is_single = is_single
        self._size = self._values = self._key_bytes = self._depth = 0
        self._open: list[Collection] = []
        # By the id of each list and mapping. Holding the value keeps its id from being used again.
        self._extents: dict[int, tuple[_Extent, Any]] = {}
        # A merge copies a key, however long, into other mappings.
        self._json_length = cache(lambda key: len(json.dumps(key)))
        self._begin_document()

    @property
    def usage(self) -> Usage:
        return Usage(self._size, self._values, self._key_bytes, self._depth)

    def documents(self, file: Path, raw: bytes) -> Iterator[Document]:
        self._size, is_first = len(raw), True
        for event in yaml.parse(raw, Loader=LOADER):
            parent = self._open[-1] if self._open else None
            if isinstance(event, yaml.CollectionEndEvent):
                closed = self._open.pop()
                self._add(closed.start, self.finished(closed))
            elif parent and isinstance(parent.value, dict) and parent.key is None:
                self._read_key(event, parent)
            elif isinstance(event, yaml.NodeEvent):
                self._read_value(event, parent.next_location() if parent else ())
            elif isinstance(event, yaml.DocumentEndEvent):
                if self._data is not None:
                    if self._is_single and not is_first:
                        problem = "a second document starts here; keep one per file"
                        raise InvalidYamlError(self.lines[()], problem)
                    is_first = False
                    yield self._document(file)
                self._begin_document()

    def key(self, event: Any, mapping: Collection) -> str:
        if event.value in mapping.value:
            first = self.lines[(*mapping.start.location, event.value)]
            raise InvalidYamlError(
                line_of(event), f"{quoted(event.value)} is also set on line {first}; keep one"
            )
        return str(event.value)

    def scalar(self, event: Any) -> Any:
        return event.value if event.style or event.tag else plain_scalar(event.value)

    def check_tag(self, event: Any) -> None:
        if event.tag != "tag:yaml.org,2002:str":
            raise InvalidYamlError(line_of(event), NO_TAGS)

    def put(self, mapping: Collection, value: Any) -> None:
        mapping.value[mapping.key] = value

    def finished(self, collection: Collection) -> Any:
        if isinstance(collection.value, list) or "<<" not in collection.value:
            return collection.value
        merged = self.mappings_to_merge(collection, collection.value.pop("<<"))
        return {key: value for layer in reversed([collection.value, *merged]) for key, value in layer.items()}

    def mappings_to_merge(self, mapping: Collection, merged: Any) -> list[dict[str, Any]]:
        layers = merged if isinstance(merged, list) else [merged]
        if not all(isinstance(layer, dict) for layer in layers):
            raise InvalidYamlError(self.lines[(*mapping.start.location, "<<")], "<< can merge only mappings")
        return layers

    def _begin_document(self) -> None:
        self.lines: dict[Location, int] = {}
        self._data: Any = None
        self._has_aliases = self._has_tags = False
        self._unquoted: set[str] = set()
        self._blanks: list[Location] = []
        self._literals: set[Location] = set()
        self._anchors: dict[str, _Anchor] = {}

    def _document(self, file: Path) -> Document:
        if self._has_aliases:
            self._check_keys(self._data)
        return Document(
            file,
            self._data,
            self.lines,
            has_aliases=self._has_aliases,
            blanks=frozenset(map(without_merge_keys, self._blanks)),
            literals=frozenset(self._literals),
            unquoted=frozenset(self._unquoted),
            has_tags=self._has_tags,
        )

    def _read_key(self, event: Any, mapping: Collection) -> None:
        if not isinstance(event, yaml.ScalarEvent):
            raise InvalidYamlError(line_of(event), "a key must be plain text")
        self._has_tags |= event.tag is not None
        mapping.key = self.key(event, mapping)
        self.lines[(*mapping.start.location, mapping.key)] = line_of(event)

    def _read_value(self, event: Any, location: Location) -> None:
        self.lines.setdefault(location, line_of(event))
        start = _Start(event, location, self._values, len(self._blanks))
        if isinstance(event, yaml.AliasEvent):
            self._read_alias(start)
            return
        self._count(event, 1 + len(getattr(event, "value", "")) // 100, len(location))
        if event.tag is not None:
            self._has_tags = True
            self.check_tag(event)
        if isinstance(event, yaml.ScalarEvent):
            if event.style == "|":
                self._literals.add(location)
            elif not (event.value or event.style):
                self._blanks.append(location)
            elif not event.style:
                self._unquoted.add(event.value)
            self._add(start, self.scalar(event))
        else:
            self._open.append(Collection(start, [] if isinstance(event, yaml.SequenceStartEvent) else {}))

    def _read_alias(self, start: _Start) -> None:
        if (name := start.event.anchor) not in self._anchors:
            raise InvalidYamlError(
                line_of(start.event), f"*{shortened(str(name), 80)} names no anchor; quote it if it is text"
            )
        anchor, self._has_aliases = self._anchors[name], True
        self._count(start.event, anchor.values, len(start.location) + self._extent(anchor.value).depth)
        self._blanks += [start.location + each[anchor.depth :] for each in self._blanks[anchor.blanks]]
        self._add(start, anchor.value)

    def _add(self, start: _Start, value: Any) -> None:
        """Puts a finished value in its place."""
        if start.event.anchor:
            self._anchors[start.event.anchor] = _Anchor(
                value,
                self._values - start.values,
                len(start.location),
                slice(start.blanks, len(self._blanks)),
            )
        if not self._open:
            self._data = value
        elif (parent := self._open[-1]).key is None:
            parent.value.append(value)
        else:
            self.put(parent, value)
            parent.key = None

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values, self._depth = self._values + values, max(self._depth, depth)
        if self._values > MAX_VALUES:
            raise InvalidYamlError(line_of(event), f"the file expands to more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise InvalidYamlError(line_of(event), f"values are nested more than {MAX_DEPTH} deep")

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
        self._key_bytes += self._extent(data).key_bytes
        if self._key_bytes > MAX_KEY_BYTES:
            longest = max(self.lines, key=lambda location: len(str(location[-1])) if location else 0)
            problem = f"aliases expand the file's keys to more than {MAX_KEY_BYTES // 10**6} MB"
            raise InvalidYamlError(self.lines[longest], f"{problem}; shorten this key, or repeat it less")


def line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1


def without_merge_keys(location: Location) -> Location:
    """Returns where a value that is written under `<<` ends up."""
    if "<<" not in location:
        return location
    steps = zip(("", *location), location, strict=False)
    return tuple(
        step for last, step in steps if step != "<<" and not (last == "<<" and isinstance(step, int))
    )


def plain_scalar(text: str) -> Any:
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if not (found := _NUMBER.fullmatch(text)):
        return text
    form = str(found.lastgroup)
    number = WrittenInteger(text, _BASES[form]) if form in _BASES else WrittenFraction(text)
    number.text = text
    return number
