"""CDI's DataVolume controller and its import populator, which is how CDI fills a volume of a CSI driver.

The image goes into a second claim, the prime one, by way of a third, the scratch one. The prime claim's
volume is then bound to the DataVolume's own claim. A quota counts all three.
"""

import math
from dataclasses import dataclass

from tenantry.sandbox.kubernetes.client import Json, KubernetesError
from tenantry.sandbox.kubernetes.quantities import MIB, amount
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import (
    CLAIM,
    DATA_VOLUME,
    POD,
    STORAGE_CLASS,
    STORAGE_PROFILE,
    VOLUME,
    at,
    condition,
    is_leaving,
    place_of,
    uid_of,
)
from tenantry.sandbox.sites.kubevirt.operators import pod_specs

_FILESYSTEM_OVERHEAD = 0.055
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


@dataclass(frozen=True)
class _Progress:
    phase: str
    # Why the claim is not bound, and why the importer does not run: each a reason and a message.
    unbound: tuple[str, str] | None = None
    stopped: tuple[str, str] | None = ("", "")


class _InvalidClaimError(Exception):
    """No claim can be made from the DataVolume's spec."""


def is_usable(data_volume: Json | None) -> bool:
    """One that waits for its first consumer is filled only once a pod asks for it."""
    return at(data_volume, "status.phase") in ("Succeeded", "PendingPopulation")


async def sync(cluster: HostCluster, data_volume: Json) -> None:
    if is_leaving(data_volume):
        return
    try:
        progress = await _advance(cluster, data_volume)
    except _InvalidClaimError as error:
        progress = _Progress("", ("ErrClaimNotValid", str(error)))
    except KubernetesError as error:
        if "exceeded quota" not in str(error):
            raise
        progress = _Progress("Pending", ("ErrExceededQuota", str(error)))
    name, is_done = data_volume["metadata"]["name"], progress.phase == "Succeeded"
    bound = progress.unbound or ("Bound", f"PVC {name} Bound")
    status = {
        "claimName": name,
        "phase": progress.phase,
        "progress": "100.0%" if is_done else "N/A",
        "conditions": [
            condition(data_volume, "Bound", not progress.unbound, *bound),
            condition(data_volume, "Ready", is_done),
            condition(data_volume, "Running", not progress.stopped, *progress.stopped or ("Pod is running",)),
        ],
    }
    await cluster.set_status(DATA_VOLUME, data_volume, status)


async def _advance(cluster: HostCluster, data_volume: Json) -> _Progress:
    namespace, name = place_of(data_volume)
    source = data_volume["spec"].get("source", {})
    if not source.keys() & {"http", "blank"}:
        raise _InvalidClaimError("only the sources http and blank are simulated")
    claim = cluster.find(CLAIM, namespace, name) or await cluster.create(CLAIM, _claim(cluster, data_volume))
    prime = f"prime-{uid_of(claim)}"
    if claim["status"]["phase"] == "Bound":
        await cluster.delete(POD, cluster.find(POD, namespace, f"importer-{prime}"))
        for each in (prime, f"{prime}-scratch"):
            await cluster.delete(CLAIM, cluster.find(CLAIM, namespace, each))
        return _Progress("Succeeded", stopped=("Completed", "Import Complete"))
    pending = "Pending", f"PVC {name} Pending"
    if _waits_for_a_consumer(cluster, claim):
        return _Progress("PendingPopulation", pending)
    names = [prime, f"{prime}-scratch"] if "http" in source else [prime]
    claims = [
        cluster.find(CLAIM, namespace, each) or await cluster.create(CLAIM, _twin(claim, each))
        for each in names
    ]
    wanted = pod_specs.importer(claims, at(source, "http.url", ""))
    pod = cluster.find(POD, *place_of(wanted)) or await cluster.create(POD, wanted)
    if pod["status"]["phase"] == "Pending":
        return _Progress("ImportScheduled", pending)
    if pod["status"]["phase"] == "Succeeded":
        await _rebind(cluster, claims[0], claim)
    elif failure := at(pod["status"]["containerStatuses"][0], "lastState.terminated.message"):
        return _Progress("ImportInProgress", pending, ("Error", failure))
    return _Progress("ImportInProgress", pending, None)


def _waits_for_a_consumer(cluster: HostCluster, claim: Json) -> bool:
    storage_class = cluster.find(STORAGE_CLASS, "", claim["spec"].get("storageClassName", ""))
    is_lazy = at(storage_class, "volumeBindingMode") == "WaitForFirstConsumer"
    return is_lazy and _SELECTED_NODE not in at(claim, "metadata.annotations", {})


async def _rebind(cluster: HostCluster, prime: Json, claim: Json) -> None:
    volume = cluster.find(VOLUME, "", prime["spec"].get("volumeName", ""))
    if volume and volume["spec"]["claimRef"]["uid"] != uid_of(claim):
        reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        spec = {**volume["spec"], "claimRef": reference}
        await cluster.replace(VOLUME, {**volume, "spec": spec})


def _claim(cluster: HostCluster, data_volume: Json) -> Json:
    labels = {**at(data_volume, "metadata.labels", {}), "app": "containerized-data-importer"}
    claim = CLAIM.new(*place_of(data_volume), labels=labels, ownerReferences=DATA_VOLUME.owning(data_volume))
    populator = {
        "apiGroup": "cdi.kubevirt.io",
        "kind": "VolumeImportSource",
        "name": f"volume-import-source-{uid_of(data_volume)}",
    }
    spec = data_volume["spec"].get("pvc") or _rendered(cluster, data_volume["spec"]["storage"])
    return {**claim, "spec": {**spec, "dataSourceRef": populator}}


def _rendered(cluster: HostCluster, asked: Json) -> Json:
    """Fills in what `storage` leaves out from the class's profile, and adds room for a file system."""
    defaults = [
        each["metadata"]["name"]
        for each in cluster.all(STORAGE_CLASS)
        if at(each, "metadata.annotations", {}).get(_DEFAULT_CLASS) == "true"
    ]
    name = asked.get("storageClassName") or next(iter(defaults), "")
    offers = at(cluster.find(STORAGE_PROFILE, "", name), "status.claimPropertySets", ())
    fitting = (each for each in offers if all(asked.get(key, each[key]) == each[key] for key in each))
    spec = {**next(fitting, {}), **asked, "storageClassName": name}
    if not spec.get("accessModes"):
        lacking = f"StorageProfile {name}" if cluster.find(STORAGE_CLASS, "", name) else "a storage class"
        raise _InvalidClaimError(f"the spec is missing accessMode, and cannot get it from {lacking}")
    if spec.get("volumeMode") != "Block":
        aligned = math.ceil(amount(spec["resources"]["requests"]["storage"]) / MIB) * MIB
        spec["resources"] = {"requests": {"storage": str(math.ceil(aligned / (1 - _FILESYSTEM_OVERHEAD)))}}
    return spec


def _twin(claim: Json, name: str) -> Json:
    host = {k: v for k, v in at(claim, "metadata.annotations", {}).items() if k == _SELECTED_NODE}
    twin = CLAIM.new(
        claim["metadata"]["namespace"], name, annotations=host, ownerReferences=CLAIM.owning(claim)
    )
    copied = claim["spec"].keys() & {"accessModes", "resources", "storageClassName", "volumeMode"}
    return {**twin, "spec": {key: claim["spec"][key] for key in copied}}
