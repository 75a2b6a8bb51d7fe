"""Manages the definition of a storage that holds a tenant's volumes. Deleting it keeps them.

A host that could not be looked at may hold a predecessor's volumes. So the storage stays disabled on it until
a later run has looked. A ZFS storage is kept off the hosts that are known to lack its dataset. Once it has
stored its list of hosts, it only adds to it, so a shorter list is an admin's, and is never changed.
"""

import shlex
from collections.abc import Collection
from typing import Self

from pydantic import Field

from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.sites.proxmox.api import volumes
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.backing import backing_of
from tenantry.sites.proxmox.resources.on_site import OnSite
from tenantry.sites.proxmox.volume_settings import DEFAULT_CLASS


class Storage(OnSite):
    type_token = "tenantry:proxmox:Storage"
    advisory = ("owns_volumes", "adopts_volumes")

    definition: dict[str, str]
    # Where the backing store must be usable.
    hosts: list[str]
    owns_volumes: bool
    adopts_volumes: bool
    volume_class: str = Field(default=DEFAULT_CLASS, exclude_if=lambda name: name == DEFAULT_CLASS)
    unseen_hosts: list[str] = Field(default_factory=list)
    # The `nodes` that it last wrote, which tells them from an admin's.
    enabled_on: list[str] = Field(default_factory=list)

    @property
    def identifier(self) -> str:
        return access.storage_id(self.tenant, self.volume_class)

    @property
    def _path(self) -> str:
        return f"/storage/{self.identifier}"

    @property
    def _has_live_tenant(self) -> bool:
        """A new tenant's pool is made after its storages, and a destroy deletes it before them."""
        return self.api.find("/pools", poolid=access.pool_id(self.tenant)) is not None

    def create(self, progress: Progress) -> Self:
        scan = volumes.scan_hosts(self.api, self.definition)
        if not scan.having:
            raise self._unusable_error(self.hosts or scan.hosts)
        volumes.define(self.api, self.identifier, self.definition, scan)
        try:
            # Any list that it has by now is from this try or an earlier one, and so is written afresh.
            return self._enable(scan, set(), set() if self.owns_volumes else scan.hosts, progress)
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
        scan = volumes.scan_hosts(self.api, self.definition)
        listed, unseen = volumes.enabled_hosts(self.api.get(self._path)), {*before.unseen_hosts}
        if not before._is_set_by_hand(listed, scan):
            return self._enable(scan, listed, unseen, progress)
        self._require_listed({*self.hosts} - {*before.hosts}, listed)
        unseen = self._check_hosts({*self.hosts} & listed, unseen, scan)
        return self.with_fields(unseen_hosts=sorted(unseen), enabled_on=[])

    def delete(self, progress: Progress) -> None:
        live = self.api.find(self._path)
        if live is None or backing_of(live) != backing_of(self.definition):
            return
        if kept := volumes.contents(self.api, self.identifier).volumes:
            # The plan saw it empty, but its StorageClass lasted until late in the run.
            if self.volume_class != DEFAULT_CLASS and self._has_live_tenant:
                problem = f"Volume class {self.volume_class} got these volumes while it was being taken away"
                remedy = "Put it back in fleet.yaml, run `up`, and delete their PersistentVolumes first."
                raise TenantryError(bullet_list(f"{problem}. {remedy}", map(str, kept)))
            progress(bullet_list(f"{WARNING}These volumes stay in {backing_of(live)}:", map(str, kept)))
        self.api.remove(self._path)

    def _restore_acls(self) -> None:
        """Restores the CSI driver's ACLs, which went with the old definition but are still in the state."""
        identity = access.identity(self.tenant, "csi", [self.identifier])
        user = self.api.find(f"/access/users/{identity.user}")
        if not user:
            return
        (right,) = (each for each in identity.rights if each.path == self._path)
        tokens = [{"tokens": f"{identity.user}!{name}"} for name in user.get("tokens") or ()]
        for holder in [{"users": identity.user}, *tokens]:
            self.api.put(
                "/access/acl", path=right.path, roles=right.role, propagate=int(right.propagates), **holder
            )

    def _is_set_by_hand(self, listed: set[str], scan: volumes.Scan) -> bool:
        """Says whether the live list of hosts is an admin's. A killed update leaves a longer one of ours."""
        if not listed or listed == {*self.enabled_on}:
            return False
        if listed >= scan.hosts and not volumes.is_zfs(self.definition):
            # For every host, it writes no list.
            return True
        written = {*self.enabled_on} or scan.hosts - scan.lacking - {*self.unseen_hosts}
        return not written & scan.hosts <= listed

    def _enable(self, scan: volumes.Scan, listed: set[str], unseen: set[str], progress: Progress) -> Self:
        """Adds the hosts where the storage is usable to those `listed`, and checks them.

        Without a list it is on every host, and stays on those that cannot say: they may hold volumes.
        """
        usable = scan.having | (scan.unknown & {*self.hosts}) | (listed or scan.unknown)

        def enable_without(hosts: set[str]) -> list[str]:
            if not hosts and not volumes.is_zfs(self.definition):
                volumes.enable_on(self.api, self.identifier, ())
                return []
            if wanted := sorted(usable - hosts):
                volumes.enable_on(self.api, self.identifier, wanted)
            return wanted

        enable_without(set())
        try:
            unseen = self._check_hosts({*self.hosts}, unseen, scan)
        finally:
            enabled_on = enable_without(unseen)
        if unseen:
            hosts = ", ".join(sorted(unseen))
            progress(f"{WARNING}It stays off on {hosts}, which could not be checked for old volumes.")
        return self.with_fields(unseen_hosts=sorted(unseen), enabled_on=enabled_on)

    def _require_listed(self, hosts: set[str], listed: set[str]) -> None:
        if lacking := sorted(hosts - listed):
            command = shlex.join(
                ["pvesm", "set", self.identifier, "--nodes", ",".join(sorted(listed | hosts))]
            )
            raise TenantryError(
                f"Storage {self.identifier} is not enabled on {', '.join(lacking)}, where a VM is to go, and "
                "its list of hosts was set by hand. Leave that host out of the site's `hosts`, or as root "
                f"on a host, run:\n  {command}"
            )

    def _check_hosts(self, needed: set[str], unseen: set[str], scan: volumes.Scan) -> set[str]:
        """Checks that the backing store is usable where it is needed. Returns the hosts that stay unseen.

        Any volume on a host that was `unseen` until now is a predecessor's, and is refused.
        """
        found = volumes.contents(self.api, self.identifier)
        if lacking := needed - {*found.hosts_with_backing, *found.hosts_offline}:
            raise self._unusable_error(lacking)
        if self.adopts_volumes:
            return set()
        if left := [str(each) for each in found.volumes if each.host in unseen]:
            raise TenantryError(bullet_list(self._predecessor_message, left))
        return (
            set() if found.is_shared else (unseen & scan.hosts) - scan.lacking - {*found.hosts_with_backing}
        )

    def _unusable_error(self, hosts: Collection[str]) -> TenantryError:
        where = ", ".join(sorted(hosts))
        return TenantryError(
            f"{backing_of(self.definition)} is not usable on {where}. Have the admin create it."
        )

    @property
    def _predecessor_message(self) -> str:
        deleting = f"Delete them with `tenantry destroy {self.tenant} --delete-volumes`"
        # A live tenant may be given another class, and must not be told to destroy itself for that.
        is_live = self.owns_volumes or self._has_live_tenant
        return (
            f"{backing_of(self.definition)} holds a predecessor's volumes, which {self.tenant} could read. "
            f"{'Have the admin delete them' if is_live else deleting}, or hand them over with "
            f"`adoptVolumes: true` under the site's `tenants.{self.tenant}` in fleet.yaml."
        )
