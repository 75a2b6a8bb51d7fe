"""A hosted etcd's StatefulSet, pods and claims in the management cluster."""

import json
import re
from dataclasses import dataclass

from lightkube import ApiError
from lightkube.utils.quantity import parse_quantity

from tenantry.clients.kubernetes.objects import Json, condition_of, container_state, one_line
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.kubernetes.port_forwarding import PortForwarder
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.etcd import MemberPod, VolumeClaim, VolumeSpec, member_names
from tenantry.fleet.plan.hosted.names import hosting_namespace

_NAME = "app.kubernetes.io/name"
_MEMBER = re.compile(r"etcd-\d+")
_CLAIM_PREFIX = "data-"
_APPS = ("StatefulSet", "Deployment")
# Holds the next StatefulSet while the last one is deleted.
_DRAFT = "etcd-statefulset"
_RESTORE_ANNOTATION = "tenantry/restore"


@dataclass(frozen=True)
class MemberSet:
    """The StatefulSet."""

    replicas: int
    volume: VolumeSpec
    # The version of the servers that were released with it.
    kubernetes: str
    # Whether its controller has seen it as it is now.
    is_observed: bool


@dataclass(frozen=True)
class FoundMember:
    """What the management API says of a member, which is not asked itself."""

    name: str
    pod: MemberPod | None
    claim: VolumeClaim | None
    has_volume: bool
    is_scheduled: bool
    # Whether etcd has ended at least once in this pod.
    has_crashed: bool
    # Why it does not run, as the rest of a sentence, if that is known.
    obstacle: str


