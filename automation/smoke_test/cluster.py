"""What the smoke test asks of the throwaway tenant's Kubernetes API."""

from typing import Any

from lightkube import codecs
from lightkube.resources.core_v1 import Event, Node, PersistentVolumeClaim
from lightkube.resources.storage_v1 import VolumeAttachment
from lightkube.utils.quantity import parse_quantity

from tenantry.automation.smoke_test.workload import NAME, WORKLOAD
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.objects import Json, one_line
from tenantry.fleet.health.readiness import controller_problems
from tenantry.fleet.plan.cluster import Size


class ThrowawayCluster(Kubernetes):
    def apply(self, manifest: Json) -> str:
        """Applies one object, and returns its UID."""
        item: Any = codecs.from_dict(manifest)
        with self._request(f"apply {manifest['kind']} {NAME}"):
            return str(self._client.apply(item, field_manager="tenantry").metadata.uid)

    def size_of(self, node: str) -> Size:
        """Returns the size that a node's own kubelet finds. What it does not report is 0."""
        with self._request(f"get Node {node}"):
            capacity = self._client.get(Node, node).to_dict()["status"]["capacity"]
        cpu, memory, disk = (
            int(parse_quantity(capacity.get(key)) or 0) for key in ("cpu", "memory", "ephemeral-storage")
        )
        return Size(cpu, memory, disk)

    def volume_problems(self, node: str) -> list[str]:
        """Says why the test's pod is not Ready with its volume attached to the node."""
        with self._request(f"read the volume of PersistentVolumeClaim {NAME}"):
            claim = self._client.get(PersistentVolumeClaim, NAME, namespace=NAME).to_dict()
            attached = {
                (each["spec"]["source"].get("persistentVolumeName"), each["spec"]["nodeName"])
                for each in self._list(VolumeAttachment)
                if each.get("status", {}).get("attached")
            }
        problems = controller_problems(WORKLOAD, self.workload(WORKLOAD))
        if not (volume := claim["spec"].get("volumeName")):
            return [f"PersistentVolumeClaim {NAME} has no volume", *problems]
        return problems if (volume, node) in attached else [f"{volume} is not attached to {node}", *problems]

    def warnings(self) -> str:
        """Returns the whole cluster's warning events, oldest first."""
        with self._request("list Events"):
            events = self._list(Event, namespace="*", fields={"type": "Warning"})
        return "\n".join(
            sorted(
                f"{each['metadata']['creationTimestamp']} {each['involvedObject'].get('kind')} "
                f"{each['involvedObject'].get('name')}: {each.get('reason')}: "
                f"{one_line(each.get('message', ''))}"
                for each in events
            )
        )
