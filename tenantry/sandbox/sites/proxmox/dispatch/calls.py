"""Holds one authenticated request, as its permission check and its handler see it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenantry.sandbox.sites.proxmox.model.access import ROOT, Held
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import denied
from tenantry.sandbox.sites.proxmox.model.guests import Vm
from tenantry.sandbox.sites.proxmox.model.storage import owner_of

# Under these paths, the privilege stands in for Permissions.Modify.
_STAND_INS = {"/pool/": "Pool.Allocate", "/vms/": "VM.Allocate", "/storage/": "Datastore.Allocate"}


@dataclass(frozen=True)
class Call:
    site: Datacenter
    principal: str
    parameters: dict[str, Any]
    # The host that was dialled.
    served_by: str

    def __getitem__(self, name: str) -> Any:
        return self.parameters[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.parameters.get(name, default)

    def listed(self, name: str) -> list[str]:
        """Splits a parameter that holds a list."""
        return [each for each in re.split(r"[,; ]", str(self.get(name, ""))) if each]

    @property
    def is_root(self) -> bool:
        """Says whether the caller is root itself. A token of root's is not."""
        return self.principal == ROOT

    @property
    def vm(self) -> Vm:
        return self.site.vm(self["node"], self["vmid"])

    def held(self, path: str) -> Held:
        return self.site.access.privileges(self.principal, path)

    def may(self, path: str, *any_of: str) -> bool:
        return not self.held(path).keys().isdisjoint(any_of)

    def require(self, path: str, *any_of: str) -> None:
        if not self.may(path, *any_of):
            raise denied(f"{path}, {'|'.join(any_of)}")

    def may_grant(self, path: str) -> bool:
        return self.may(path, *granting_privileges(path))

    def require_volume(self, volid: str, used_by: int | None = None) -> None:
        storage, owner = f"/storage/{volid.partition(':')[0]}", owner_of(volid)
        if self.may(storage, "Datastore.Allocate") or (owner is not None and owner == used_by):
            return
        if owner is None:
            self.require(storage, "Datastore.AllocateSpace", "Datastore.Audit")
        else:
            self.require(storage, "Datastore.Audit")
            self.require(f"/vms/{owner}", "VM.Config.Disk")

    def task(self, kind: str, work: Callable[[], object], undo: Callable[[], object] = lambda: None) -> str:
        """Starts `work` as a Proxmox task, and returns its UPID. `undo` runs if it fails."""
        subject = self.get("vmid") or self.get("filename", "")
        return self.site.start_task(self["node"], kind, subject, self.principal, work, undo)


def granting_privileges(path: str) -> list[str]:
    return ["Permissions.Modify", *(name for prefix, name in _STAND_INS.items() if path.startswith(prefix))]
