"""Manages one VM's firewall.

The plugin's resource refuses a VM that has rules, so after a killed create no run could finish.
"""

from dataclasses import asdict
from typing import Self

from pydantic import Field

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api import firewalls
from tenantry.sites.proxmox.api.snapshots import find_pool, is_free
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.network.firewall import VmFirewall
from tenantry.sites.proxmox.resources.on_site import OnSite


class Firewall(OnSite):
    """Holds a VM's firewall options, allowed source addresses and rules.

    Its delete does nothing. Otherwise the VM would run unfiltered until its own delete, which takes the rules
    with it.
    """

    type_token = "tenantry:proxmox:Firewall"
    replaced_by = ("vmid",)

    vmid: int
    # The VM's UUID. A VM that is made again has no rules.
    machine: str
    options: dict[str, str]
    sources: list[str]
    rules: list[dict[str, str]]
    further_sources: dict[str, list[str]] = Field(default_factory=dict, exclude_if=lambda sets: not sets)

    @property
    def identifier(self) -> str:
        return str(self.vmid)

    def create(self, progress: Progress) -> Self:
        if (path := self._path()) is None:
            raise TenantryError(
                f"VM {self.vmid} is not in the pool. If it was deleted by hand, use --refresh."
            )
        firewalls.write(
            self.api, path, VmFirewall(self.options, self.sources, self.rules, self.further_sources)
        )
        return self

    def read(self) -> Self | None:
        if (path := self._path()) is None:
            return None if is_free(self.api, self.vmid) else self
        return self.with_fields(**asdict(firewalls.read(self.api, path)))

    def _path(self) -> str | None:
        pool = find_pool(self.api, access.pool_id(self.tenant)) or {}
        hosts = (member["node"] for member in pool.get("members", ()) if member.get("vmid") == self.vmid)
        return next((firewalls.path_of(host, self.vmid) for host in hosts), None)
