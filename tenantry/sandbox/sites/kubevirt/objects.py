"""The kinds of object in a host cluster, and helpers for their JSON."""

from typing import Any, NamedTuple

from tenantry.sandbox.kubernetes.client import Json, now


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        return "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", self.plural, name]))

    def new(self, namespace: str, name: str, /, **metadata: Any) -> Json:
        place = {"namespace": namespace} if namespace else {}
        metadata = {**metadata, **place, "name": name}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata}

    def owning(self, owner: Json) -> list[Json]:
        """Returns the owner references of something that this object controls."""
        identity = {key: owner["metadata"][key] for key in ("name", "uid")}
        flags = {"controller": True, "blockOwnerDeletion": True}
        return [{"apiVersion": self.api_version, "kind": self.name, **identity, **flags}]


KUBEVIRT = Kind("kubevirt.io/v1", "KubeVirt", "kubevirts")
VM = Kind("kubevirt.io/v1", "VirtualMachine", "virtualmachines")
VMI = Kind("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances")
DATA_VOLUME = Kind("cdi.kubevirt.io/v1beta1", "DataVolume", "datavolumes")
STORAGE_PROFILE = Kind("cdi.kubevirt.io/v1beta1", "StorageProfile", "storageprofiles")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
NODE = Kind("v1", "Node", "nodes")
POD = Kind("v1", "Pod", "pods")
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")

SUBRESOURCES = "subresources.kubevirt.io"
# The user as whom the stand-ins act.
CONTROLLER = "system:serviceaccount:kubevirt:kubevirt-controller"


def at(value: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return default if value is None else value


def place_of(thing: Json) -> tuple[str, str]:
    return thing["metadata"].get("namespace", ""), thing["metadata"]["name"]


def uid_of(thing: Json) -> str:
    return str(thing["metadata"]["uid"])


def is_leaving(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def is_owned_by(thing: Json, owner: Json) -> bool:
    return any(each["uid"] == uid_of(owner) for each in at(thing, "metadata.ownerReferences", ()))


def condition_of(thing: Json | None, kind: str) -> Json:
    return next((each for each in at(thing, "status.conditions", ()) if each["type"] == kind), {})


def holds(thing: Json | None, kind: str) -> bool:
    return condition_of(thing, kind).get("status") == "True"


def condition(thing: Json, kind: str, is_true: bool, reason: str = "", message: str = "") -> Json:
    """Returns a condition for the object. One that it has already keeps its time."""
    words = {"type": kind, "status": str(is_true), "reason": reason, "message": message}
    before = condition_of(thing, kind)
    if all(before.get(key, "") == value for key, value in words.items()):
        return before
    return {**{key: value for key, value in words.items() if value}, "lastTransitionTime": now()}


def claim_name_of(volume: Json) -> str:
    """Returns the claim behind one of a VM's volumes, or "". A DataVolume's claim has its name."""
    return str(at(volume, "dataVolume.name") or at(volume, "persistentVolumeClaim.claimName", ""))


def is_hotpluggable(volume: Json) -> bool:
    return bool(at(volume, "dataVolume.hotpluggable") or at(volume, "persistentVolumeClaim.hotpluggable"))


def has_ended(vmi: Json) -> bool:
    return at(vmi, "status.phase") in ("Succeeded", "Failed")


def run_strategy_of(vm: Json) -> str:
    return str(vm["spec"].get("runStrategy") or ("Always" if vm["spec"].get("running") else "Halted"))
