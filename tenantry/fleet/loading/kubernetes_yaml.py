"""Reads Helm values and manifests as Helm and kubectl do, which is not how the rest of a file is read.

To them `no` is false, `1e3` is a number, the key `on` is "true", and `<<` overrides the keys above it.
"""

import base64
import codecs
import json
import math
import re
from collections.abc import Collection as Group
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tenantry.fleet import go_scalars
from tenantry.fleet.document import (
    Builder,
    Collection,
    Document,
    InvalidYamlError,
    line_of,
    parse_all,
    plain_scalar,
    value_in,
    without_merge_keys,
)
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location, invalid_file, quoted

_STANDARD_TAG = "tag:yaml.org,2002:"
_JSON_ESCAPE = re.compile(rb"(?i)\\\\|(\\ud[89ab]..\\ud[c-f]..)")
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
# Kubernetes's own kinds take only text under these keys, and only text as the value of those.
_TEXT_COLLECTIONS = {
    *("labels", "annotations", "matchLabels", "nodeSelector", "selector", "data", "stringData"),
    *("parameters", "volumeAttributes", "args", "command", "values"),
}
_TEXT_FIELDS = {"name", "namespace", "key", "value"}


class _MergeKey(str):
    """A `<<` without quotes."""


class KubernetesBuilder(Builder):
    """Reads a text that is all values or manifests. `notes` are the lines that may surprise their author."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[tuple[int, str]] = []

    def key(self, event: Any, mapping: Collection) -> str:
        if event.value == "<<" and not (event.style or event.tag):
            return _MergeKey("<<")
        if (key := go_scalars.key_of(self._value(event))) is None:
            key = self.unreadable(event)
        elif key != event.value and not event.tag:
            self._note(
                line_of(event), f"Helm and kubectl read this key as {quoted(key)}; quote it to keep it"
            )
        if key in mapping.value and (first := self.lines.get((*mapping.start.location, key))):
            self._note(first, f"{quoted(key)} is set again on line {line_of(event)}, which wins; keep one")
        return key

    def scalar(self, event: Any) -> Any:
        value = self._value(event)
        return self.unreadable(event) if isinstance(value, float) and not math.isfinite(value) else value

    def unreadable(self, event: Any) -> str:
        raise InvalidYamlError(line_of(event), f"JSON cannot hold {quoted(event.value)} here; quote it")

    def check_tag(self, event: Any) -> None:
        known = (*_TAGGED_TYPES, "str", "binary") if isinstance(event, yaml.ScalarEvent) else ("map", "seq")
        if event.tag not in [_STANDARD_TAG + name for name in known]:
            raise InvalidYamlError(line_of(event), "this tag would be ignored; remove it, or quote the text")

    def put(self, mapping: Collection, value: Any) -> None:
        if not isinstance(mapping.key, _MergeKey):
            super().put(mapping, value)
            return
        layers = self.mappings_to_merge(mapping, value)
        merged = {key: item for layer in reversed(layers) for key, item in layer.items()}
        for key in merged:
            if key in mapping.value and (line := self.lines.get((*mapping.start.location, key))):
                self._note(line, "for Helm and kubectl, the `<<` below overrides this; move `<<` to the top")
        mapping.value.update(merged)

    def finished(self, collection: Collection) -> Any:
        return collection.value

    def _value(self, event: Any) -> go_scalars.Scalar:
        tag = (event.tag or "").removeprefix(_STANDARD_TAG)
        if tag == "binary":
            try:
                return base64.b64decode("".join(event.value.split()), validate=True).decode()
            except ValueError:
                raise InvalidYamlError(line_of(event), "!!binary must be the base64 of UTF-8 text") from None
        if tag not in _TAGGED_TYPES:
            return str(event.value) if tag or event.style else go_scalars.value_of(event.value)
        if type(value := go_scalars.value_of(event.value)) not in _TAGGED_TYPES[tag]:
            raise InvalidYamlError(line_of(event), f"this is not of the type !!{tag}; remove the tag")
        return value

    def _note(self, line: int, message: str) -> None:
        if len(self.notes) < MAX_PER_FILE:
            self.notes.append((line, message))


class _TwoReadings(NamedTuple):
    """A scalar that Helm and kubectl read in another way than the rest of the file is read."""

    ours: Any
    theirs: Any
    line: int


class _InlineBuilder(KubernetesBuilder):
    """Reads again a file that has been accepted, for the values and manifests at `places`."""

    def __init__(self, places: Group[Location]) -> None:
        super().__init__()
        self._places, self._lengths = set(places), {*map(len, places)}

    def key(self, event: Any, mapping: Collection) -> str:
        return super().key(event, mapping) if self._is_inside(mapping) else str(event.value)

    def scalar(self, event: Any) -> Any:
        ours, theirs = Builder.scalar(self, event), super().scalar(event)
        return ours if _is_same(ours, theirs) else _TwoReadings(ours, theirs, line_of(event))

    def unreadable(self, event: Any) -> str:
        return str(event.value)

    def check_tag(self, event: Any) -> None:
        """The first reading has checked them."""

    def finished(self, collection: Collection) -> Any:
        return collection.value if self._is_inside(collection) else Builder.finished(self, collection)

    def _is_inside(self, collection: Collection) -> bool:
        location = without_merge_keys(collection.start.location)
        return any(location[:length] in self._places for length in self._lengths)

    def settled(self, value: Any, at: Location, is_built_in: bool | None) -> Any:
        """Picks one reading of each scalar. `is_built_in` is None outside a manifest."""
        if isinstance(value, dict):
            return {key: self.settled(item, (*at[-1:], key), is_built_in) for key, item in value.items()}
        if isinstance(value, list):
            return [self.settled(item, (*at[-1:], 0), is_built_in) for item in value]
        if not isinstance(value, _TwoReadings):
            return value
        if isinstance(value.ours, str) and is_built_in is not None and _takes_only_text(at, is_built_in):
            # The API would refuse anything else, so no one can have meant it.
            return value.ours
        if isinstance(value.theirs, bool):
            meaning = str(value.theirs).lower()
            self._note(value.line, f"Helm and kubectl read this as {meaning}; write {meaning}, or quote it")
        else:
            meaning = "text" if isinstance(value.theirs, str) else "a number"
            self._note(value.line, f"Helm and kubectl read this as {meaning}; quote it, or spell it plainly")
        return value.theirs


def _takes_only_text(at: Location, is_built_in: bool) -> bool:
    parent, key = ("", "", *at)[-2:]
    if parent in ("labels", "annotations") or (parent == "metadata" and key in _TEXT_FIELDS):
        return True
    return is_built_in and (parent in _TEXT_COLLECTIONS or key in _TEXT_FIELDS)


def _is_built_in(manifest: Any) -> bool:
    group = str(value_in(manifest, ("apiVersion",))).rpartition("/")[0]
    return "." not in group or group.endswith(".k8s.io")


def _is_same(ours: object, theirs: object) -> bool:
    return ours == theirs and isinstance(ours, bool) == isinstance(theirs, bool)


def _is_read_alike(document: Document) -> bool:
    """Says whether Helm and kubectl would read every key and value of a file as it has been read."""
    keys = {at[-1] for at in document.lines if at and isinstance(at[-1], str)}
    return (
        not (document.has_tags or "<<" in keys)
        and all(go_scalars.key_of(go_scalars.value_of(str(key))) == key for key in keys)
        and all(_is_same(plain_scalar(text), go_scalars.value_of(text)) for text in document.unquoted)
    )


def read_inline(document: Document, places: Group[Location]) -> tuple[dict[Location, Any], list[Finding]]:
    """Returns what Helm and kubectl would read at each of these places in a file, and the warnings.

    Most files hold nothing that they read in another way. Those are not parsed again, and give no places.
    """
    if not (places and document.source) or _is_read_alike(document):
        return {}, []
    (again,) = parse_all(document.file, document.source, builder := _InlineBuilder(places))
    found = {}
    for place in places:
        value = value_in(again.data, place)
        if place[-1] == "manifests" and isinstance(value, list):
            found[place] = [builder.settled(each, (), _is_built_in(each)) for each in value]
        else:
            found[place] = builder.settled(value, (), None)
    return found, notes_of(document.file, builder)


def with_final_newline(source: bytes) -> bytes:
    """Ends the last line as Helm and kubectl do, which shows in a block of text that ends the file."""
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(source[:2], "utf-8")
    newline = "\n".encode(encoding)
    return source.removesuffix(newline) + newline


def json_as_yaml(source: bytes) -> bytes:
    """If a manifest is JSON, respells each surrogate pair in it. kubectl takes those, and YAML does not."""

    def respelt(escape: re.Match[bytes]) -> bytes:
        return b"\\U%08x" % ord(json.loads(b'"%s"' % escape[0])) if escape[1] else escape[0]

    try:
        json.loads(source)
    except (ValueError, RecursionError):
        return source
    return _JSON_ESCAPE.sub(respelt, source)


def notes_of(file: Path, builder: Builder) -> list[Finding]:
    notes = builder.notes if isinstance(builder, KubernetesBuilder) else []
    return [invalid_file(file, message, line) for line, message in notes]
