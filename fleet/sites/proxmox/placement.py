"""Chooses a host for each new VM: filters first, then a score."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from fleet.errors import TenantryError, listing
from fleet.sites.proxmox.settings import ProxmoxSettings
from fleet.sites.proxmox.snapshot import Host


class Placer:
    """Remembers what it placed, so that the VMs of one run spread out."""

    def __init__(self, site: ProxmoxSettings, hosts: Iterable[Host]) -> None:
        self._hosts = sorted(hosts, key=lambda host: host.name)
        self._reasons = {host.name: list(_reasons_against(site, host)) for host in self._hosts}
        self._peers: Counter[tuple[str, str]] = Counter()
        self._promised: Counter[str] = Counter()

    def can_use(self, host: str) -> bool:
        return self._reasons.get(host) == []

    def note(self, host: str, pool: str, memory_to_come: int) -> None:
        self._peers[host, pool] += 1
        self._promised[host] += memory_to_come

    def choose(self, node: str, pool: str) -> str:
        candidates = [host for host in self._hosts if self.can_use(host.name)]
        if not candidates:
            reasons = (f"{name}: {'; '.join(why)}" for name, why in self._reasons.items())
            raise TenantryError(listing(f"No host can take {node}, so nothing was changed.", reasons))
        return min(
            candidates,
            key=lambda host: (
                self._peers[host.name, pool],
                self._promised[host.name] - (host.free_memory or 0),
            ),
        ).name


def _reasons_against(site: ProxmoxSettings, host: Host) -> Iterator[str]:
    if site.hosts and not any(fnmatchcase(host.name, pattern) for pattern in site.hosts):
        yield "it is not among the site's `hosts`"
        return
    if not host.online:
        yield "it is offline"
        return
    if host.free_memory is None:
        yield f"its memory is hidden: the provisioner lacks Sys.Audit on /nodes/{host.name}"
    for name, content in ((site.images, "import"), (site.boot_disks, "images")):
        storage = host.storages.get(name)
        if storage is None or not storage.available:
            yield f"storage {name} is not available there, or the provisioner lacks Datastore.Audit on it"
        elif content not in storage.content:
            wanted = ",".join(sorted({*storage.content, content}))
            yield f"storage {name} does not allow {content} content; run: pvesm set {name} --content {wanted}"
