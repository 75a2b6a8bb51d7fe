"""Manages the definition of the storage that holds a tenant's volumes. Deleting it keeps them.

A host that is down may hold a predecessor's volumes. So the storage stays disabled on it until a run that
puts a VM there has looked.
"""

from collections.abc import Collection
from typing import Self

from pydantic import Field

from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.sites.proxmox.api import volumes
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import backing_of
from tenantry.sites.proxmox.resources.on_site import OnSite


class Storage(OnSite):
    type_token = "tenantry:proxmox:Storage"
    advisory = ("owns_volumes", "adopts_volumes")

    definition: dict[str, str]
    # Where the backing store must be usable.
    hosts: list[str]
    owns_volumes: bool
    adopts_volumes: bool
    unseen_hosts: list[str] = Field(default_factory=list)

    @property
    def identifier(self) -> str:
        return access.storage_id(self.tenant)

    @property
    def _path(self) -> str:
        return f"/storage/{self.identifier}"

    def create(self, progress: Progress) -> Self:
        volumes.define(self.api, self.identifier, self.definition)
        try:
            return self._check_hosts(() if self.owns_volumes else volumes.host_names(self.api), progress)
        except TenantryError:
            if not self.owns_volumes:
                self.api.remove(self._path)
            raise

    def read(self) -> Self | None:
        live = self.api.find(self._path)
        if live is None:
            return None
        fields = {*self.definition, "shared"} if self.definition["type"] == "dir" else self.definition
        return self.with_fields(definition={field: str(live[field]) for field in fields if live.get(field)})

    def update(self, before: Self, progress: Progress) -> Self:
        if backing_of(before.definition) != backing_of(self.definition):
            # The plan allows this only until the bootstrap. Proxmox cannot change it in place.
            self.api.remove(self._path)
            made = self.create(progress)
            self._restore_acls()
            return made
        if before.definition != self.definition:
            self.api.put(self._path, shared=self.definition.get("shared", "0"))
        return self._check_hosts(before.unseen_hosts, progress)

    def delete(self, progress: Progress) -> None:
        live = self.api.find(self._path)
        if live is None or backing_of(live) != backing_of(self.definition):
            return
        if kept := volumes.contents(self.api, self.identifier).volumes:
            progress(bullet_list(f"{WARNING}These volumes stay in {backing_of(live)}:", map(str, kept)))
        self.api.remove(self._path)

    def _restore_acls(self) -> None:
        """Restores the CSI driver's ACLs, which went with the old definition but are still in the state."""
        identity = access.identity(self.tenant, "csi")
        user = self.api.find(f"/access/users/{identity.user}")
        if not user:
            return
        (right,) = (each for each in identity.rights if each.path == self._path)
        tokens = [{"tokens": f"{identity.user}!{name}"} for name in user.get("tokens") or ()]
        for holder in [{"users": identity.user}, *tokens]:
            self.api.put(
                "/access/acl", path=right.path, roles=right.role, propagate=int(right.propagates), **holder
            )

    def _check_hosts(self, unseen: Collection[str], progress: Progress) -> Self:
        """Checks that the backing store is usable, and disables it on the hosts that stay unseen.

        Any volume on a host that was `unseen` until now is a predecessor's, and is refused.
        """
        backing = backing_of(self.definition)
        volumes.disable_on(self.api, self.identifier, ())
        try:
            found = volumes.contents(self.api, self.identifier)
            if lacking := sorted({*self.hosts} - {*found.hosts_with_backing, *found.hosts_offline}):
                raise TenantryError(
                    f"{backing} is not usable on {', '.join(lacking)}. Have the admin create it."
                )
            if not self.adopts_volumes and (
                left := [str(each) for each in found.volumes if each.host in unseen]
            ):
                raise TenantryError(bullet_list(self._predecessor_message, left))
            unseen = (
                [] if found.is_shared or self.adopts_volumes else sorted({*unseen} & {*found.hosts_offline})
            )
        finally:
            volumes.disable_on(self.api, self.identifier, unseen)
        if unseen:
            progress(
                f"{WARNING}It stays off on {', '.join(unseen)}, which could not be checked for old volumes."
            )
        return self.with_fields(unseen_hosts=unseen)

    @property
    def _predecessor_message(self) -> str:
        deleting = f"Delete them with `tenantry destroy {self.tenant} --delete-volumes`"
        return (
            f"{backing_of(self.definition)} holds a predecessor's volumes, which {self.tenant} could read. "
            f"{'Have the admin delete them' if self.owns_volumes else deleting}, or hand them over with "
            f"`adoptVolumes: true` under the site's `tenants.{self.tenant}` in fleet.yaml."
        )
