"""What the operators of KubeVirt and CDI, and an administrator, have put in a host cluster."""

import base64
import copy
from collections.abc import Iterator

from tenantry.sandbox.kubernetes import provisioner
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.sites.kubevirt.api.webhooks import WEBHOOKS
from tenantry.sandbox.sites.kubevirt.objects import (
    KUBEVIRT,
    SERVICE,
    STORAGE_CLASS,
    STORAGE_PROFILE,
    SUBRESOURCES,
    VM,
    VMI,
    Kind,
)
from tenantry.toolchain.kubevirt import VERSION

VIRT_API_NAME = "virt-api.kubevirt.svc"
# The API server asks the sandbox for this host, and nothing dials it. With any other name it would ask for
# the HTTP proxy that keeps it off the network.
VIRT_API_HOST = "localhost"
DEFINITION = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
API_SERVICE = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices")

Installed = tuple[Kind, Json]

_NAMESPACE = Kind("v1", "Namespace", "namespaces")
_SHARED_BLOCK = {"accessModes": ["ReadWriteMany"], "volumeMode": "Block"}
_OWN_BLOCK = {"accessModes": ["ReadWriteOnce"], "volumeMode": "Block"}
_OWN_FILES = {"accessModes": ["ReadWriteOnce"], "volumeMode": "Filesystem"}
# The binding mode of each class, and what its StorageProfile offers. `standard` exists already.
_CLASSES = {
    "disks": ("Immediate", [_SHARED_BLOCK, _OWN_BLOCK, _OWN_FILES]),
    "local-disks": ("WaitForFirstConsumer", [_OWN_FILES]),
    "fast": ("Immediate", [_OWN_BLOCK, _OWN_FILES]),
    "standard": (None, [_OWN_FILES]),
}
_COLUMNS = {
    VM.name: {"Status": ".status.printableStatus", "Ready": ".status.conditions[?(@.type=='Ready')].status"},
    VMI.name: {
        "Phase": ".status.phase",
        "IP": ".status.interfaces[0].ipAddress",
        "NodeName": ".status.nodeName",
    },
}
_SHORT_NAMES = {VM.name: ["vm", "vms"], VMI.name: ["vmi", "vmis"]}


def definitions(generated: list[Json]) -> Iterator[Installed]:
    """Adds what virt-operator adds to the generated schemas. It gives a VMI no status subresource."""
    for definition in copy.deepcopy(generated):
        names, (version,) = definition["spec"]["names"], definition["spec"]["versions"]
        if (kind := names["kind"]) in _COLUMNS:
            names |= {"shortNames": _SHORT_NAMES[kind], "categories": ["all"]}
            version["additionalPrinterColumns"] = [
                {"name": name, "type": "string", "jsonPath": path} for name, path in _COLUMNS[kind].items()
            ]
        if kind == VM.name:
            version["subresources"] = {"status": {}}
        yield DEFINITION, definition


def settings() -> Iterator[Installed]:
    yield _NAMESPACE, _NAMESPACE.new("", "kubevirt")
    configuration = {"developerConfiguration": {"featureGates": ["HotplugVolumes"]}}
    status = {"phase": "Deployed", "observedKubeVirtVersion": f"v{VERSION}"}
    yield (
        KUBEVIRT,
        {**KUBEVIRT.new("kubevirt", "kubevirt"), "spec": {"configuration": configuration}, "status": status},
    )
    for name, (binding, offers) in _CLASSES.items():
        if binding:
            fields = {
                "provisioner": provisioner.NAME,
                "volumeBindingMode": binding,
                "allowVolumeExpansion": True,
            }
            yield STORAGE_CLASS, {**STORAGE_CLASS.new("", name), **fields}
        status = {"storageClass": name, "provisioner": provisioner.NAME}
        yield (
            STORAGE_PROFILE,
            {**STORAGE_PROFILE.new("", name), "spec": {}, "status": {**status, "claimPropertySets": offers}},
        )


def virt_api(authority: str) -> Iterator[Installed]:
    """The Service only names the server, so the API server looks for no endpoints."""
    service, bundle = (
        {"namespace": "kubevirt", "name": "virt-api"},
        base64.b64encode(authority.encode()).decode(),
    )
    yield (
        SERVICE,
        {**SERVICE.new(*service.values()), "spec": {"type": "ExternalName", "externalName": VIRT_API_HOST}},
    )
    group = {"group": SUBRESOURCES, "version": "v1", "groupPriorityMinimum": 1000, "versionPriority": 15}
    spec = {**group, "service": service, "caBundle": bundle}
    yield API_SERVICE, {**API_SERVICE.new("", f"v1.{SUBRESOURCES}"), "spec": spec}
    for phase, is_mutating in (("Mutating", True), ("Validating", False)):
        name = f"{phase}WebhookConfiguration"
        kind = Kind("admissionregistration.k8s.io/v1", name, f"{name.lower()}s")
        webhooks = [
            {
                "name": each.name,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": f"https://{VIRT_API_HOST}:443/{each.name}", "caBundle": bundle},
                "rules": [_rule_for(each.kind)],
            }
            for each in WEBHOOKS
            if each.is_mutating == is_mutating
        ]
        yield kind, {**kind.new("", "virt-api"), "webhooks": webhooks}


def _rule_for(kind: Kind) -> Json:
    group, _, version = kind.api_version.partition("/")
    return {
        "operations": ["CREATE", "UPDATE"],
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [kind.plural],
    }
