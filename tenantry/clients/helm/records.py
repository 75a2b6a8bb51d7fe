"""Reads and edits the record that Helm keeps, in a Secret, of each revision of a release.

Helm upgrades and uninstalls by what the record says. A tenant can write one, so the work of reading it is
bounded, and a part that cannot be read is left as it is.
"""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tenantry.clients.kubernetes.objects import Json
from tenantry.fleet import document
from tenantry.fleet.errors import FileError
from tenantry.fleet.plan import manifests
from tenantry.fleet.plan.manifests import Manifest
from tenantry.fleet.schema.add_ons import merged

RELEASE_NAME, RELEASE_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
KEEP = {"helm.sh/resource-policy": "keep"}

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
        found = (_same_object_in(each, live) for each in _DOCUMENT_START.split(self.manifest))
        return next(filter(None, found), None)

    def holds(self, live: Json) -> bool:
        return self.written(live) is not None

    def prints(self, manifest: Manifest) -> bool:
        """Says whether it has this manifest of an add-on just as it is, or as `keeping` has left it."""
        return any(manifests.as_text(each) in self.manifest for each in (manifest, _kept(manifest)))

    def keeping(self, live: Json) -> Self:
        """Returns a record by which an uninstall leaves this object."""

        def keeping(text: str) -> str:
            found = _same_object_in(text, live)
            if not found or KEEP.items() <= manifests.metadata_of(found, "annotations").items():
                return text
            return f"---\n{manifests.json_for_helm(_kept(found))}\n"

        return self._with_documents(keeping)

    def without_objects(self, is_gone: Callable[[Json], bool]) -> Self:
        return self._with_documents(
            lambda text: "" if (found := _object_in(text)) and is_gone(found) else text
        )

    def without_values(self) -> Self:
        return replace(self, content={key: each for key, each in self.content.items() if key != "config"})

    def _with_documents(self, edit: Callable[[str], str]) -> Self:
        manifest = "".join(map(edit, _DOCUMENT_START.split(self.manifest)))
        return replace(self, content=self.content | {"manifest": manifest})


def _kept(manifest: Manifest) -> Json:
    return merged(manifest, {"metadata": {"annotations": KEEP}})


def _same_object_in(text: str, live: Json) -> Json | None:
    kind, name, namespace = live["kind"], live["metadata"]["name"], live["metadata"].get("namespace")
    found = _object_in(text) if kind in text and name in text else None
    if found and (manifests.kind_of(found), manifests.name_of(found)) == (manifests.kind_of(live), name):
        home = live["metadata"].get("annotations", {}).get(RELEASE_NAMESPACE)
        return found if namespace in (None, found["metadata"].get("namespace") or home) else None
    return None


def _object_in(text: str) -> Json | None:
    data: Any = None
    with suppress(FileError, ValueError, RecursionError):
        # A manifest of an add-on is one line of JSON, and may be larger than the parser of YAML takes.
        one_line = _JSON_DOCUMENT.fullmatch(text)
        data = json.loads(one_line[1]) if one_line else document.parse(Path(), text.encode()).data
    match data:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": _}}:
            return dict(data)
    return None
