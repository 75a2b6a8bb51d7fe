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
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tenantry.clients.kubernetes.objects import Json
from tenantry.fleet import document
from tenantry.fleet.errors import FileError
from tenantry.fleet.plan import manifests
from tenantry.fleet.schema.add_ons import merged

KEEP = {"helm.sh/resource-policy": "keep"}

_MAX_BYTES = 64 * 2**20
_GZIP = 16 + zlib.MAX_WBITS
_DOCUMENT_START = re.compile(r"^(?=---)", re.MULTILINE)
_NAMESPACE_KIND = re.compile(r"""kind["']?: +["']?Namespace\b""")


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
            content = json.loads(zlib.decompressobj(_GZIP).decompress(packed, _MAX_BYTES))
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

    def holds_namespace(self, name: str) -> bool:
        return any(_namespace_in(each, name) for each in _DOCUMENT_START.split(self.manifest))

    def keeping_namespace(self, name: str) -> Self:
        """Returns a record by which an uninstall leaves this Namespace."""

        def keeping(text: str) -> str:
            found = _namespace_in(text, name)
            if not found or KEEP.items() <= manifests.metadata_of(found, "annotations").items():
                return text
            return f"---\n{manifests.json_for_helm(merged(found, {'metadata': {'annotations': KEEP}}))}\n"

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


def _namespace_in(text: str, name: str) -> Json | None:
    found = _object_in(text) if _NAMESPACE_KIND.search(text) else None
    return found if found and manifests.is_namespace(found) and manifests.name_of(found) == name else None


def _object_in(text: str) -> Json | None:
    try:
        data: Json = document.parse(Path(), text.encode(errors="replace")).data
    except FileError:
        return None
    match data:
        case {"apiVersion": str(), "kind": str(), "metadata": {"name": _}}:
            return data
    return None
