"""What a tenant needs that Tenantry cannot create, and that the operator must supply."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tenantry.fleet.plan import external_services, listeners
from tenantry.fleet.tenant import Tenant


@dataclass(frozen=True)
class Prerequisite:
    topic: str
    text: str
    commands: tuple[str, ...] = ()


def as_script(tenant: str, prerequisites: Iterable[Prerequisite]) -> str:
    """Formats the prerequisites as a shell script, with their text as comments."""
    lines = [f"# What the operator supplies for tenant {tenant}."]
    for prerequisite in prerequisites:
        wrapped = textwrap.wrap(
            f"{prerequisite.topic}: {prerequisite.text}", 100, break_on_hyphens=False, break_long_words=False
        )
        lines += ["", *(f"# {line}" for line in wrapped), *prerequisite.commands]
    return "\n".join(lines)


def outside_services(
    tenant: Tenant[Any], default_dns: str, discovery: str | None = None
) -> Iterator[Prerequisite]:
    """Yields the DNS, NTP and registry prerequisites, which every kind of site has."""
    settings = tenant.settings
    resolvers = ", ".join(map(str, settings.dns)) or default_dns
    yield Prerequisite("DNS", f"the nodes ask {resolvers}, on UDP and TCP port 53.")
    ntp_servers = ", ".join(settings.ntp) or external_services.DEFAULT_NTP
    yield Prerequisite(
        "NTP", f"the nodes ask {ntp_servers}, on UDP port 123. Without it, a cluster never starts."
    )
    mirrors = [
        f"{name} through {', '.join(urls)}" for name, urls in sorted(settings.registry_mirrors.items())
    ]
    registries = [
        *external_services.registries(settings, tenant.site.image_factory),
        *([listeners.RELAY_IMAGE.partition("/")[0]] if listeners.are_in_cluster(tenant) else []),
    ]
    direct = [name for name in registries if not {name, "*"} & settings.registry_mirrors.keys()]
    proxy = settings.proxy and settings.proxy.https
    route = f"by way of the proxy {proxy}" if proxy else "on TCP port 443, unless a URL says otherwise"
    yield Prerequisite(
        "Registries",
        f"the nodes pull from {', '.join([*direct, *mirrors])}, "
        f"and call {discovery or external_services.DISCOVERY}, {route}.",
    )
