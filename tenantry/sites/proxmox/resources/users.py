"""Manages a controller's user, and its privilege-separated token."""

from typing import Self

from pydantic import SecretStr

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import ProxmoxError
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.resources.on_site import OnSite


class User(OnSite):
    type_token = "tenantry:proxmox:User"
    replaced_by = ("user",)

    user: str

    @property
    def identifier(self) -> str:
        return self.user

    def create(self, progress: Progress) -> Self:
        try:
            mark = access.mark(self.tenant)
            self.api.post("/access/users", userid=self.user, groups=access.CONTROLLER_GROUP, comment=mark)
        except ProxmoxError as error:
            if "already exists" not in error.reason:
                raise
        if self.read() is None:
            raise TenantryError(f"Proxmox accepted user {self.user}, but does not show it.")
        return self

    def read(self) -> Self | None:
        live = self.api.find(f"/access/users/{self.user}")
        if live is not None and not access.bears_mark(live.get("comment", ""), self.tenant):
            raise TenantryError(
                f"User {self.user} lacks this tenant's mark, so it was left alone. "
                f"If it is this tenant's, set its comment to: {access.mark(self.tenant)}"
            )
        return None if live is None else self

    def delete(self, progress: Progress) -> None:
        if self.read():
            self.api.remove(f"/access/users/{self.user}")


class Token(OnSite):
    type_token = "tenantry:proxmox:Token"
    replaced_by = ("user", "name")
    steady = ("value",)

    user: str
    name: str
    # USER!NAME=SECRET
    value: SecretStr = SecretStr("")

    @property
    def identifier(self) -> str:
        return f"{self.user}!{self.name}"

    @property
    def _path(self) -> str:
        return f"/access/users/{self.user}/token/{self.name}"

    def create(self, progress: Progress) -> Self:
        try:
            issued = self.api.post(self._path, privsep=1)
        except ProxmoxError as error:
            if "already exists" not in error.reason:
                raise
            # Its secret was shown once, to a run that did not live to store it.
            self.api.remove(self._path)
            issued = self.api.post(self._path, privsep=1)
        if self.read() is None:
            raise TenantryError(f"Proxmox accepted token {self.identifier}, but does not show it.")
        return self.with_fields(value=SecretStr(f"{self.identifier}={issued['value']}"))

    def read(self) -> Self | None:
        # Asked for the token of a user that is gone, Proxmox answers 403.
        exists = (
            self.api.find(f"/access/users/{self.user}") is not None and self.api.find(self._path) is not None
        )
        return self if exists else None

    def update(self, before: Self, progress: Progress) -> Self:
        return self

    def delete(self, progress: Progress) -> None:
        if self.read():
            self.api.remove(self._path)
