"""Defines who may do what in Proxmox: the shared roles, and the rights of the provisioner and controllers."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS

PARENT_POOL = "tenantry"
CONTROLLER_GROUP = "tenantry-controllers"
PROVISIONER_GROUP = "tenantry-provisioners"
PROVISIONER = "tenantry@pve"
PREVIEWER = "tenantry-preview@pve"
PREVIEW_ROLE = "TenantryPreview"
CPU_ROLE = "TenantryCPU"
DEVICE_ROLE = "TenantryDevices"
DEVICE_PREVIEW_ROLE = "TenantryDevicesPreview"
# Before it, a custom CPU model takes only Sys.Audit on /nodes.
FIRST_WITH_CPU_MAPPINGS = (9, 2)

CONTROLLERS = ("ccm", "csi")

_VM_CONFIG = ("CDROM", "CPU", "Cloudinit", "Disk", "HWType", "Memory", "Network", "Options")

# Every privilege here exists under the same name on Proxmox 8.4 and 9.
ROLES = {
    "TenantryPools": (
        "Pool.Allocate",
        "Pool.Audit",
        "VM.Allocate",
        "VM.Audit",
        "VM.PowerMgmt",
        *(f"VM.Config.{part}" for part in _VM_CONFIG),
    ),
    "TenantryStorage": (
        "Datastore.Allocate",
        "Datastore.AllocateSpace",
        "Datastore.AllocateTemplate",
        "Datastore.Audit",
    ),
    "TenantryRealm": ("Realm.AllocateUser",),
    "TenantryUsers": ("User.Modify",),
    "TenantryHosts": ("Sys.AccessNetwork", "Sys.Audit"),
    "TenantryNetwork": ("SDN.Use",),
    "TenantryBridges": ("SDN.Audit",),
    "TenantryAudit": ("Sys.Audit",),
    CPU_ROLE: ("Mapping.Use",),
    DEVICE_ROLE: ("Mapping.Use",),
    DEVICE_PREVIEW_ROLE: ("Mapping.Audit",),
    PREVIEW_ROLE: ("Datastore.Audit", "Pool.Audit", "SDN.Audit", "Sys.Audit", "VM.Audit"),
    "TenantryCCM": ("VM.Audit",),
    # Never add VM.Allocate or VM.PowerMgmt: with them, a forged volume handle destroys a VM.
    "TenantryCSI": ("VM.Audit", "VM.Config.Disk"),
    "TenantryCSIVolumes": ("Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"),
}


@dataclass(frozen=True)
class Right:
    path: str
    role: str
    propagates: bool = True


POOLS = Right(f"/pool/{PARENT_POOL}", "TenantryPools")
STORAGE = Right("/storage", "TenantryStorage")
REALM = Right("/access/realm/pve", "TenantryRealm")
USERS = Right(f"/access/groups/{CONTROLLER_GROUP}", "TenantryUsers")
HOSTS = Right("/nodes", "TenantryHosts")
# A bridge that is hidden hides the host's address on it.
BRIDGES = Right("/sdn/zones/localnetwork", "TenantryBridges")
AUDITS = (Right("/", "TenantryAudit", propagates=False), Right("/access", "TenantryAudit", propagates=False))


@dataclass(frozen=True)
class Identity:
    """The user of one of a tenant's controllers. Its token gets the same rights."""

    controller: str
    user: str
    rights: tuple[Right, ...]

    def token(self, generation: int) -> str:
        return f"{self.user}!g{generation}"


def pool_id(tenant: str) -> str:
    return f"{PARENT_POOL}/{tenant}"


def storage_id(tenant: str, volume_class: str = DEFAULT_CLASS) -> str:
    """Names the storage of one of a tenant's volume classes. No tenant's name has a dot."""
    return f"tenantry-{tenant}" + ("" if volume_class == DEFAULT_CLASS else f".{volume_class}")


def is_storage_of(tenant: str, storage: str) -> bool:
    return storage.partition(".")[0] == storage_id(tenant)


def mark(tenant: str) -> str:
    """Returns the first line of a VM's description, and a user's comment. Nothing without it is touched."""
    return f"Managed by Tenantry for tenant {tenant}."


def bears_mark(description: str, tenant: str) -> bool:
    return description.partition("\n")[0].strip() == mark(tenant)


def identity(tenant: str, controller: str, storages: Iterable[str] = ()) -> Identity:
    """Returns a controller's user. `storages` are the tenant's own; if it has none, its first is assumed."""
    pool = f"/pool/{pool_id(tenant)}"
    volumes = (
        Right(f"/storage/{each}", "TenantryCSIVolumes", False)
        for each in sorted(storages) or [storage_id(tenant)]
    )
    rights = {
        "ccm": (Right(pool, "TenantryCCM", False),),
        "csi": (Right(pool, "TenantryCSI", False), *volumes),
    }
    return Identity(controller, f"tenantry-{tenant}-{controller}@pve", rights[controller])


def provisioner_rights(networks: Iterable[str]) -> list[Right]:
    """Returns the rights that the provisioner needs. `networks` are ACL paths."""
    return [POOLS, STORAGE, REALM, USERS, HOSTS, BRIDGES, *AUDITS, *map(network_right, sorted(set(networks)))]


def previewer_rights() -> list[Right]:
    """Returns read-only rights on the provisioner's paths."""
    everywhere = (POOLS, STORAGE, USERS, HOSTS, *AUDITS, Right("/sdn/zones", ""))
    return [Right(right.path, PREVIEW_ROLE, right.propagates) for right in everywhere]


def cpu_right(cpu_type: str) -> Right | None:
    """Returns the right to a custom CPU model, or None for a built-in type."""
    model = cpu_type.removeprefix("custom-")
    return None if model == cpu_type else Right(f"/mapping/cpu/{model}", CPU_ROLE)


def device_right(mapping: str, role: str = DEVICE_ROLE) -> Right:
    return Right(f"/mapping/pci/{mapping}", role)


def network_right(path: str) -> Right:
    return Right(path, "TenantryNetwork")


def network_path(zone: str | None, *below: object) -> str:
    """Returns the ACL path of a zone, bridge or VLAN. A plain bridge is in the zone `localnetwork`."""
    return "/".join(map(str, filter(None, ["/sdn/zones", zone or "localnetwork", *below])))


def pveum(*words: str) -> str:
    return shlex.join(["pveum", *words])


def grant_command(right: Right, *holders: str) -> str:
    """Returns the command that grants a right. `holders` are options, such as --groups NAME."""
    depth = () if right.propagates else ("--propagate", "0")
    return pveum("acl", "modify", right.path, "--roles", right.role, *holders, *depth)
