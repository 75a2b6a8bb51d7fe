"""Replaces each "@file" and each block of text among the patches, manifests and values by what it holds.

The models then see only lists of mappings, and a finding still names the file and line that it is in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from tenantry.fleet.checks.json_patches import json_patch_problem
from tenantry.fleet.document import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_KEY_BYTES,
    MAX_VALUES,
    Builder,
    Document,
    Part,
    Usage,
    parse_all,
    value_in,
)
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import MAX_PER_FILE, Finding, Location, Severity
from tenantry.fleet.loading import kubernetes_yaml
from tenantry.fleet.loading.layout import SHARED, IncludedFiles, IncludeError
from tenantry.fleet.loading.merging import merge_values
from tenantry.fleet.secret_references import is_reference

# Files and blocks of text, in one file. Each takes a parser of its own.
_MAX_TEXTS = 256
_MAX_SETS_OF_VALUES = 32
_NOUNS = {"patches": "a patch", "manifests": "a Kubernetes object", "values": "a chart's values"}


class _Parsed(NamedTuple):
    """A file, or a block of text."""

    documents: list[Document]
    usage: Usage
    warnings: list[Finding]


class _Item(NamedTuple):
    """A patch, a manifest or a set of values, and where it is written."""

    value: Any
    document: Document
    location: Location

    def finding(self, message: str) -> Finding:
        return self.document.finding(self.location, message)


class Includer:
    """Expands the files of one fleet. What many of them include is parsed once."""

    def __init__(self, fleet: Path) -> None:
        self.files = IncludedFiles(fleet)
        self.parsed: dict[tuple[Path, str], _Parsed] = {}

    def expanded(self, document: Document, owner: str, settings: Location = ()) -> Document:
        """Returns the document with all that it includes, or raises a `FileError`.

        `owner` is the tenant whose file it is, or else `SHARED`. `settings` is where its settings are.
        """
        places = [place for place in _places(document.data, settings) if value_in(document.data, place)]
        inline = [place for place in places if place[-1] != "patches"]
        reread, warnings = kubernetes_yaml.read_inline(document, inline)
        expansion = _Expansion(self, document, owner, document.usage, document.has_aliases, warnings)
        changes = {
            place: expansion.value_at(place, reread.get(place, value_in(document.data, place)))
            for place in places
        }
        if expansion.faults:
            raise FileError(expansion.faults)
        return replace(
            document,
            data=_with_changes(document.data, changes),
            has_aliases=expansion.has_aliases,
            usage=expansion.usage,
            written=document,
            parts=tuple(expansion.parts),
            origins=expansion.origins,
            warnings=tuple(replace(each, severity=Severity.WARNING) for each in warnings[:MAX_PER_FILE]),
        )


def added_usage(used: Usage, more: Usage, at: Finding, depth: int = 0) -> Usage:
    """Counts a profile or an included text in a file's limits. If it does not fit, raises a fault `at` it."""
    total = Usage(
        size=used.size + more.size,
        values=used.values + more.values,
        key_bytes=used.key_bytes + more.key_bytes,
        depth=max(used.depth, depth + more.depth),
    )
    limits = {
        f"is larger than {MAX_BYTES // 1024} KiB": total.size > MAX_BYTES,
        f"has more than {MAX_VALUES:,} values": total.values > MAX_VALUES,
        f"has more than {MAX_KEY_BYTES // 10**6} MB of keys": total.key_bytes > MAX_KEY_BYTES,
        f"is nested more than {MAX_DEPTH} deep": total.depth > MAX_DEPTH,
    }
    if excess := next((problem for problem, is_over in limits.items() if is_over), None):
        message = f"with this, and all else that it takes in, the file {excess}; shorten or remove something"
        raise FileError([replace(at, message=message)])
    return total


