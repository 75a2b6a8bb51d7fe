"""Manages the tenant's resource pool, whose comment is the ledger."""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import ProxmoxError, Row
from tenantry.sites.proxmox.api.leftovers import delete_vm
from tenantry.sites.proxmox.api.snapshots import find_pool, is_free
from tenantry.sites.proxmox.plan import access, ledger
from tenantry.sites.proxmox.resources.on_site import OnSite


class ResourcePool(OnSite):
    type_token = "tenantry:proxmox:Pool"
    ledger: str

    @property
    def identifier(self) -> str:
        return access.pool_id(self.tenant)

    def create(self, progress: Progress) -> Self:
        wanted = ledger.decode(self.ledger, self.tenant)
        try:
            if find_pool(self.api, self.identifier) is None:
                self.api.post(
                    "/pools", poolid=self.identifier, comment=wanted.encode(never_bootstrapped=True)
                )
        except ProxmoxError as error:
            if "already exists" not in error.reason:
                raise
        live = self._own_pool()["comment"]
        if live != (
            comment := wanted.encode(never_bootstrapped=ledger.decode(live, self.tenant).never_bootstrapped)
        ):
            self.api.put("/pools", poolid=self.identifier, comment=comment)
            if self._own_pool()["comment"] != comment:
                raise TenantryError(
                    f"Proxmox accepted the ledger of pool {self.identifier}, but does not show it."
                )
        return self

    def read(self) -> Self | None:
        pool = find_pool(self.api, self.identifier)
        # An edited comment is not taken over: the state's copy is what repairs it.
        return (
            self.with_fields(ledger=ledger.decode(self._own_pool(pool)["comment"], self.tenant).encode())
            if pool
            else None
        )

    def delete(self, progress: Progress) -> None:
        """Deletes the pool and the recorded VMs that are left in it. It stays while any of them exists."""
        pool = find_pool(self.api, self.identifier)
        if pool is None:
            return
        recorded = ledger.decode(self._own_pool(pool)["comment"], self.tenant).vmids.values()
        for member in pool["members"]:
            if member["type"] == "qemu" and member["vmid"] in recorded:
                # A killed run can leave a VM that the state never heard of.
                delete_vm(self.api, member, self.tenant, progress)
        if strays := [str(vmid) for vmid in recorded if not is_free(self.api, vmid)]:
            raise TenantryError(
                f"VM {', '.join(strays)} still exists, outside the pool or without the tenant's mark. "
                "Put it back or delete it, and destroy again."
            )
        self.api.remove("/pools", poolid=self.identifier)

    def _own_pool(self, pool: Row | None = None) -> Row:
        """Returns the live pool, and raises unless its ledger is this tenant's and has this cluster's CA."""
        pool = pool or find_pool(self.api, self.identifier)
        if pool is None:
            raise TenantryError(f"Proxmox accepted pool {self.identifier}, but does not show it.")
        if (
            ledger.decode(pool.get("comment", ""), self.tenant).ca
            != ledger.decode(self.ledger, self.tenant).ca
        ):
            raise TenantryError(
                f"Pool {self.identifier} belongs to a cluster with another CA, so it was left alone."
            )
        return pool
