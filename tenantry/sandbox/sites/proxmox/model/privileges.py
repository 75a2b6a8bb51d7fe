"""Lists the privileges and built-in roles of each Proxmox version."""

_GROUPS = {
    "VM": "Allocate Audit Backup Clone Console Migrate PowerMgmt Snapshot Snapshot.Rollback",
    "VM.Config": "CDROM CPU Cloudinit Disk HWType Memory Network Options",
    "Datastore": "Allocate AllocateSpace AllocateTemplate Audit",
    "Pool": "Allocate Audit",
    "Sys": "Audit Console Syslog Modify PowerMgmt Incoming AccessNetwork",
    "SDN": "Allocate Audit Use",
    "Mapping": "Audit Modify Use",
    "User": "Modify",
    "Group": "Allocate",
    "Realm": "Allocate AllocateUser",
    "Permissions": "Modify",
}
_AGENT = ("Audit", "FileRead", "FileWrite", "FileSystemMgmt", "Unrestricted")
_ONLY_IN = {8: {"VM.Monitor"}, 9: {"VM.Replicate", *(f"VM.GuestAgent.{name}" for name in _AGENT)}}
_BEYOND_PVE_ADMIN = {
    *("Permissions.Modify", "Realm.Allocate", "Mapping.Modify"),
    *("Sys.Modify", "Sys.AccessNetwork", "Sys.PowerMgmt", "Sys.Incoming"),
}


def built_in_roles(major: int) -> dict[str, set[str]]:
    every = {f"{group}.{name}" for group, names in _GROUPS.items() for name in names.split()} | _ONLY_IN[
        major
    ]
    return {
        "Administrator": every,
        "NoAccess": set(),
        "PVEAdmin": every - _BEYOND_PVE_ADMIN,
        "PVEAuditor": {name for name in every if name.endswith(".Audit")},
        "PVEVMAdmin": {name for name in every if name.startswith("VM.")},
        "PVEDatastoreAdmin": {name for name in every if name.startswith("Datastore.")},
        "PVEDatastoreUser": {"Datastore.AllocateSpace", "Datastore.Audit"},
        "PVEPoolAdmin": {"Pool.Allocate", "Pool.Audit"},
        "PVESDNUser": {"SDN.Audit", "SDN.Use"},
    }
