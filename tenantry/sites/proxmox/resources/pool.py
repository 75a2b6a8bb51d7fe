"""Manages the tenant's resource pool, whose comment is the ledger."""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import Finding, RefusalError
from tenantry.provider.wire import Properties
from tenantry.sites.proxmox.api import claims
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, Row
from tenantry.sites.proxmox.api.leftovers import delete_vm
from tenantry.sites.proxmox.api.snapshots import find_pool, is_free
from tenantry.sites.proxmox.api.survey import guests_in, ledgers_in
from tenantry.sites.proxmox.plan import access, ledger, ownership
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.resources.on_site import OnSite
from tenantry.sites.state import OutdatedStateError, refuse_outdated_state


class ResourcePool(OnSite):
    type_token = "tenantry:proxmox:Pool"
    advisory = ("has_own_segment",)

    # Without its serial, so that a preview can tell a change of the ledger from any other run.
    ledger: str
    # It is 0 in a state whose ledger has format 1.
    serial: int = 0
    has_own_segment: bool = False

    @property
    def identifier(self) -> str:
        return access.pool_id(self.tenant)

    def check_change(self, inputs: Properties) -> None:
        """Refuses an outdated state from before ledgers had a serial, which only their content can show."""
        if self.serial or not (pool := find_pool(self._api_for(inputs), self.identifier)):
            return
        live = self._ledger_of(pool)
        if not live.serial and live.encode() != self._wanted.encode():
            raise OutdatedStateError(self.tenant, "its copy of the ledger is not the one on the site")

    def create(self, progress: Progress) -> Self:
        try:
            if find_pool(self.api, self.identifier) is None:
                comment = self._wanted.encode(never_bootstrapped=True)
                self.api.post("/pools", poolid=self.identifier, comment=comment)
        except ProxmoxError as error:
            if "already exists" not in error.reason:
                raise
        pool = self._pool()
        self._write(pool)
        if not pool["members"] and (rivals := self._rivals()):
            self.api.remove("/pools", poolid=self.identifier)
            raise RefusalError(self.tenant, rivals)
        return self

    def update(self, before: Self, progress: Progress) -> Self:
        if (pool := find_pool(self.api, self.identifier)) is None:
            return self.create(progress)
        self._write(pool, replacing=before.ledger)
        if before._wanted.fixed != self._wanted.fixed and (rivals := self._rivals()):
            self.with_fields(ledger=before.ledger)._write(self._pool(), replacing=self.ledger)
            raise RefusalError(self.tenant, rivals)
        return self

    def read(self) -> Self | None:
        if (pool := find_pool(self.api, self.identifier)) is None:
            return None
        live = self._ledger_of(pool)
        if not (self.serial or live.serial):
            return self  # `check_change` needs the state's own copy
        return self.with_fields(ledger=live.with_fields(serial=0).encode(), serial=live.serial)

    def delete(self, progress: Progress) -> None:
        """Deletes the pool and the recorded VMs that are left in it. It stays while any of them exists."""
        pool = find_pool(self.api, self.identifier)
        if pool is None:
            return
        live = self._ledger_of(pool)
        # A killed run can leave a VM that the state never heard of, and so can a lost host.
        own = [
            each for each in pool["members"] if each["type"] == "qemu" and each["vmid"] in live.vmids.values()
        ]
        online = {row["node"] for row in self.api.get("/nodes") if row["status"] == "online"} if own else ()
        for member in (each for each in own if each["node"] in online):
            delete_vm(self.api, member, self.tenant, progress)
        if left := [f"VM {each['vmid']} on {each['node']}" for each in own if each["node"] not in online]:
            raise TenantryError(
                f"{', '.join(left)} cannot be deleted while that host is offline. Destroy again when it is "
                "back, or once it has been removed from the cluster (docs/hosts.md)."
            )
        taken = {vmid for vmid in live.vmids.values() if not is_free(self.api, vmid)}
        if strays := sorted(taken and taken - self._vmids_of_other_tenants()):
            raise TenantryError(
                f"VM {', '.join(map(str, strays))} still exists, outside the pool or without the tenant's "
                "mark. Put it back or delete it, and destroy again."
            )
        self.api.remove("/pools", poolid=self.identifier)

    @property
    def _wanted(self) -> Ledger:
        return ledger.decode(self.ledger, self.tenant).with_fields(serial=self.serial)

    def _api_for(self, inputs: Properties) -> Proxmox:
        """Returns a session at the site's present address, which may not be the one in the state."""
        return self.with_fields(endpoint=inputs["endpoint"], insecure=inputs["insecure"]).api

    def _pool(self) -> Row:
        if (pool := find_pool(self.api, self.identifier)) is None:
            raise TenantryError(f"Proxmox accepted pool {self.identifier}, but does not show it.")
        return pool

    def _ledger_of(self, pool: Row) -> Ledger:
        """Returns the pool's ledger, and raises unless it is this tenant's and has this cluster's CA."""
        live = ledger.decode(pool.get("comment", ""), self.tenant)
        if live.ca != self._wanted.ca:
            raise TenantryError(
                f"Pool {self.identifier} belongs to a cluster with another CA, so it was left alone."
            )
        return live

    def _write(self, pool: Row, replacing: str | None = None) -> None:
        live = self._ledger_of(pool)
        # A run from another copy of the state may have come between the plan and this write.
        refuse_outdated_state(self.tenant, self.serial, live.serial)
        if live.serial == self.serial and live.with_fields(serial=0).encode() not in (self.ledger, replacing):
            raise OutdatedStateError(self.tenant, f"another run has given the site serial {live.serial}")
        comment = self._wanted.encode(never_bootstrapped=live.never_bootstrapped)
        if pool["comment"] != comment:
            self.api.put("/pools", poolid=self.identifier, comment=comment)
            if self._pool()["comment"] != comment:
                raise TenantryError(
                    f"Proxmox accepted the ledger of pool {self.identifier}, but does not show it."
                )

    def _rivals(self) -> list[Finding]:
        return claims.rivals_of(self.api, self._wanted, has_own_segment=self.has_own_segment)

    def _vmids_of_other_tenants(self) -> set[int]:
        guests = guests_in(self.api.get("/cluster/resources", type="vm"))
        ledgers = ledgers_in(self.api.get("/pools"))
        return {vmid for vmid, guest in guests.items() if ownership.other_owner(self.tenant, guest, ledgers)}
