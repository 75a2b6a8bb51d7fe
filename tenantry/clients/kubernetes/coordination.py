"""What replicas share in one namespace of the management cluster: Leases, and records as ConfigMaps."""

from collections.abc import Iterator
from typing import Any

from lightkube import ApiError
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import ConfigMap, Namespace

from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.objects import Json

_RECORDS = {"app.kubernetes.io/part-of": "tenantry", "app.kubernetes.io/component": "record"}
_PREFIX = "tenantry-record-"
_KEY = "record.json"


class SharedNamespace(Kubernetes):
    """Reads and writes the records and Leases in one namespace."""

    def __init__(self, kubeconfig: str, name: str) -> None:
        super().__init__(kubeconfig)
        self.name = name

    def records(self) -> Iterator[tuple[str, str]]:
        """Yields each tenant's name with its record, page by page."""
        with self._request(f"list ConfigMaps in {self.name}"):
            for item in self._client.list(
                ConfigMap, namespace=self.name, labels={**_RECORDS}, chunk_size=200
            ):
                found = item.to_dict()
                yield found["metadata"]["name"].removeprefix(_PREFIX), _text_of(found)

    def record(self, tenant: str) -> str | None:
        found = self._find(ConfigMap, f"{_PREFIX}{tenant}")
        return None if found is None else _text_of(found)

    def put_record(self, tenant: str, text: str) -> None:
        wanted = {"metadata": {"name": f"{_PREFIX}{tenant}", "labels": _RECORDS}, "data": {_KEY: text}}
        self._write(ConfigMap, wanted, "apply", field_manager="tenantry", force=True)

    def swap_record(self, tenant: str, before: str, after: str) -> bool:
        """Writes a record and returns True, unless it is no longer `before`."""
        found = self._find(ConfigMap, name := f"{_PREFIX}{tenant}")
        if found is None or _text_of(found) != before:
            return False
        metadata = {"name": name, "labels": _RECORDS, "resourceVersion": found["metadata"]["resourceVersion"]}
        wanted = {"metadata": metadata, "data": {_KEY: after}}
        return self._write(ConfigMap, wanted, "apply", field_manager="tenantry", force=True)

    def delete_record(self, tenant: str) -> None:
        with self._request(f"delete the record of {tenant}", absent_ok=True):
            self._client.delete(ConfigMap, f"{_PREFIX}{tenant}", namespace=self.name)

    def lease(self, name: str) -> Json | None:
        return self._find(Lease, name)

    def put_lease(self, lease: Json) -> bool:
        """Writes a Lease. Returns False if someone else has written it since it was read."""
        return self._write(Lease, lease, "replace" if "resourceVersion" in lease["metadata"] else "create")

    def annotate_lease(self, name: str, key: str) -> None:
        with self._request(f"annotate Lease {self.name}/{name}", absent_ok=True):
            self._client.patch(Lease, name, {"metadata": {"annotations": {key: ""}}}, namespace=self.name)

    def _find(self, kind: Any, name: str) -> Json | None:
        with self._request(f"get {kind.__name__} {self.name}/{name}", absent_ok=True):
            return dict(self._client.get(kind, name, namespace=self.name).to_dict())
        return None

    def _write(self, kind: Any, data: Json, verb: str, **options: Any) -> bool:
        """Writes an object, creating the namespace if need be. Returns False on a conflict."""

        def write() -> None:
            getattr(self._client, verb)(kind.from_dict(data), namespace=self.name, **options)

        with self._request(f"write {kind.__name__} {self.name}/{data['metadata']['name']}"):
            try:
                write()
            except ApiError as error:
                if error.status.code == 409:
                    return False
                if error.status.code != 404:
                    raise
                namespace: Any = Namespace.from_dict({"metadata": {"name": self.name}})
                self._client.apply(namespace, field_manager="tenantry")
                write()
        return True


def _text_of(config_map: Json) -> str:
    return str(config_map.get("data", {}).get(_KEY, ""))
