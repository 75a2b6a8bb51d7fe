"""Reads and edits the record that Helm keeps, in a Secret, of each revision of a release.

Helm upgrades and uninstalls by what the record says. A tenant can write one, so the work of reading it is
bounded, and a part that cannot be read is left as it is.
"""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tenantry.clients.kubernetes.objects import Json
from tenantry.fleet import document
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.kubernetes_yaml import KubernetesBuilder
from tenantry.fleet.plan import manifests
from tenantry.fleet.plan.manifests import KEEP, Manifest
from tenantry.fleet.schema.add_ons import merged

RELEASE_NAME, RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"

# A Secret holds 1 MiB, packed. Each value in JSON takes far more memory than its text.
_MAX_BYTES, _MAX_VALUES = 24 * 2**20, 500_000
_GZIP = 16 + zlib.MAX_WBITS
_DOCUMENT_START = re.compile(r"^(?=---)", re.MULTILINE)
_JSON_DOCUMENT = re.compile(r'---\n(?:#.*\n)?(\{".*\})\s*')


@dataclass(frozen=True, repr=False)
class Record:
    # Of the Secret that holds it.
    metadata: Json
    content: Json

    @classmethod
    def of(cls, secret: Json) -> Self | None:
        """Returns None for a Secret that only has a record's labels."""
        try:
            packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
            text = zlib.decompressobj(_GZIP).decompress(packed, _MAX_BYTES)
            content = json.loads(text) if sum(map(text.count, b",[{")) <= _MAX_VALUES else None
        except (KeyError, ValueError, RecursionError, zlib.error):
            return None
        return cls(secret["metadata"], content) if isinstance(content, dict) else None

    def as_secret_data(self) -> Json:
        packed = gzip.compress(json.dumps(self.content).encode())
        return {"release": base64.b64encode(base64.b64encode(packed)).decode()}

    @property
    def status(self) -> str:
        return str(self.metadata["labels"].get("status"))

    @property
    def revision(self) -> str:
        """Its number, as a text that sorts."""
        return str(self.metadata["labels"].get("version")).zfill(10)

    @property
    def is_deployed(self) -> bool:
        return self.status == "deployed"

    @property
    def manifest(self) -> str:
        return str(self.content.get("manifest", ""))

    @property
    def description(self) -> str:
        match self.content:
            case {"info": {"description": str(text)}}:
                return text
        return ""

    def unfinished_hooks(self) -> Iterator[tuple[str, str]]:
        """Yields the kind and name of each hook that is running, or has failed."""
        match self.content:
            case {"hooks": list(hooks)}:
                for hook in hooks:
                    match hook:
                        case {
                            "kind": str(kind),
                            "name": str(name),
                            "last_run": {"phase": "Running" | "Failed"},
                        }:
                            yield kind, name

    def written(self, live: Json) -> Json | None:
        """Returns a live object as this revision has it, if it does."""
        texts = (each for each in _DOCUMENT_START.split(self.manifest) if _mentions(each, live))
        return next((each for text in texts for each in _objects_in(_parsed(text)) if _is(each, live)), None)

    def holds(self, live: Json) -> bool:
        return self.written(live) is not None

    def prints(self, manifest: Manifest) -> bool:
        """Says whether it has this manifest of an add-on just as it is, or as `keeping` has left it."""
        return any(manifests.as_text(each) in self.manifest for each in (manifest, _kept(manifest)))

    def keeping(self, live: Json) -> Self:
        """Returns a record by which an uninstall leaves this object."""

        def keeping(text: str) -> str:
            data = _parsed(text) if _mentions(text, live) else None
            objects = _objects_in(data)
            # An uninstall looks for the policy on the document, even if that is a list.
            is_kept = all(
                document.value_in(data, ("metadata", "annotations", key)) == KEEP[key] for key in KEEP
            )
            if is_kept or not any(_is(each, live) for each in objects):
                return text
            return _as_documents(_kept(each) if _is(each, live) else each for each in objects)

        return self._with_documents(keeping)

    def as_served(self, version_of: Callable[[Json], str | None]) -> Self:
        """Gives each object that `apiVersion`, and leaves out one that has none.

        Helm can neither upgrade nor uninstall a release whose record has a version that is not served.
        """

        def as_served(text: str) -> str:
            objects = _objects_in(_parsed(text))
            served = [each | {"apiVersion": version} for each in objects if (version := version_of(each))]
            return text if served == objects else _as_documents(served)

        return self._with_documents(as_served)

    def without_values(self) -> Self:
        return replace(self, content={key: each for key, each in self.content.items() if key != "config"})

    def _with_documents(self, edit: Callable[[str], str]) -> Self:
        manifest = "".join(map(edit, _DOCUMENT_START.split(self.manifest)))
        return replace(self, content=self.content | {"manifest": manifest})


def _kept(manifest: Manifest) -> Json:
    return merged(manifest, {"metadata": {"annotations": KEEP}})


def _as_documents(objects: Iterable[Manifest]) -> str:
    return "".join(f"---\n{manifests.as_text(each)}\n" for each in objects)


def _mentions(text: str, live: Json) -> bool:
    """Spares the parsing of most documents."""
    return live["kind"] in text and live["metadata"]["name"] in text


def _is(written: Json, live: Json) -> bool:
    metadata = live["metadata"]
    namespace = written["metadata"].get("namespace") or metadata.get("annotations", {}).get(RELEASE_NAMESPACE)
    is_namesake = (manifests.kind_of(written), manifests.name_of(written)) == (
        manifests.kind_of(live),
        metadata["name"],
    )
    return is_namesake and metadata.get("namespace") in (None, namespace)


def _parsed(text: str) -> Any:
    """Reads a document as Helm does, which takes a key that a chart has printed twice."""
    with suppress(FileError, ValueError, RecursionError):
        # A manifest of an add-on is one line of JSON, and may be larger than the parser of YAML takes.
        if one_line := _JSON_DOCUMENT.fullmatch(text):
            return json.loads(one_line[1])
        return next(
            (each.data for each in document.parse_all(Path(), text.encode(), KubernetesBuilder())), None
        )
    return None


def _objects_in(data: Any) -> list[Json]:
    """Returns the object, or the items of a list. Of a list that has anything else, it returns none."""
    match data:
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            return items if all(map(_is_object, items)) else []
    return [data] if _is_object(data) else []


def _is_object(data: Any) -> bool:
    match data:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": _}}:
            return True
    return False
