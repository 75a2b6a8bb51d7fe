"""What an operator does by hand on OpenStack, and what to do about a run that the plugin has failed."""

import re
from collections.abc import Iterator

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.openstack.plan.model import OpenStackTenant
from tenantry.sites.openstack.settings import OpenStackSettings

_SETUP = """\
# Run this as a user with the role admin. Each command shows its secret once.
# The runner's credential, which makes a project for each tenant:
openstack application credential create tenantry
# One that can only read, for the previews of pull requests:
rules=
for service in identity compute network image block-storage volumev3 load-balancer; do
  rules="$rules${rules:+,}{\\"service\\": \\"$service\\", \\"method\\": \\"GET\\", \\"path\\": \\"/**\\"}"
done
openstack application credential create tenantry-preview --access-rules "[$rules]"
"""
_NO_SETUP = "# Each tenant is given a project, so the site needs nothing. See: tenantry site-setup TENANT\n"
_REMEDIES = {
    r"inputs to import do not match": (
        "A run that was killed made this object, and it or the files have changed since. Put the change back "
        "for one run, or delete the object, which the next run makes again."
    ),
    r"Error creating OpenStack \w+ client.*(Authentication failed|got 40[14] instead)": (
        "Keystone refuses the credential that the state has for the plugin. Run `tenantry up TENANT`, which "
        "replaces it."
    ),
    r"/lbaas/.*(got 403 instead|HTTP 403)": (
        "Octavia may ask for the role load-balancer_member, as it does by default before 2025.1. Add that "
        "to the site's `roles`, or in a project that you gave, have it granted."
    ),
    r"No valid host": (
        "Nova has no host with room for it. With `antiAffinity: hard`, each control-plane node needs a host "
        "of its own, and so does one that replaces another."
    ),
    r"Cannot delete Load Balancer.*children": (
        "The load balancer has parts that a killed run made. `tenantry up TENANT` deletes them with it."
    ),
}


def site_setup_script(site: OpenStackSettings) -> str:
    return _SETUP if site.has_login else _NO_SETUP


def tenant_prerequisites(tenant: OpenStackTenant) -> list[Prerequisite]:
    return [*_on_the_cloud(tenant), *outside_services(tenant, "the name servers that Neutron offers")]


def remedies(tenant: OpenStackTenant, failure: str) -> list[str]:
    fitting = [remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, failure, re.S)]
    admins = tenant.site.admin_networks
    if ANYWHERE not in admins and re.search(rf"does not answer on .*:{TALOS_PORT}", failure):
        fitting.append(
            f"Check that this machine goes out from within `adminNetworks` ({', '.join(map(str, admins))})."
        )
    return [each.replace("TENANT", tenant.name) for each in fitting]


def _on_the_cloud(tenant: OpenStackTenant) -> Iterator[Prerequisite]:
    site = tenant.site
    if site.grant(tenant.name).has_login:
        yield Prerequisite(
            "Project",
            f"its login must be a member's, in a project for {tenant.name} alone. With an unrestricted "
            "application credential, which this makes, each controller gets a restricted one of its own.",
            (f"openstack application credential create tenantry-{tenant.name} --unrestricted",),
        )
    fetcher = "the runner" if site.image_import == "upload" else "Glance"
    yield Prerequisite("Image", f"{fetcher} downloads the Talos image from {site.image_factory}.")
    admins = ", ".join(map(str, site.admin_networks))
    if tenant.is_hosted:
        text = (
            f"the runner dials each worker's floating IP on TCP port {TALOS_PORT}, from within "
            f"`adminNetworks` ({admins}). The management cluster's pods must"
        )
    else:
        text = (
            f"the runner dials the tenant's floating IPs on TCP ports {TALOS_PORT} and {API_PORT}, and the "
            f"management cluster's pods on {API_PORT}. Both must go out from within `adminNetworks` "
            f"({admins}). Those pods must also"
        )
    yield Prerequisite("Routes", f"{text} resolve and reach Keystone, Nova, Neutron and Cinder.")
