"""What a tenant needs that Tenantry cannot make, and the operator must."""

import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tenantry.fleet.plan import external_services
from tenantry.fleet.tenant import Tenant


@dataclass(frozen=True)
class Supply:
    topic: str
    text: str
    commands: tuple[str, ...] = ()


def as_script(tenant: str, supplies: Iterable[Supply]) -> str:
    lines = [f"# What the operator supplies for tenant {tenant}."]
    for supply in supplies:
        wrapped = textwrap.wrap(
            f"{supply.topic}: {supply.text}", 100, break_on_hyphens=False, break_long_words=False
        )
        lines += ["", *(f"# {line}" for line in wrapped), *supply.commands]
    return "\n".join(lines)


def outside_services(tenant: Tenant[Any], default_dns: str) -> Iterator[Supply]:
    """The same on every kind of site."""
    settings = tenant.settings
    resolvers = ", ".join(map(str, settings.dns)) or default_dns
    yield Supply("DNS", f"the nodes ask {resolvers}, on UDP and TCP port 53.")
    clocks = ", ".join(settings.ntp) or external_services.DEFAULT_NTP
    yield Supply("NTP", f"the nodes ask {clocks}, on UDP port 123. Without it, a cluster never starts.")
    mirrors = [
        f"{name} through {', '.join(urls)}" for name, urls in sorted(settings.registry_mirrors.items())
    ]
    direct = [
        name for name in external_services.REGISTRIES if not {name, "*"} & settings.registry_mirrors.keys()
    ]
    proxy = settings.proxy and settings.proxy.https
    way = f"by way of the proxy {proxy}" if proxy else "on TCP port 443, unless a URL says otherwise"
    yield Supply(
        "Registries",
        f"the nodes pull from {', '.join([*direct, *mirrors])}, and call {external_services.DISCOVERY}, {way}.",
    )
