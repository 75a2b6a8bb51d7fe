"""Who may do what in Proxmox: the shared roles, the provisioner's rights, and each controller's."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

PARENT_POOL = "tenantry"
CONTROLLER_GROUP = "tenantry-controllers"
PROVISIONER_GROUP = "tenantry-provisioners"
PROVISIONER = "tenantry@pve"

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
    "TenantryCCM": ("VM.Audit",),
    # Never add VM.Allocate or VM.PowerMgmt: with them, a forged volume handle destroys a VM.
    "TenantryCSI": ("VM.Audit", "VM.Config.Disk"),
    "TenantryCSIVolumes": ("Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"),
}


@dataclass(frozen=True)
class Right:
    path: str
    role: str


@dataclass(frozen=True)
class Identity:
    """The user of one of a tenant's controllers. Its token gets the same rights."""

    controller: str
    user: str
    rights: tuple[Right, ...]


def pool_id(tenant: str) -> str:
    return f"{PARENT_POOL}/{tenant}"


def storage_id(tenant: str) -> str:
    return f"tenantry-{tenant}"


def mark(tenant: str) -> str:
    """The first line of a VM's description, and a user's comment. Nothing without it is touched."""
    return f"Managed by Tenantry for tenant {tenant}."


def bears_mark(description: str, tenant: str) -> bool:
    return description.partition("\n")[0].strip() == mark(tenant)


def identity(tenant: str, controller: str) -> Identity:
    pool, storage = f"/pool/{pool_id(tenant)}", f"/storage/{storage_id(tenant)}"
    rights = {
        "ccm": (Right(pool, "TenantryCCM"),),
        "csi": (Right(pool, "TenantryCSI"), Right(storage, "TenantryCSIVolumes")),
    }
    return Identity(controller, f"tenantry-{tenant}-{controller}@pve", rights[controller])


def provisioner_rights(bridges: Iterable[str]) -> list[Right]:
    return [
        Right(f"/pool/{PARENT_POOL}", "TenantryPools"),
        Right("/storage", "TenantryStorage"),
        Right("/access/realm/pve", "TenantryRealm"),
        Right(f"/access/groups/{CONTROLLER_GROUP}", "TenantryUsers"),
        Right("/nodes", "TenantryHosts"),
        *(Right(f"/sdn/zones/localnetwork/{bridge}", "TenantryNetwork") for bridge in sorted(set(bridges))),
    ]


def setup_script(bridges: Iterable[str], images: str, username: str | None) -> str:
    def pveum(*words: str) -> str:
        return shlex.join(["pveum", *words])

    if username:
        login = [pveum("user", "modify", username, "--groups", PROVISIONER_GROUP, "--append", "1")]
    else:
        login = [
            pveum("user", "add", PROVISIONER, "--groups", PROVISIONER_GROUP),
            f"# The secret is shown once. The site's token is {PROVISIONER}!provisioner=SECRET",
            pveum("user", "token", "add", PROVISIONER, "provisioner", "--privsep", "0"),
        ]
    lines = [
        "# Run once, as root, on any host of the cluster (Proxmox VE 8.4 or 9).",
        f"# Also add Import to the content of storage {images} (Datacenter > Storage).",
        "",
        "# Roles, for the provisioner and for the tenants' controllers",
        *(pveum("role", "add", role, "--privs", ",".join(privileges)) for role, privileges in ROLES.items()),
        "",
        "# Where the tenants' pools and users go",
        pveum("pool", "add", PARENT_POOL),
        pveum("group", "add", CONTROLLER_GROUP),
        "",
        "# The provisioner",
        pveum("group", "add", PROVISIONER_GROUP),
        *(
            pveum("acl", "modify", right.path, "--roles", right.role, "--groups", PROVISIONER_GROUP)
            for right in provisioner_rights(bridges)
        ),
        *login,
    ]
    return "\n".join(lines) + "\n"
