"""The Pulumi types of a KubeVirt tenant, and what a stack's state holds in them."""

import base64
import json
from collections.abc import Sequence

from tenantry.sites.cloud.plan.marks import SERIAL, Mark
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.objects import Kind
from tenantry.sites.state import ResourceType, SiteState, StoredResource

NAMESPACE = "tenantry:kubevirt:Namespace"
POWER = "tenantry:kubevirt:Power"
KINDS = {each.pulumi_type: each for each in objects.DECLARED}
RESOURCE_TYPES = {
    **{token: ResourceType(kind.name) for token, kind in KINDS.items()},
    NAMESPACE: ResourceType("Namespace", is_critical=True, bookkeeping_fields=("serial",)),
    POWER: ResourceType("Power"),
    objects.VM.pulumi_type: ResourceType(objects.VM.name, is_machine=True, is_critical=True),
}


def objects_in(resources: Sequence[StoredResource]) -> dict[str, tuple[Kind, str]]:
    """Returns the kind and name of each object in the host cluster, by its URN."""
    return {
        each.urn: (KINDS[each.type], each.id.rpartition("/")[2])
        for each in resources
        if each.type in KINDS and "$tenantry:kubevirt:" in each.urn
    }


def host_identity_in(resources: Sequence[StoredResource]) -> str | None:
    return next((str(each.outputs["host_identity"]) for each in resources if each.type == NAMESPACE), None)


def read(resources: Sequence[StoredResource]) -> SiteState:
    stored = objects_in(resources)
    tokens = {each.name: _token_in(each) for each in resources if each.urn in stored}
    return SiteState(
        record=next((_record_in(each) for each in resources if each.type == NAMESPACE), ""),
        machines={urn: name for urn, (kind, name) in stored.items() if kind == objects.VM},
        tokens={name: token for name, token in tokens.items() if token},
    )


def _record_in(namespace: StoredResource) -> str:
    labels = {**namespace.outputs["labels"], SERIAL: str(int(namespace.outputs["serial"]))}
    return Mark.of(labels, "the state's labels").encode()


def _token_in(resource: StoredResource) -> str:
    """Returns nothing for any other object, or if the stack was exported without its secrets."""
    data = json.loads((resource.outputs.get("data") or {}).get("plaintext") or "{}")
    return base64.b64decode(token).decode() if isinstance(token := data.get("token"), str) else ""