@dataclass
class _Expansion:
    includer: Includer
    document: Document
    owner: str
    usage: Usage
    has_aliases: bool
    warnings: list[Finding]
    texts: int = 0
    faults: list[Finding] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    origins: dict[Location, tuple[Document, Location]] = field(default_factory=dict)

    def value_at(self, place: Location, value: Any) -> Any:
        """Returns what takes the place of one list of patches or manifests, or of one chart's values."""
        kind = str(place[-1])
        if not isinstance(value, str | list):
            if kind == "patches" and (problem := json_patch_problem(value)):
                self.faults.append(self.document.finding(place, problem))
            return value
        written = (
            [_Item(each, self.document, (*place, index)) for index, each in enumerate(value)]
            if isinstance(value, list)
            else [_Item(value, self.document, place)]
        )
        items = [item for each in written for item in self._items_in(each, kind)]
        if kind == "values":
            return self._merged_values(place, items)
        if len(items) == len(written) and all(a is b for a, b in zip(items, written, strict=True)):
            return value
        for index, item in enumerate(items):
            self.origins[(*place, index)] = item.document, item.location
        return [item.value for item in items]

    def _items_in(self, written: _Item, kind: str) -> Iterator[_Item]:
        if len(self.faults) > MAX_PER_FILE:
            return
        is_text = isinstance(written.value, str)
        for item in self._documents_in(written, kind) if is_text else [written]:
            if kind == "patches" and (problem := json_patch_problem(item.value)):
                # The first release's `validate` took an operation that stood in the list by itself.
                was_accepted = not is_text and isinstance(item.value, dict)
                (self.warnings if was_accepted else self.faults).append(item.finding(problem))
            elif not isinstance(item.value, dict) and len(self.faults) <= MAX_PER_FILE:
                # A lone word, such as a path without its @, is no block with fields of its own.
                is_a_word = item.value == written.value and item.document.file == self.document.file
                faulty = written if is_a_word else item
                self.faults.append(faulty.finding(_shape_problem(item, kind, self.document.file)))
            yield from _objects_in(item) if kind == "manifests" else [item]

    def _documents_in(self, written: _Item, kind: str) -> list[_Item]:
        self.texts += 1
        if self.texts > _MAX_TEXTS:
            problem = f"a file includes at most {_MAX_TEXTS} files and blocks of text; join some with ---"
            raise FileError([*self.faults, written.finding(problem)])
        try:
            is_file = written.value.startswith("@")
            parsed = self._file(written, kind) if is_file else self._block(written, kind)
        except IncludeError as error:
            self.faults.append(written.finding(str(error)))
            return []
        except FileError as error:
            # Parsing that fails counts in no limit, so it must not go on.
            raise FileError([*self.faults, *error.findings]) from None
        self.usage = added_usage(self.usage, parsed.usage, written.finding(""), len(written.location))
        self.has_aliases |= any(each.has_aliases for each in parsed.documents)
        self.warnings += parsed.warnings
        if is_file and not parsed.documents:
            # A file that was cut short must not delete its objects, or reset a chart.
            remedy = "remove this" if kind == "manifests" else "remove this, or write {} in it"
            self.faults.append(written.finding(f"that file is empty; if it is meant to be, {remedy}"))
        return [_Item(each.data, each, ()) for each in parsed.documents]

    def _file(self, written: _Item, kind: str) -> _Parsed:
        path, source = self.includer.files.read(written.value[1:].strip(), self.owner)
        self.parts.append(Part(path, source, is_shared=path.parts[1] == SHARED))
        file, known = self.includer.files.fleet / path, self.includer.parsed
        if (file, kind) not in known:
            known[file, kind] = _parse(file, source, kind)
        return known[file, kind]

    def _block(self, written: _Item, kind: str) -> _Parsed:
        start, keeps_lines = written.finding("").line, written.location in self.document.literals
        last = written.value.rstrip("\n").count("\n") + 1

        def line_in_file(line: int) -> int:
            return start + min(line, last) if keeps_lines else start

        try:
            parsed = _parse(self.document.file, written.value.encode(errors="surrogatepass"), kind)
        except FileError as error:
            raise FileError(replace(each, line=line_in_file(each.line)) for each in error.findings) from None
        return _Parsed(
            [
                replace(each, lines={at: line_in_file(line) for at, line in each.lines.items()})
                for each in parsed.documents
            ],
            # Its bytes have been counted with the file's.
            parsed.usage._replace(size=0),
            [replace(each, line=line_in_file(each.line)) for each in parsed.warnings],
        )

    def _merged_values(self, place: Location, items: list[_Item]) -> Any:
        if len(items) > _MAX_SETS_OF_VALUES:
            problem = f"has more than {_MAX_SETS_OF_VALUES} files and documents; join some"
            self.faults.append(self.document.finding(place, problem))
        elif len(items) > 1:
            problem = "a secret cannot be merged with other values; put it under the key that it is for"
            self.faults += [item.finding(problem) for item in items if is_reference(item.value)]
        if self.faults or not items:
            return {}
        merged = Document(self.document.file, {}, {})
        for item in items:
            layer = Document(item.document.file, item.value, {}, origins={(): item[1:]})
            merged = merge_values(merged, layer)
        self.origins[place] = merged, ()
        return merged.data