class EtcdObjects(PortForwarder):
    def __init__(self, kubeconfig: str, tenant: str) -> None:
        super().__init__(kubeconfig)
        self.namespace = hosting_namespace(tenant)

    def member_set(self) -> MemberSet | None:
        if not (found := self.get(self._like("StatefulSet", "etcd"))):
            return None
        metadata = found["metadata"]
        return MemberSet(
            found["spec"]["replicas"],
            _volume_spec(found["spec"]["volumeClaimTemplates"][0]),
            metadata.get("annotations", {}).get("tenantry/kubernetes", ""),
            found.get("status", {}).get("observedGeneration") == metadata["generation"],
        )

    def members(self, count: int) -> list[FoundMember]:
        stateful_set = self.get(self._like("StatefulSet", "etcd")) or {}
        pods = self._by_name("Pod", labelSelector=f"{_NAME}=etcd")
        claims = {
            name.removeprefix(_CLAIM_PREFIX): each
            for name, each in self._by_name("PersistentVolumeClaim").items()
        }
        wanted = member_names(max(count, stateful_set.get("spec", {}).get("replicas", 0)))
        names = sorted(filter(_MEMBER.fullmatch, {*wanted, *pods, *claims}))
        return [_found(name, pods.get(name), claims.get(name), stateful_set) for name in names]

    def servers_generation(self) -> int:
        """Returns a number that grows with each change of the API servers' Deployment."""
        found = self.get(self._like("Deployment", "api-server"))
        return int(found["metadata"]["generation"]) if found else 0

    def delete_pod(self, member: str, pod: MemberPod) -> None:
        self._delete("Pod", member, pod.uid)

    def delete_claim(self, member: str, claim: VolumeClaim) -> None:
        """The claim stays until its pod is gone. The StatefulSet then makes a new one."""
        self._delete("PersistentVolumeClaim", _CLAIM_PREFIX + member, claim.uid)

    def grow_claim(self, member: str, size: int) -> None:
        change = {"spec": {"resources": {"requests": {"storage": str(size)}}}}
        self.patch(self._like("PersistentVolumeClaim", _CLAIM_PREFIX + member), change)

    def mark_claim(self, member: str, claim: VolumeClaim, restore: str) -> None:
        change = {"metadata": {"uid": claim.uid, "annotations": {_RESTORE_ANNOTATION: restore}}}
        self.patch(self._like("PersistentVolumeClaim", _CLAIM_PREFIX + member), change)

    def scale(self, replicas: int) -> None:
        self.patch(self._like("StatefulSet", "etcd"), {"spec": {"replicas": replicas}})

    def restart_clients(self) -> None:
        """Deletes the pods of the servers that keep what they have read."""
        selector = f"{_NAME} in (api-server,controller-manager,scheduler)"
        for name, pod in self._by_name("Pod", labelSelector=selector).items():
            self._delete("Pod", name, pod["metadata"]["uid"])

    def draft_member_set(self, volume: VolumeSpec) -> None:
        """Stores a copy of the StatefulSet that makes such claims, which no update can give it."""
        if not (live := self.get(self._like("StatefulSet", "etcd"))):
            return
        claim = live["spec"]["volumeClaimTemplates"][0]["spec"]
        claim["resources"]["requests"]["storage"] = str(volume.size)
        claim["storageClassName"] = volume.storage_class or None
        kept = {key: live["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
        draft = {**self._like("StatefulSet", "etcd"), "metadata": kept, "spec": live["spec"]}
        data = {"replaces": live["metadata"]["uid"], "statefulSet": json.dumps(draft)}
        self.create({**self._like("ConfigMap", _DRAFT), "data": data})

    def apply_draft(self) -> None:
        """Replaces the StatefulSet by its draft, if there is one, and leaves its pods running."""
        if not (draft := self.get(self._like("ConfigMap", _DRAFT))):
            return
        former = draft["data"]["replaces"]
        self._delete("StatefulSet", "etcd", former, propagationPolicy="Orphan")
        if not (live := self.get(self._like("StatefulSet", "etcd"))):
            self.create(json.loads(draft["data"]["statefulSet"]))
        elif live["metadata"]["uid"] == former:
            raise TemporaryError("the former StatefulSet is still being deleted")
        self._delete("ConfigMap", _DRAFT, draft["metadata"]["uid"])

    def _like(self, kind: str, name: str) -> Json:
        metadata = {"name": name, "namespace": self.namespace}
        return {"apiVersion": _version_of(kind), "kind": kind, "metadata": metadata}

    def _by_name(self, kind: str, **selectors: str) -> dict[str, Json]:
        found = self.objects(_version_of(kind), kind, self.namespace, **selectors)
        return {each["metadata"]["name"]: each for each in found}

    def _delete(self, kind: str, name: str, uid: str, **options: str) -> None:
        """Deletes the very object that was seen, and no successor of its name."""
        with self._request(f"delete {kind} {self.namespace}/{name}"):
            try:
                body = {"preconditions": {"uid": uid}, **options}
                self._send("DELETE", self._path(self._like(kind, name)), json=body)
            except ApiError as error:
                if error.status.code != 409:
                    raise


def has_outdated_member(management: PlainObjects, namespace: str) -> bool:
    metadata = {"name": "etcd", "namespace": namespace}
    stateful_set = management.get({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata})
    pods = management.objects("v1", "Pod", namespace, labelSelector=f"{_NAME}=etcd")
    members = (each for each in pods if _MEMBER.fullmatch(each["metadata"]["name"]))
    return stateful_set is not None and any(_is_outdated(each, stateful_set) for each in members)


def _version_of(kind: str) -> str:
    return "apps/v1" if kind in _APPS else "v1"


def _is_outdated(pod: Json, stateful_set: Json) -> bool:
    """Says whether a member runs another revision than its StatefulSet has."""
    revision = stateful_set.get("status", {}).get("updateRevision")
    return revision not in (None, pod["metadata"]["labels"].get("controller-revision-hash"))


def _found(name: str, pod: Json | None, claim: Json | None, stateful_set: Json) -> FoundMember:
    phase = (claim or {}).get("status", {}).get("phase")
    etcd: Json = next(iter((pod or {}).get("status", {}).get("containerStatuses", ())), {})
    has_crashed = any("terminated" in etcd.get(key, {}) for key in ("state", "lastState"))
    return FoundMember(
        name,
        pod=MemberPod(
            pod["metadata"]["uid"],
            is_prepared=condition_of(pod, "Initialized").get("status") == "True",
            is_ready=condition_of(pod, "Ready").get("status") == "True",
            is_outdated=_is_outdated(pod, stateful_set),
            has_ended=has_crashed and "running" not in etcd["state"],
            is_deleted="deletionTimestamp" in pod["metadata"],
        )
        if pod
        else None,
        claim=VolumeClaim(
            claim["metadata"]["uid"],
            _volume_spec(claim),
            is_deleted="deletionTimestamp" in claim["metadata"],
            restore=claim["metadata"].get("annotations", {}).get(_RESTORE_ANNOTATION, ""),
        )
        if claim
        else None,
        has_volume=bool(claim and claim["spec"].get("volumeName") and phase != "Lost"),
        is_scheduled=bool(pod and pod["spec"].get("nodeName")),
        has_crashed=has_crashed,
        obstacle=_obstacle(name, pod, phase),
    )


def _obstacle(name: str, pod: Json | None, claim_phase: str | None) -> str:
    if claim_phase == "Lost":
        return f"has lost its volume. Delete the claim {_CLAIM_PREFIX}{name}, and then the pod"
    if pod is None:
        return "has no pod"
    if "deletionTimestamp" in pod["metadata"]:
        return "is being stopped"
    if not pod["spec"].get("nodeName"):
        reason = one_line(condition_of(pod, "PodScheduled").get("message", ""))
        return f"has no node: {reason}" if reason else "has no node yet"
    is_prepared = condition_of(pod, "Initialized").get("status") == "True"
    containers = pod.get("status", {}).get(
        "containerStatuses" if is_prepared else "initContainerStatuses", ()
    )
    for each in map(container_state, containers):
        causes = [*filter(None, [each.waiting_reason, each.last_exit])]
        if causes and each.running_seconds is None:
            return f"does not run {each.name}: {'; '.join(causes)}"
    return ""


def _volume_spec(claim: Json) -> VolumeSpec:
    size = parse_quantity(claim["spec"]["resources"]["requests"]["storage"])
    return VolumeSpec(int(size or 0), claim["spec"].get("storageClassName") or "")
