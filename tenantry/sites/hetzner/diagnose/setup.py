"""What an operator does by hand on Hetzner. Its API makes neither projects nor tokens, and takes no image."""

import shlex
from collections.abc import Iterator

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.fleet.plan.schematic import Schematic
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.firewall import KUBESPAN_PORT
from tenantry.sites.hetzner.plan.model import HetznerTenant
from tenantry.sites.hetzner.settings import HetznerSettings

# All of Hetzner's Arm types are named so. The catalog, which would say it, takes a token.
_ARM_TYPES = "cax"
# Hetzner's word for each architecture, and the Image Factory's.
_FACTORY_ARCHITECTURES = {"x86": "amd64", "arm": "arm64"}


def site_setup_script(site: HetznerSettings) -> str:
    steps = [
        "A Hetzner site needs nothing that its tenants share. For each tenant:",
        "1. Make a project in the Hetzner Console, and a Read & Write token under Security, API tokens.",
        f"2. Put the token in {site.token or 'the place that `tenants.TENANT.token` names'}.",
        "3. Write its file, and run what `tenantry site-setup TENANT` prints, to make its Talos snapshot.",
    ]
    return "".join(f"# {line}\n" for step in steps for line in step.splitlines())


def tenant_prerequisites(tenant: HetznerTenant) -> list[Prerequisite]:
    token = tenant.site.token_of(tenant.name, tenant.spec.id)
    project = Prerequisite(
        "Project",
        f"make one for {tenant.name} alone in the Hetzner Console, with a Read & Write token under Security, "
        f"API tokens. Put the token in {token}. Its controllers get that token, which reaches all of the "
        "project.",
    )
    return [
        project,
        *([_snapshots(tenant)] if tenant.virtual_pools else ()),
        *_routes(tenant),
        *outside_services(tenant, "Hetzner's name servers", tenant.site.discovery),
    ]


def _snapshots(tenant: HetznerTenant) -> Prerequisite:
    site, talos = tenant.site, tenant.settings.talos
    if granted := site.grant(tenant.name).image:
        return Prerequisite("Snapshot", f"the project must have the Talos snapshot {granted}.")
    token = site.token_of(tenant.name, tenant.spec.id)
    value = f'"${token.env}"' if token.env else f'"$(cat {shlex.quote(str(token.file))})"'
    wanted = dict.fromkeys(
        ("arm" if (pool.server_type or "").startswith(_ARM_TYPES) else "x86", Schematic.of_pool(tenant, name))
        for name, pool in tenant.virtual_pools.items()
    )
    commands = []
    for architecture, schematic in wanted:
        image = f"hcloud-{_FACTORY_ARCHITECTURES[architecture]}.raw.xz"
        marks = f"{labels.TALOS}={talos},{labels.SCHEMATIC}={labels.schematic_label(schematic.id)}"
        register = ["curl", "-fsS", "--data-binary", "@-", f"{site.image_factory}/schematics"]
        upload = [
            *("hcloud-upload-image", "upload", "--architecture", architecture, "--compression", "xz"),
            *("--image-url", f"{site.image_factory}/image/{schematic.id}/v{talos}/{image}"),
            *("--description", f"Talos {talos}", "--labels", marks),
        ]
        lines = shlex.join(["printf", r"%s\n", *schematic.text.splitlines()])
        commands += [f"{lines} | {shlex.join(register)}", f"HCLOUD_TOKEN={value} {shlex.join(upload)}"]
    return Prerequisite(
        "Snapshot",
        f"servers are made from a snapshot of Talos {talos} in the project. These commands ask the "
        "Image Factory for it, and have hcloud-upload-image (github.com/apricote/hcloud-upload-image) write "
        "it to a small server, take the snapshot and delete that server.",
        tuple(commands),
    )


def _routes(tenant: HetznerTenant) -> Iterator[Prerequisite]:
    admins = ", ".join(map(str, tenant.site.admin_networks))
    ports = f"port {TALOS_PORT}" if tenant.is_hosted else f"ports {TALOS_PORT} and {API_PORT}"
    text = (
        f"the runner dials each server's public address on TCP {ports}, from within "
        f"`adminNetworks` ({admins})."
    )
    if not tenant.is_hosted:
        text += f" It and the management cluster dial the load balancer on port {API_PORT}."
    yield Prerequisite("Routes", text)
    if addresses := [str(each) for pool in tenant.static_pools.values() for each in pool.addresses or ()]:
        yield Prerequisite(
            "Static machines",
            f"{', '.join(addresses)} must wait in Talos's maintenance mode, and let the runner in on TCP "
            f"port {TALOS_PORT}. They dial the load balancer, the discovery service {tenant.site.discovery}, "
            f"and every other node on UDP port {KUBESPAN_PORT}.",
        )
