"""The answers that a Proxmox site gives to the questions asked of every site."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from fleet.readiness import Controller
from fleet.sites import Claim, Objection
from fleet.sites.proxmox import access, planning, workloads
from fleet.sites.proxmox.backing import backing_of
from fleet.sites.proxmox.layout import VMIDS_PER_TENANT, LayoutError, layout_for
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Snapshot
from fleet.tenant import Tenant
from fleet.tenant_file import Quota
from fleet.values import SecretRef


class ProxmoxSite(ProxmoxSettings):
    def environment(self) -> dict[str, str | SecretRef | None]:
        return {
            "PROXMOX_VE_ENDPOINT": self.endpoint,
            "PROXMOX_VE_API_TOKEN": self.token,
            "PROXMOX_VE_USERNAME": self.username,
            "PROXMOX_VE_PASSWORD": self.password,
            # The plugin reads these too, and would prefer them to what the files say.
            "PROXMOX_VE_AUTH_TICKET": None,
            "PROXMOX_VE_CSRF_PREVENTION_TOKEN": None,
            "PROXMOX_VE_OTP": None,
            "PROXMOX_VE_INSECURE": None,
        }

    def trusted_ca(self) -> Path | None:
        return self.ca_file

    def quota_for(self, tenant: str) -> Quota:
        return self.quota.overridden_by(self.grant(tenant).quota)

    def objections(self, tenant: Tenant[Self]) -> Iterator[Objection]:
        if tenant.has_csi and self.volumes_for(tenant.name) is None:
            yield (
                ("csi",),
                f"site {tenant.spec.site} has no `volumes`; add them in fleet.yaml, or set `csi: false`",
            )
        try:
            layout = layout_for(self, tenant.name, tenant.spec.id)
        except LayoutError as error:
            yield ("id",), str(error)
            return
        workers = len(tenant.virtual_nodes) - tenant.spec.control_plane.count
        if workers > (room := len(layout.slots(control_plane=False))):
            yield ("pools",), f"{layout.first}-{layout.last} has room for {room} workers, not {workers}"
        low, high = layout.static_addresses
        for name, pool in tenant.static_pools.items():
            for index, address in enumerate(pool.addresses or ()):
                if not low <= address <= high:
                    yield (
                        ("pools", name, "addresses", index),
                        f"this tenant's static machines go in {low}-{high}",
                    )
        settings = tenant.settings
        for field, inner in (("podSubnet", settings.pod_subnet), ("serviceSubnet", settings.service_subnet)):
            if inner.overlaps(layout.subnet):
                yield (field,), f"{inner} overlaps the nodes' network {layout.subnet}; set another range"

    def claims(self, tenant: Tenant[Self]) -> Iterator[Claim]:
        layout = layout_for(self, tenant.name, tenant.spec.id)
        first, last = layout.first_vmid, layout.first_vmid + VMIDS_PER_TENANT - 1
        yield Claim(f"{self.endpoint} VMIDs", f"VMIDs {first}-{last}", ("id",), first, last)
        addresses = f"addresses {layout.first}-{layout.last}"
        yield Claim(f"{self.endpoint} addresses", addresses, ("id",), int(layout.first), int(layout.last))
        if layout.vlan and self.network.gateway is None:
            yield Claim(f"{self.endpoint} {layout.bridge}.{layout.vlan}", f"VLAN {layout.vlan}", ("id",))
        if tenant.has_csi and (volumes := self.volumes_for(tenant.name)):
            yield Claim(f"{self.endpoint} {backing_of(volumes)}", str(backing_of(volumes)), ("site",))

    def plan(self, tenant: Tenant[Self], snapshot: Snapshot) -> planning.ProxmoxPlan:
        return planning.plan(tenant, snapshot)

    def workloads(self, tenant: Tenant[Self]) -> list[Controller]:
        return workloads.of(tenant)

    def setup_script(self) -> str:
        granted = (grant.network.bridge for grant in self.tenants.values())
        return access.setup_script([self.network.bridge, *filter(None, granted)], self.images, self.username)
