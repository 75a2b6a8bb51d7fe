"""The pods that KubeVirt and CDI make, with what a quota, Pod Security, the scheduler and a selector see."""

import hashlib
from collections.abc import Collection, Sequence

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.kubernetes.quantities import MIB, amount
from tenantry.sandbox.sites.kubevirt.admission.defaults import vcpus_of
from tenantry.sandbox.sites.kubevirt.objects import (
    CLAIM,
    POD,
    VMI,
    at,
    claim_name_of,
    is_hotpluggable,
    place_of,
    uid_of,
)

LAUNCHER = "virt-launcher"
IMPORTER = "cdi-importer"
CREATED_BY = "kubevirt.io/created-by"
SCHEDULABLE = {"kubevirt.io/schedulable": "true"}
# Keeps all other pods of the management cluster off the hosts.
HOST_TAINT = {"key": "sandbox.tenantry/virtualization", "effect": "NoSchedule"}

_CPU_ALLOCATION_RATIO = 10
# Of five processes, an I/O thread and the video memory.
_FIXED_OVERHEAD = (220 + 8 + 32) * MIB
_USER = {"runAsUser": 107, "runAsNonRoot": True}
_CONFINED = {**_USER, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_SECCOMP = {"seccompProfile": {"type": "RuntimeDefault"}}
_PASSED_ON = (
    "affinity",
    "topologySpreadConstraints",
    "priorityClassName",
    "schedulerName",
    "dnsPolicy",
    "dnsConfig",
)


def launcher_name(vmi: Json) -> str:
    return f"{LAUNCHER}-{vmi['metadata']['name']}-{uid_of(vmi)[:5]}"


def hostname_of(vmi: Json) -> str:
    return str(vmi["spec"].get("hostname") or vmi["metadata"]["name"].partition(".")[0][:63])


def launcher(vmi: Json, quota_keys: Collection[str]) -> Json:
    """It has no seccomp profile, as KubeVirt's default is, so Pod Security's `restricted` refuses it."""
    spec = vmi["spec"]
    own = {"kubevirt.io": LAUNCHER, CREATED_BY: uid_of(vmi), "vm.kubevirt.io/name": hostname_of(vmi)}
    pod = POD.new(
        vmi["metadata"]["namespace"],
        launcher_name(vmi),
        labels={**at(vmi, "metadata.labels", {}), **own},
        annotations={**at(vmi, "metadata.annotations", {}), "kubevirt.io/domain": vmi["metadata"]["name"]},
        ownerReferences=VMI.owning(vmi),
    )
    container = {
        "name": "compute",
        "image": f"kubevirt/{LAUNCHER}:v1.6.0",
        "resources": _launcher_resources(spec, quota_keys),
        "securityContext": {**_CONFINED, "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}},
    }
    volumes = [each for each in spec.get("volumes", ()) if not is_hotpluggable(each)]
    secrets = [
        {"name": f"{each['name']}-udata", "secret": {"secretName": name}}
        for each in volumes
        if (
            name := at(each, "cloudInitNoCloud.secretRef.name")
            or at(each, "cloudInitConfigDrive.secretRef.name")
        )
    ]
    pod["spec"] = _spec(container, list(filter(None, map(claim_name_of, volumes))), "Never")
    pod["spec"]["volumes"] += secrets
    pod["spec"]["nodeSelector"] = {**spec.get("nodeSelector", {}), **SCHEDULABLE}
    pod["spec"]["tolerations"] += spec.get("tolerations", ())
    pod["spec"] |= {"hostname": hostname_of(vmi), **{key: spec[key] for key in _PASSED_ON if key in spec}}
    return pod


def attachment(launcher_pod: Json, claims: Sequence[str]) -> Json:
    """Brings the claims of hot-plugged volumes to the launcher's host. Another set gets another pod."""
    digest = hashlib.sha256(repr([uid_of(launcher_pod), *sorted(claims)]).encode()).hexdigest()
    pod = POD.new(
        launcher_pod["metadata"]["namespace"],
        f"hp-volume-{digest[:8]}",
        labels={"kubevirt.io": "hotplug-disk"},
        ownerReferences=POD.owning(launcher_pod),
    )
    container = {
        "name": "hotplug-disk",
        "image": "kubevirt/container-disk:v1.6.0",
        "resources": {"requests": {"cpu": "10m", "memory": "2M"}, "limits": {"cpu": "100m", "memory": "80M"}},
        "securityContext": {**_CONFINED, **_SECCOMP},
    }
    pod["spec"] = _spec(container, claims, "Always")
    pod["spec"]["nodeSelector"] = {"kubernetes.io/hostname": launcher_pod["spec"]["nodeName"]}
    return pod


def importer(claims: Sequence[Json], url: str) -> Json:
    """Fills the first of the claims, with a blank disk if there is no URL."""
    namespace, name = place_of(claims[0])
    pod = POD.new(
        namespace,
        f"importer-{name}",
        labels={"app": "containerized-data-importer", "cdi.kubevirt.io": "importer"},
        ownerReferences=CLAIM.owning(claims[0]),
    )
    container = {
        "name": "importer",
        "image": f"kubevirt/{IMPORTER}:v1.62.0",
        "env": [{"name": "IMPORTER_ENDPOINT", "value": url}],
        "resources": {
            "requests": {"cpu": "100m", "memory": "60M"},
            "limits": {"cpu": "750m", "memory": "600M"},
        },
        "securityContext": {**_CONFINED, **_SECCOMP},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod["spec"] = _spec(container, [each["metadata"]["name"] for each in claims], "OnFailure")
    return pod


def _spec(container: Json, claims: Sequence[str], restart_policy: str) -> Json:
    return {
        "containers": [container],
        "volumes": [
            {"name": f"disk-{index}", "persistentVolumeClaim": {"claimName": name}}
            for index, name in enumerate(claims)
        ],
        "restartPolicy": restart_policy,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {**_USER, "fsGroup": 107},
        "nodeSelector": SCHEDULABLE,
        "tolerations": [HOST_TAINT],
    }


def _launcher_resources(spec: Json, quota_keys: Collection[str]) -> Json:
    """A quota on limits makes KubeVirt set them: all the vCPUs, and twice the memory."""
    resources, vcpus = spec["domain"]["resources"], vcpus_of(spec)
    requests, limits = dict(resources["requests"]), dict(resources.get("limits", {}))
    memory = int(amount(requests["memory"]))
    overhead = memory // 512 + _FIXED_OVERHEAD + vcpus * 8 * MIB
    memory += 0 if resources.get("overcommitGuestOverhead") else overhead
    requests = {"cpu": f"{vcpus * 1000 // _CPU_ALLOCATION_RATIO}m", **requests, "memory": str(memory)}
    if "memory" in limits:
        limits["memory"] = str(int(amount(limits["memory"])) + overhead)
    automatic = {"cpu": str(vcpus), "memory": str(2 * memory)}
    limits = {**{name: v for name, v in automatic.items() if f"limits.{name}" in quota_keys}, **limits}
    return {"requests": requests, "limits": limits}
