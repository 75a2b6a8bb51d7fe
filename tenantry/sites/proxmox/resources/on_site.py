"""Connects the Proxmox resources to their site, which the state names. The environment has the login."""

import functools
import os

from tenantry.clients.connections import system_bundle
from tenantry.fleet.errors import InputError
from tenantry.provider.resource import Resource
from tenantry.sites.proxmox.api.client import Login, Proxmox


class OnSite(Resource):
    """Is the base of the resources that live on a Proxmox site."""

    endpoint: str
    insecure: bool
    tenant: str

    @property
    def api(self) -> Proxmox:
        return api_at(self.endpoint, self.insecure, self.tenant)


def api_at(endpoint: str, insecure: bool, tenant: str) -> Proxmox:
    """Returns a session with the site, provided that the environment's credential is meant for it."""
    variable = os.environ.get
    token, password = variable("PROXMOX_VE_API_TOKEN") or None, variable("PROXMOX_VE_PASSWORD")
    # A refresh or a destroy runs no program, so only this keeps one site's credential from another.
    if variable("PROXMOX_VE_ENDPOINT") != endpoint or not (token or password):
        raise InputError(
            f"This stack is on {endpoint}, and the environment is not set for that site. "
            f'Run: eval "$(tenantry env {tenant})". '
            "If the endpoint has moved, run `up` first, without --refresh."
        )
    verify = None if insecure else str(system_bundle())
    return _session(Login(endpoint, verify, token, variable("PROXMOX_VE_USERNAME"), password))


@functools.cache
def _session(login: Login) -> Proxmox:
    return Proxmox(login)
