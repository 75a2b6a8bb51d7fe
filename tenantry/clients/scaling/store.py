"""Keeps each tenant's node record as a ConfigMap in its namespace of the management cluster.

Everyone who runs a tenant with controllers reaches that cluster, and a destroy deletes the namespace.
"""

from collections.abc import Callable
from typing import Any

from lightkube import ApiError
from lightkube.resources.core_v1 import ConfigMap

from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.scaling.record import NodeRecord

_NAME = "node-record"
_KEY = "nodes.json"
_LABELS = {"app.kubernetes.io/part-of": "tenantry", "app.kubernetes.io/component": _NAME}
_TENANT_LABEL = "app.kubernetes.io/instance"
_ATTEMPTS = 8

Change = Callable[[NodeRecord], NodeRecord]


class NodeRecordStore(Kubernetes):
    def texts(self) -> dict[str, str]:
        """Returns every tenant's record, undecoded, from one listing."""
        with self._request("list the node records"):
            found = self._list(ConfigMap, namespace="*", labels=_LABELS, chunk_size=200)
        named = ((each["metadata"]["labels"].get(_TENANT_LABEL, ""), each) for each in found)
        return {
            tenant: each.get("data", {}).get(_KEY, "")
            for tenant, each in named
            if (each["metadata"]["namespace"], each["metadata"]["name"])
            == (management_namespace(tenant), _NAME)
        }

    def get(self, tenant: str) -> NodeRecord:
        return self._read(tenant)[0]

    def update(self, tenant: str, change: Change) -> NodeRecord:
        """Applies the change to the newest record, again if another writer came between."""
        for _ in range(_ATTEMPTS):
            before, version = self._read(tenant)
            after = change(before)
            if after == before or self._swap(tenant, after, version):
                return after
        raise TemporaryError(f"The node record of {tenant} keeps changing. Try again.")

    def _read(self, tenant: str) -> tuple[NodeRecord, str | None]:
        with self._request(f"get the node record of {tenant}", absent_ok=True):
            found = self._client.get(ConfigMap, _NAME, namespace=management_namespace(tenant)).to_dict()
            text, version = found.get("data", {}).get(_KEY), found["metadata"]["resourceVersion"]
            return NodeRecord.decode(tenant, text), version
        return NodeRecord(), None

    def _swap(self, tenant: str, record: NodeRecord, version: str | None) -> bool:
        metadata = {"name": _NAME, "labels": {**_LABELS, _TENANT_LABEL: tenant}, "resourceVersion": version}
        wanted: Any = ConfigMap.from_dict({"metadata": metadata, "data": {_KEY: record.encode()}})
        write: Any = self._client.replace if version else self._client.create
        with self._request(f"write the node record of {tenant}"):
            try:
                write(wanted, namespace=management_namespace(tenant))
            except ApiError as error:
                if error.status.code != 409:
                    raise
                return False
        return True