def _parse(file: Path, source: bytes, kind: str) -> _Parsed:
    builder = Builder()
    if kind != "patches":
        builder, source = kubernetes_yaml.KubernetesBuilder(), kubernetes_yaml.with_final_newline(source)
    if kind == "manifests":
        source = kubernetes_yaml.json_as_yaml(source)
    documents = parse_all(file, source, builder)
    return _Parsed(documents, builder.usage, kubernetes_yaml.notes_of(file, builder))


def _shape_problem(item: _Item, kind: str, including: Path) -> str:
    if isinstance(item.value, list):
        return f"this is a list, and not {_NOUNS[kind]}; take out its dashes, and put --- between documents"
    if item.document.file == including:
        return f'must be {_NOUNS[kind]} with keys of its own, or "@PATH" to include a file; no URL is fetched'
    return f"this is not {_NOUNS[kind]} with keys of its own; an included file includes no other"


def _objects_in(item: _Item) -> Iterator[_Item]:
    """Yields a manifest, or the objects in it if it is a List, as `kubectl get` writes one."""
    manifest, kind = item.value, value_in(item.value, ("kind",))
    is_list = isinstance(kind, str) and kind.endswith("List") and not value_in(manifest, ("metadata", "name"))
    if not (is_list and "items" in manifest and isinstance(manifest["items"] or [], list)):
        yield item
        return
    for index, each in enumerate(manifest["items"] or []):
        if isinstance(each, dict) and not (each.get("kind") or each.get("apiVersion")):
            each = {**each, "apiVersion": manifest.get("apiVersion"), "kind": kind.removesuffix("List")}
        yield from _objects_in(_Item(each, item.document, (*item.location, "items", index)))


def _places(data: Any, settings: Location) -> Iterator[Location]:
    """Yields each location that may hold patches, manifests or values."""

    def names_in(key: str) -> list[str]:
        return list(found) if isinstance(found := value_in(data, (*settings, key)), dict) else []

    for group in ((), ("controlPlane",), *(("pools", name) for name in names_in("pools"))):
        yield *settings, *group, "patches"
    for chart in ("cilium", "metallb"):
        yield *settings, chart, "values"
    for name in names_in("addOns"):
        yield *settings, "addOns", name, "values"
        yield *settings, "addOns", name, "manifests"


def _with_changes(data: Any, changes: dict[Location, Any]) -> Any:
    """Returns the data with new values at these locations. What does not change is shared, not copied."""
    if () in changes:
        return changes[()]
    below: dict[str | int, dict[Location, Any]] = {}
    for location, value in changes.items():
        if value is not value_in(data, location):
            below.setdefault(location[0], {})[location[1:]] = value
    return data | {key: _with_changes(data[key], inner) for key, inner in below.items()} if below else data
