"""The Pulumi types of a Proxmox tenant, and what a stack's state holds in them."""

from collections.abc import Sequence

from tenantry.sites.proxmox.plan import ledger
from tenantry.sites.state import ResourceType, SiteState, StoredResource

_VM = "proxmoxve:index/vmLegacy:VmLegacy"
_IMAGE = "proxmoxve:download/file:File"
_ACL = "proxmoxve:index/acl:Acl"
_FIREWALL = "tenantry:proxmox:Firewall"
_POOL = "tenantry:proxmox:Pool"
_TOKEN = "tenantry:proxmox:Token"

RESOURCE_TYPES = {
    _VM: ResourceType("VM", is_machine=True, is_critical=True),
    _IMAGE: ResourceType("Image", top_level_names="talos(-[0-9a-f]{8})?(-on-.+)?"),
    _ACL: ResourceType("ACL"),
    _FIREWALL: ResourceType("Firewall"),
    _POOL: ResourceType("Pool", is_critical=True, bookkeeping_fields=("serial",)),
    _TOKEN: ResourceType("Token"),
    "tenantry:proxmox:SiteGuard": ResourceType("Guard"),
    "tenantry:proxmox:Storage": ResourceType("Storage", is_critical=True),
    "tenantry:proxmox:User": ResourceType("User"),
}


def read(resources: Sequence[StoredResource]) -> SiteState:
    def of_type(*types: str) -> list[StoredResource]:
        return [each for each in resources if each.type in types]

    tokens = filter(None, (token.secret_output("value") for token in of_type(_TOKEN)))
    return SiteState(
        record=next(map(_record_in, of_type(_POOL)), ""),
        machines={each.urn: each.name for each in of_type(_VM, _FIREWALL)},
        tokens=dict(token.split("=", 1) for token in tokens),
        refresh_before_destroy=[each.urn for each in of_type(_VM, _IMAGE, _ACL)],
    )


def vms_in(resources: Sequence[StoredResource]) -> list[StoredResource]:
    return [each for each in resources if each.type == _VM]


def images_in(resources: Sequence[StoredResource]) -> list[StoredResource]:
    return [each for each in resources if each.type == _IMAGE]


def _record_in(pool: StoredResource) -> str:
    stored = ledger.decode(pool.outputs["ledger"], pool.outputs["tenant"])
    return stored.with_fields(serial=int(pool.outputs.get("serial", 0))).encode()
