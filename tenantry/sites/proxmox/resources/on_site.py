"""Connects the Proxmox resources to their site, which the state names. The environment has the login."""

import functools
import os
from typing import Self

from tenantry.clients.connections import system_bundle
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import InputError
from tenantry.provider.resource import Resource
from tenantry.sites.proxmox.api.client import Login, Proxmox

_IF_MOVED = "If the endpoint has moved, run `up` first, without --refresh."


class OnSite(Resource):
    """Is the base of the resources that live on a Proxmox site."""

    # As `ProxmoxSettings.endpoint` has it, so it may name several.
    endpoint: str
    insecure: bool
    tenant: str

    @property
    def api(self) -> Proxmox:
        return api_at(self.endpoint, self.insecure, self.tenant)


class SiteGuard(OnSite):
    """Stops a destroy in another site's environment before the VMs and ACLs, on which this depends.

    On a site with several endpoints, the plugin takes its own from the environment. It would delete the
    other site's VMs that have the same ids.
    """

    type_token = "tenantry:proxmox:SiteGuard"

    @property
    def identifier(self) -> str:
        return self.tenant

    def create(self, progress: Progress) -> Self:
        return self

    def delete(self, progress: Progress) -> None:
        if_moved = "If every endpoint has changed, list one of the old ones beside the new for one `up`."
        api_at(self.endpoint, self.insecure, self.tenant, if_moved)


def api_at(stored: str, insecure: bool, tenant: str, if_moved: str = _IF_MOVED) -> Proxmox:
    """Returns a session with the site, provided that the environment is set for it.

    `stored` is the site's address in the state. Only the environment's endpoints are dialled, since those are
    the ones that its credential is meant for.
    """
    variable = os.environ.get
    token, password = variable("PROXMOX_VE_API_TOKEN") or None, variable("PROXMOX_VE_PASSWORD")
    chosen, listed = variable("PROXMOX_VE_ENDPOINT", ""), variable("TENANTRY_PROXMOX_ENDPOINTS", "").split()
    # A list without the plugin's endpoint is left over from another site.
    endpoints = tuple(listed) if chosen in listed else (chosen,)
    # A refresh or a destroy runs no program, so only this keeps it from acting on another site.
    if {*endpoints}.isdisjoint(stored.split()) or not (token or password):
        raise InputError(
            f"This stack is on {', '.join(stored.split())}, and the environment is not set for that site. "
            f'Run: eval "$(tenantry env {tenant})". {if_moved}'
        )
    verify = None if insecure else str(system_bundle())
    return _session(Login(endpoints, verify, token, variable("PROXMOX_VE_USERNAME"), password), chosen)


@functools.cache
def _session(login: Login, preferred: str) -> Proxmox:
    return Proxmox(login, preferred)
