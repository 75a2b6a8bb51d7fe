"""What the autoscaler reads and writes in its cluster, with the verbs that upstream's uses."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import CORE, STORAGE, Client, Json, KubernetesError, now

# Its own listers, and those of its copy of the scheduler.
_WATCHED = {
    CORE: "nodes pods namespaces services replicationcontrollers persistentvolumes persistentvolumeclaims",
    "/apis/apps/v1": "daemonsets replicasets statefulsets",
    "/apis/batch/v1": "jobs",
    "/apis/policy/v1": "poddisruptionbudgets",
    STORAGE: "storageclasses csinodes csidrivers csistoragecapacities volumeattachments",
}
_WATCHED_SINCE_34 = {"/apis/resource.k8s.io/v1": "resourceslices resourceclaims deviceclasses"}
_SYSTEM = f"{CORE}/namespaces/kube-system"
_STATUS = "cluster-autoscaler-status"


class Cluster:
    def __init__(self, client: Client, log: Callable[[str], None]) -> None:
        self._client, self._log = client, log
        self._objects: dict[str, dict[str, Json]] = {}

    @asynccontextmanager
    async def watching(self, minor: int) -> AsyncIterator[None]:
        """Waits until every kind is listed, which is for ever if one is forbidden."""
        groups = _WATCHED | (_WATCHED_SINCE_34 if minor >= 34 else {})
        paths = {kind: f"{root}/{kind}" for root, kinds in groups.items() for kind in kinds.split()}
        async with background.running(*(self._follow(*each) for each in paths.items())):
            await background.until(lambda: self._objects.keys() == paths.keys())
            yield

    def all(self, kind: str) -> list[Json]:
        return list(self._objects[kind].values())

    async def update_node(self, name: str, change: Callable[[Json], None]) -> None:
        """Lets `change` edit the Node's spec, and writes the whole Node if it did."""
        path = f"{CORE}/nodes/{name}"
        for attempts_left in reversed(range(6)):
            node = await self._client.get(path)
            change(spec := copy.deepcopy(node["spec"]))
            try:
                if spec != node["spec"]:
                    await self._client.request("PUT", path, {**node, "spec": spec})
                return
            except KubernetesError as error:
                if error.status != 409 or not attempts_left:
                    raise

    async def evict(self, pod: Json) -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        eviction = {"apiVersion": "policy/v1beta1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            await self._client.request(
                "POST", f"{CORE}/namespaces/{namespace}/pods/{name}/eviction", eviction
            )
        except KubernetesError as error:
            if error.status != 404:
                raise

    async def is_gone(self, pod: Json) -> bool:
        metadata = pod["metadata"]
        found = await self._client.find(f"{CORE}/namespaces/{metadata['namespace']}/pods/{metadata['name']}")
        return found is None or found["spec"].get("nodeName") != pod["spec"]["nodeName"]

    async def report(self, reason: str, message: str, *, is_warning: bool = False) -> None:
        """Logs a line, and records it as an event of the status ConfigMap."""
        self._log(message)
        event = {
            "metadata": {"generateName": f"{_STATUS}."},
            "involvedObject": {"kind": "ConfigMap", "namespace": "kube-system", "name": _STATUS},
            "source": {"component": "cluster-autoscaler"},
            "type": "Warning" if is_warning else "Normal",
            "reason": reason,
            "message": message,
            "lastTimestamp": now(),
        }
        await self._client.create(f"{_SYSTEM}/events", event)

    async def write_status(self, text: str) -> None:
        path, data = f"{_SYSTEM}/configmaps", {"data": {"status": text}}
        if found := await self._client.find(f"{path}/{_STATUS}"):
            await self._client.request("PUT", f"{path}/{_STATUS}", found | data)
        else:
            await self._client.create(path, {"metadata": {"name": _STATUS}, **data})

    async def _follow(self, kind: str, path: str) -> NoReturn:
        while True:
            try:
                listed = await self._client.get(path)
                objects = self._objects[kind] = {each["metadata"]["uid"]: each for each in listed["items"]}
                async for event in self._client.watch(path, listed["metadata"]["resourceVersion"]):
                    objects[uid := event["object"]["metadata"]["uid"]] = event["object"]
                    if event["type"] == "DELETED":
                        del objects[uid]
            except KubernetesError as error:
                self._log(f"Failed to watch {kind}: {error}")
            await asyncio.sleep(1)
