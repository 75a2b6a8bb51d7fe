"""The definition of the storage that holds a tenant's volumes. Deleting it keeps them."""

from typing import Self

from clients.sites.proxmox import volumes
from clients.waiting import WARNING, Progress
from fleet.errors import TenantryError, listing
from fleet.sites.proxmox import access
from fleet.sites.proxmox.backing import backing_of
from provider.sites.proxmox.on_site import OnSite


class Storage(OnSite):
    advisory = ("hosts", "owns_volumes")

    definition: dict[str, str]
    # Where the backing store must be usable.
    hosts: list[str]
    owns_volumes: bool

    @property
    def identifier(self) -> str:
        return access.storage_id(self.tenant)

    def create(self, progress: Progress) -> Self:
        volumes.define(self.api, self.identifier, self.definition)
        if refusal := self._refusal(volumes.contents(self.api, self.identifier)):
            if not self.owns_volumes:
                self.api.remove(f"/storage/{self.identifier}")
            raise refusal
        return self

    def read(self) -> Self | None:
        live = self.api.find(f"/storage/{self.identifier}")
        if live is None:
            return None
        fields = {*self.definition, "shared"} if self.definition["type"] == "dir" else self.definition
        return self.having(definition={field: str(live[field]) for field in fields if live.get(field)})

    def update(self, before: Self, progress: Progress) -> Self:
        if backing_of(before.definition) != backing_of(self.definition):
            # The plan allows this only while the tenant has no VMs. Proxmox cannot change it in place.
            self.api.remove(f"/storage/{self.identifier}")
            return self.create(progress)
        if self.definition["type"] == "dir":
            self.api.put(f"/storage/{self.identifier}", shared=self.definition.get("shared", "0"))
        return self

    def delete(self, progress: Progress) -> None:
        live = self.api.find(f"/storage/{self.identifier}")
        if live is None or backing_of(live) != backing_of(self.definition):
            return
        if kept := volumes.contents(self.api, self.identifier).volumes:
            progress(listing(f"{WARNING}These volumes stay in {backing_of(live)}:", map(str, kept)))
        self.api.remove(f"/storage/{self.identifier}")

    def _refusal(self, found: volumes.Contents) -> TenantryError | None:
        backing = backing_of(self.definition)
        if lacking := sorted({*self.hosts} - {*found.hosts_with_backing, *found.hosts_offline}):
            return TenantryError(
                f"{backing} is not usable on {', '.join(lacking)}. Have the site's admin create it."
            )
        if found.volumes and not self.owns_volumes:
            heading = (
                f"{backing} holds a predecessor's volumes, which tenant {self.tenant} would be able to read. "
                f"Delete them with `tenantry destroy {self.tenant} --delete-volumes`, or hand them over with "
                f"`adoptVolumes: true` under the site's `tenants.{self.tenant}` in fleet.yaml."
            )
            return TenantryError(listing(heading, map(str, found.volumes)))
        return None
