"""The servers outside a cluster that its nodes need in order to boot."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from urllib.parse import urlsplit

from tenantry.fleet.schema.tenant_file import ClusterSettings

# What Talos uses unless it is told otherwise.
DEFAULT_NTP = "time.cloudflare.com"
_REGISTRIES = ("ghcr.io", "registry.k8s.io")
DISCOVERY = "discovery.talos.dev"
_CILIUM_AND_METALLB_REGISTRY = "quay.io"


@dataclass(frozen=True)
class ExternalServer:
    # The setting that names it.
    field: str
    host: str
    protocol: str
    port: int

    @property
    def address(self) -> IPv4Address | None:
        return address_in(self.host)


def server_at(field: str, url: str) -> ExternalServer:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return ExternalServer(field, parts.hostname or "", "tcp", port)


def address_in(host: str | None) -> IPv4Address | None:
    """Returns the host as an IPv4 address, or None if it is a name."""
    with suppress(ValueError):
        return IPv4Address(host)
    return None


def registries(settings: ClusterSettings, image_factory: str) -> Iterator[str]:
    """Yields the registries of Talos's images, of its installer and of the built-in charts."""
    yield from _REGISTRIES
    yield urlsplit(image_factory).netloc
    if settings.cni == "cilium" or settings.load_balancer:
        yield _CILIUM_AND_METALLB_REGISTRY


def named_in(settings: ClusterSettings) -> Iterator[ExternalServer]:
    """Yields the DNS, NTP, proxy and mirror servers that the settings name."""
    for address in settings.dns:
        yield from (ExternalServer("dns", str(address), protocol, 53) for protocol in ("udp", "tcp"))
    for host in settings.ntp:
        yield ExternalServer("ntp", host, "udp", 123)
    proxies = filter(None, [settings.proxy.http, settings.proxy.https]) if settings.proxy else ()
    mirrors = (url for _, urls in sorted(settings.registry_mirrors.items()) for url in urls)
    for field, urls in (("proxy", proxies), ("registryMirrors", mirrors)):
        yield from (server_at(field, url) for url in urls)


def defaults_left(settings: ClusterSettings) -> Iterator[ExternalServer]:
    """Yields the default servers that the settings do not replace.

    A registry has no host here, because it may serve its files from any host.
    """
    if not settings.dns:
        yield from (ExternalServer("dns", "", protocol, 53) for protocol in ("udp", "tcp"))
    if not settings.ntp:
        yield ExternalServer("ntp", DEFAULT_NTP, "udp", 123)
    if not (settings.proxy and settings.proxy.https) and "*" not in settings.registry_mirrors:
        yield ExternalServer("registryMirrors", "", "tcp", 443)
