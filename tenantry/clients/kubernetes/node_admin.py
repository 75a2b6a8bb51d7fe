"""What a rollout asks of a tenant's Kubernetes API."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from lightkube import ApiError, generic_resource
from lightkube.core.resource import NamespacedResource
from lightkube.resources.admissionregistration_v1 import (
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
)
from lightkube.resources.apps_v1 import DaemonSet, Deployment
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import ConfigMap, Node, Pod, Secret
from lightkube.resources.rbac_authorization_v1 import ClusterRoleBinding
from lightkube.resources.storage_v1 import VolumeAttachment
from lightkube.types import PatchType

from tenantry.clients.kubernetes import manifests
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.fence import FENCE_LABELS, FENCE_PREFIX, fence_binding, fence_policy
from tenantry.clients.kubernetes.manifests import NotApplied
from tenantry.clients.kubernetes.objects import (
    DRAINED_ANNOTATION,
    Json,
    is_static_pod_current,
    must_be_evicted,
    node_state,
    one_line,
)
from tenantry.fleet.health.readiness import NodeState
from tenantry.fleet.plan.hosted.names import ENDPOINTS_POLICY, KONNECTIVITY_AGENT

# Lists the role labels that Tenantry has set on a Node, so that it never removes someone else's.
_ROLES_ANNOTATION = "tenantry/roles"
_RESTARTED_ANNOTATION = "tenantry/restarted-for"


class NodeAdmin(Kubernetes):
    """Adds to the Kubernetes client the calls that drain, change, fence and delete Nodes."""

    def node(self, name: str) -> NodeState | None:
        with self._request(f"get Node {name}", absent_ok=True):
            return node_state(self._client.get(Node, name).to_dict())
        return None

    def runs_static_pod(self, node: str, wanted: Json) -> bool:
        """Returns whether the node's kubelet runs this static pod as Talos rendered it."""
        name, namespace = (
            f"{wanted['metadata']['name']}-{node}",
            wanted["metadata"].get("namespace", "default"),
        )
        with self._request(f"get Pod {namespace}/{name}", absent_ok=True):
            return is_static_pod_current(self._client.get(Pod, name, namespace=namespace).to_dict(), wanted)
        return False

    def volumes_attached_to(self, node: str) -> list[str]:
        with self._request("list VolumeAttachments"):
            return [
                one_line(each["spec"]["source"].get("persistentVolumeName") or each["metadata"]["name"])
                for each in self._attachments_of(node)
            ]

    def forget_mounts(self, node: str) -> None:
        """Says for a dead kubelet that it has no volume mounted. Kubernetes would wait six minutes for it."""
        with self._request(f"update the status of Node {node}", absent_ok=True):
            change = {"status": {"volumesInUse": None}}
            self._client.patch(Node.Status, node, change, patch_type=PatchType.MERGE)

    def delete_attachments(self, node: str) -> None:
        """Deletes a node's VolumeAttachments without the CSI driver, which cannot reach a dead host."""
        with self._request("list VolumeAttachments"):
            names = [each["metadata"]["name"] for each in self._attachments_of(node)]
        for name in names:
            with self._request(f"delete VolumeAttachment {one_line(name)}", absent_ok=True):
                # In this order, the driver cannot put its finalizer back.
                self._client.delete(VolumeAttachment, name)
                change = {"metadata": {"finalizers": None}}
                self._client.patch(VolumeAttachment, name, change, patch_type=PatchType.MERGE)

    def fence(self, node: str) -> None:
        """Makes the API refuse a new Node of this name."""
        with self._request(f"fence Node {node}"):
            self._client.apply(fence_policy(node), field_manager="tenantry", force=True)
            self._client.apply(fence_binding(node), field_manager="tenantry", force=True)

    def fenced(self) -> set[str]:
        with self._request("list ValidatingAdmissionPolicies", absent_ok=True):
            policies = self._list(ValidatingAdmissionPolicy, labels=FENCE_LABELS)
            return {each["metadata"]["name"].removeprefix(FENCE_PREFIX) for each in policies}
        return set()

    def unfence(self, node: str) -> None:
        # The policy goes last, since it is what `fenced` lists.
        for kind in (ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicy):
            with self._request(f"lift the fence of Node {node}", absent_ok=True):
                self._client.delete(kind, FENCE_PREFIX + node)

    def delete_hosting_parts(self) -> None:
        """Deletes what only a hosted control plane needs, if the cluster has come from one."""
        with self._request("delete the parts of a hosted control plane", absent_ok=True):
            # Without this policy, an agent of that name is the tenant's own.
            self._client.get(ValidatingAdmissionPolicy, ENDPOINTS_POLICY)
            with self._request("delete konnectivity's agents", absent_ok=True):
                self._client.delete(DaemonSet, KONNECTIVITY_AGENT, namespace="kube-system")
            for kind in (ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicy):
                with self._request(f"delete {kind.__name__} {ENDPOINTS_POLICY}", absent_ok=True):
                    self._client.delete(kind, ENDPOINTS_POLICY)

    def helm_releases(self) -> set[tuple[str, str]]:
        """Returns the namespace and name of each deployed Helm release."""
        with self._request("list Helm's records"):
            labels: Any = {"owner": "helm", "status": "deployed"}
            records = (
                each.to_dict()["metadata"]
                for each in self._client.list(Secret, namespace="*", labels=labels, chunk_size=20)
            )
            return {(each["namespace"], one_line(each["labels"].get("name", ""))) for each in records}

    def heartbeats(self) -> dict[str, str]:
        """Returns when each Node's kubelet last renewed its lease."""
        with self._request("list the Nodes' Leases"):
            leases = self._list(Lease, namespace="kube-node-lease")
            return {each["metadata"]["name"]: str(each["spec"].get("renewTime")) for each in leases}

    def published_ca(self, namespace: str) -> str:
        """Returns the CA by which a pod that starts in the namespace knows the API."""
        with self._request(f"get ConfigMap {namespace}/kube-root-ca.crt"):
            published = self._client.get(ConfigMap, "kube-root-ca.crt", namespace=namespace).to_dict()
            return str(published.get("data", {}).get("ca.crt", ""))

    def restart_workloads(self, namespace: str, reason: str) -> None:
        """Rolls the pods of a namespace's Deployments and DaemonSets, once for each `reason`."""
        change = {"spec": {"template": {"metadata": {"annotations": {_RESTARTED_ANNOTATION: reason}}}}}
        kind: Any
        for kind in (DaemonSet, Deployment):
            with self._request(f"list the {kind.__name__}s of {namespace}"):
                names = [each["metadata"]["name"] for each in self._list(kind, namespace=namespace)]
            for name in names:
                with self._request(f"restart {kind.__name__} {namespace}/{name}", absent_ok=True):
                    self._client.patch(kind, name, change, namespace=namespace, patch_type=PatchType.MERGE)

    def bind_only(self, binding: str, subjects: Sequence[Json]) -> None:
        """Makes these the only subjects of a ClusterRoleBinding, if it exists."""
        with self._request(f"update ClusterRoleBinding {binding}", absent_ok=True):
            self._client.patch(
                ClusterRoleBinding, binding, {"subjects": list(subjects)}, patch_type=PatchType.MERGE
            )

    def apply(self, objects: Iterable[Json]) -> list[NotApplied]:
        """Applies objects on the server as Talos's field manager, and returns those that it could not."""
        with self._request("list CustomResourceDefinitions"):
            generic_resource.load_in_cluster_generic_resources(self._client)
        left_out = []
        for manifest in objects:
            name, kind = manifests.name_of(manifest), manifests.class_of(manifest)
            if not (manifest.get("metadata") or {}).get("name"):
                left_out.append(NotApplied(name, "it has no name"))
            elif kind is None:
                left_out.append(NotApplied(name))
            else:
                with self._request(f"apply {name}"):
                    try:
                        self._apply(kind, manifest)
                    except ApiError as error:
                        if error.status.code == 404:
                            left_out.append(NotApplied(name))
                        elif manifests.is_refusal(error):
                            left_out.append(
                                NotApplied(name, one_line(error.status.message or "it is invalid"))
                            )
                        else:
                            raise
        return left_out

    def put_in_service(self, node: str, add_taints: Sequence[Json], remove_keys: Sequence[str]) -> None:
        """Sets a Node's taints, and lifts its cordon if that is from `drain`."""
        with self._request(f"update Node {node}", absent_ok=True):
            live = self._client.get(Node, node).to_dict()
            replaced = {*remove_keys, *(taint["key"] for taint in add_taints)}
            kept = [taint for taint in live["spec"].get("taints", ()) if taint["key"] not in replaced]
            uncordon = (
                {"unschedulable": None}
                if DRAINED_ANNOTATION in live["metadata"].get("annotations", {})
                else {}
            )
            # With the version, a taint that another controller adds meanwhile is not lost.
            metadata = {
                "resourceVersion": live["metadata"]["resourceVersion"],
                "annotations": {DRAINED_ANNOTATION: None},
            }
            change = {"metadata": metadata, "spec": {"taints": [*kept, *add_taints], **uncordon}}
            self._client.patch(Node, node, change, patch_type=PatchType.MERGE)

    def set_roles(self, node: str, roles: Mapping[str, str]) -> bool:
        """Gives a Node these labels in place of those of the last call. Returns whether the Node exists."""
        with self._request(f"label Node {node}", absent_ok=True):
            live = self._client.get(Node, node).to_dict()["metadata"]
            former = live.get("annotations", {}).get(_ROLES_ANNOTATION, "").split()
            if roles or former:
                metadata = {
                    "labels": {**dict.fromkeys(former), **roles},
                    "annotations": {_ROLES_ANNOTATION: " ".join(sorted(roles)) or None},
                }
                self._client.patch(Node, node, {"metadata": metadata}, patch_type=PatchType.MERGE)
            return True
        return False

    def cordon(self, node: str) -> NodeState | None:
        """Cordons a Node and returns its state from before, or None if there is no such Node."""
        with self._request(f"cordon Node {node}", absent_ok=True):
            live = self._client.get(Node, node).to_dict()
            if not live["spec"].get("unschedulable"):
                cordon = {
                    "metadata": {"annotations": {DRAINED_ANNOTATION: "true"}},
                    "spec": {"unschedulable": True},
                }
                self._client.patch(Node, node, cordon)
            return node_state(live)
        return None

    def pods_to_evict(self, node: str) -> set[str]:
        """Returns the UIDs of the pods that a drain evicts from a node."""
        with self._request(f"list the pods of Node {node}"):
            return {pod["metadata"]["uid"] for pod in self._pods_on(node) if must_be_evicted(pod)}

    def drain(self, node: str, pods: Collection[str]) -> list[str]:
        """Cordons a Node and evicts these pods. Returns what is still there, so call it until nothing is."""
        state = self.cordon(node)
        if not (state and state.ready):
            return []  # no kubelet is there to confirm that a pod has stopped
        with self._request(f"drain Node {node}", absent_ok=True):
            left = [pod for pod in self._pods_on(node) if pod["metadata"]["uid"] in pods]
            return [self._evict(pod["metadata"]) for pod in left if must_be_evicted(pod)]
        return []

    def delete_node(self, node: str) -> None:
        with self._request(f"delete Node {node}", absent_ok=True):
            self._client.delete(Node, node)
            # Otherwise the tenant's admin could hold up every run with one.
            self._client.patch(Node, node, {"metadata": {"finalizers": None}}, patch_type=PatchType.MERGE)
        # Kubernetes collects these only after a minute, and until then they hold up their DaemonSets.
        with self._request(f"list the pods of Node {node}"):
            pods = [each["metadata"] for each in self._pods_on(node)]
        for pod in pods:
            with self._request(f"delete a pod of Node {node}", absent_ok=True):
                self._client.delete(Pod, pod["name"], namespace=pod["namespace"], grace_period=0)

    def _apply(self, kind: Any, manifest: Json) -> None:
        """Sends the manifest as it is, since lightkube's models drop the fields that they do not know."""
        metadata = manifest["metadata"]
        namespace = (metadata.get("namespace") or "default") if issubclass(kind, NamespacedResource) else None
        place: Json = {"name": str(metadata["name"]), "namespace": namespace}
        try:
            live = self._client.get(kind, **place).to_dict()["metadata"]
        except ApiError as error:
            if error.status.code != 404:
                raise
            live = {}
        if owners := manifests.as_if_applied(live.get("managedFields", [])):
            change = {"metadata": {"resourceVersion": live["resourceVersion"], "managedFields": owners}}
            self._client.patch(kind, obj=change, patch_type=PatchType.MERGE, **place)
        self._client.patch(
            kind,
            obj=manifest,
            patch_type=PatchType.APPLY,
            field_manager=manifests.FIELD_MANAGER,
            force=True,
            **place,
        )

    def _attachments_of(self, node: str) -> list[Json]:
        return [each for each in self._list(VolumeAttachment) if each["spec"]["nodeName"] == node]

    def _pods_on(self, node: str) -> list[Json]:
        return self._list(Pod, namespace="*", fields={"spec.nodeName": node})

    def _evict(self, pod: Json) -> str:
        """Asks a pod to leave, and returns why it is still there."""
        name, namespace = pod["name"], pod["namespace"]
        try:
            eviction: Any = Pod.Eviction.from_dict({"metadata": {"name": name, "namespace": namespace}})
            self._client.create(eviction, name=name, namespace=namespace)
        except ApiError as error:
            return f"Pod {namespace}/{name} cannot be evicted: {error.status.message}"
        return f"Pod {namespace}/{name} has not stopped yet"
