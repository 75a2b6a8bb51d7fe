"""Reads and writes objects of any kind as plain JSON. lightkube's models drop what they do not know."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from lightkube import ApiError

from tenantry.clients.kubernetes import manifests, response_limits
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.fleet.errors import TenantryError

_PAGE, _MOST_PAGES = 50, 1000
# What a manifest that was exported from a cluster has, and an apply would take for a condition.
_SET_BY_THE_SERVER = ("resourceVersion", "uid", "managedFields")


class _RefusedError(TenantryError):
    """The request itself is at fault, so waiting does not mend it."""


class PlainObjects(Kubernetes):
    """Finds an object by its `apiVersion`, `kind` and `metadata`. It is for one step, not for keeping."""

    def __init__(self, kubeconfig: str) -> None:
        super().__init__(kubeconfig)
        self._resources: dict[str, dict[str, Json]] = {}

    def serves(self, like: Mapping[str, Any]) -> bool:
        """Says whether the API has this object's kind."""
        return self._resource(like) is not None

    def served_version(self, like: Mapping[str, Any]) -> str | None:
        """Returns the object's `apiVersion`, else another that has its kind, or None if none has."""
        if self.serves(like):
            return str(like["apiVersion"])
        if not (group := str(like["apiVersion"]).rpartition("/")[0]):
            return None
        with self._request(f"list the versions of {one_line(group)}"):
            listed = (self._send("GET", f"/apis/{quote(group, safe='')}") or {}).get("versions", ())
        versions = (each["groupVersion"] for each in listed)
        return next((each for each in versions if self.serves({**like, "apiVersion": each})), None)

    def forget_kinds(self) -> None:
        self._resources.clear()

    def get(self, like: Mapping[str, Any]) -> Json | None:
        """Returns None also for a kind or a name that no object can have."""
        with self._request(f"get {manifests.name_of(dict(like))}"), suppress(_RefusedError):
            return self._send("GET", self._path(like)) if self.serves(like) else None
        return None

    def objects(self, version: str, kind: str, namespace: str = "", **selectors: str) -> Iterator[Json]:
        """Yields the objects of a kind, in one namespace or in all."""
        like = {"apiVersion": version, "kind": kind}
        query = {**selectors, "limit": _PAGE}
        for _ in range(_MOST_PAGES):
            with self._request(f"list {kind}s"):
                page = self._send("GET", self._collection(like, namespace), params=query) or {}
            yield from (like | each for each in page.get("items") or ())
            if not (position := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = position
        raise TenantryError(f"{self.server} lists more than {_PAGE * _MOST_PAGES:,} {kind}s.")

    def create(self, manifest: Json) -> None:
        path = self._collection(manifest, manifest["metadata"].get("namespace", ""))
        with self._request(f"create {manifests.name_of(manifest)}"):
            self._send("POST", path, json=manifest)

    def patch(self, like: Mapping[str, Any], change: Json) -> None:
        """Merges a change into an object, if it exists."""
        with self._request(f"update {manifests.name_of(dict(like))}"):
            headers = {"Content-Type": "application/merge-patch+json"}
            self._send("PATCH", self._path(like), headers=headers, content=json.dumps(change))

    def delete(self, like: Mapping[str, Any]) -> None:
        """Deletes an object, if it exists."""
        with self._request(f"delete {manifests.name_of(dict(like))}"):
            self._send("DELETE", self._path(like))

    def try_to_apply(self, manifest: Json) -> bool:
        """Applies an object on the server, and returns False if the object itself is refused."""
        metadata = {key: each for key, each in manifest["metadata"].items() if key not in _SET_BY_THE_SERVER}
        if not (self._resource(manifest) or {}).get("namespaced"):
            metadata.pop("namespace", None)
        with self._request(f"apply {manifests.name_of(manifest)}"):
            try:
                self._send(
                    "PATCH",
                    self._path(manifest),
                    params={"fieldManager": "tenantry", "force": "true"},
                    headers={"Content-Type": "application/apply-patch+yaml"},
                    content=json.dumps(manifest | {"metadata": metadata}, ensure_ascii=False),
                )
            except _RefusedError:
                return False
        return True

    def _resource(self, like: Mapping[str, Any]) -> Json | None:
        version = str(like["apiVersion"])
        if version not in self._resources:
            with self._request(f"list the kinds of {one_line(version)}"):
                listed = (self._send("GET", _root(version)) or {}).get("resources", ())
            self._resources[version] = {each["kind"]: each for each in listed if "/" not in each["name"]}
        return self._resources[version].get(str(like["kind"]))

    def _collection(self, like: Mapping[str, Any], namespace: str) -> str:
        resource = self._resource(like) or {}
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and resource.get("namespaced") else ""
        return f"{_root(str(like['apiVersion']))}{scope}/{resource.get('name')}"

    def _path(self, like: Mapping[str, Any]) -> str:
        metadata = like["metadata"]
        collection = self._collection(like, str(metadata.get("namespace", "")))
        return f"{collection}/{quote(str(metadata['name']), safe='')}"

    def _send(self, method: str, path: str, **parts: Any) -> Json | None:
        """Returns None for what is not found."""
        response = response_limits.http_client_of(self._client).request(method, path, **parts)
        if response.status_code == 404:
            return None
        if response.is_error:
            error = ApiError(request=response.request, response=response)
            if manifests.is_refusal(error):
                message = one_line(error.status.message or "")
                raise _RefusedError(f"{self.server} refused {method} {one_line(path)}: {message}")
            raise error
        reply: Json = response.json()
        return reply


def _root(version: str) -> str:
    return f"/apis/{quote(version)}" if "/" in version else f"/api/{quote(version)}"
