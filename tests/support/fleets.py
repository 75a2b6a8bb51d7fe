"""Fleets and snapshots for tests that reach no site. The addresses here are never dialled."""

from dataclasses import replace
from ipaddress import IPv4Address

import yaml

from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.values import GIB
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.snapshot import (
    Figures,
    Guest,
    Host,
    HostStorage,
    Interface,
    Snapshot,
    VmConfig,
)

# The property tests write thousands of files, and the C dumper is several times faster.
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

SITE = {
    "kind": "proxmox",
    "endpoint": "https://127.0.0.1:1",
    "token": {"env": "DC1_TOKEN"},
    "volumes": {"type": "zfspool", "pool": "tank/{tenant}"},
    "network": {"cidr": "127.64.0.0/16", "vlanBase": 1000},
}
ACME = {"id": 1, "site": "dc1"}
HOSTING = {"image": "registry.example.com/tenantry-hosted:1"}
ISOLATED = {"site": {"firewall": {"isolate": True}}, "top": {"defaults": {"dns": ["10.0.0.53"]}}}


def write(folder, tenants=None, site=None, **top):
    """Writes a fleet's folder. Each tenant is given as its fields, or as the bytes of its file."""
    fleet = {
        "apiVersion": "tenantry/v1",
        "management": {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}},
        "sites": {"dc1": {**SITE, **(site or {})}},
        **top,
    }
    (folder / "tenants").mkdir(parents=True, exist_ok=True)
    (folder / "fleet.yaml").write_text(yaml.dump(fleet, Dumper=_DUMPER))
    for name, content in ({"acme": ACME} if tenants is None else tenants).items():
        raw = (
            content
            if isinstance(content, bytes)
            else yaml.dump(content, Dumper=_DUMPER, sort_keys=False, encoding="utf-8")
        )
        (folder / "tenants" / f"{name}.yaml").write_bytes(raw)
    return folder


def tenant(folder, site=None, top=None, **fields):
    return load_fleet(write(folder, {"acme": {**ACME, **fields}}, site, **(top or {}))).tenant("acme")


def hosted_tenant(folder, site=None, top=None, hosting=None, **fields):
    management = {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}, "hosting": {**HOSTING, **(hosting or {})}}
    top = {"management": management, **(top or {})}
    return tenant(folder, site, top, **{"controlPlane": {"hosted": True}, **fields})


def autoscaled_tenant(folder, site=None, autoscaler=None, **fields):
    management = {
        "kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"},
        "hosting": HOSTING,
        "autoscaler": {"address": "127.0.0.1:8471", **(autoscaler or {})},
    }
    pools = {"web": {"min": 0, "max": 3}}
    return tenant(folder, site, {"management": management}, **{"pools": pools, **fields})


def hosted_cluster(folder, **fields):
    """Returns the plan of a hosted tenant's cluster, with an endpoint."""
    return replace(plan(hosted_tenant(folder, **fields)).cluster, api_address=IPv4Address("127.63.0.7"))


def storage(content, **changes):
    return replace(HostStorage("dir", True, False, frozenset({content}), 2048 * GIB, 0), **changes)


def host(name, memory=256, used=0, cpus=64, **changes):
    """Returns a host that can take any VM. `memory` and `used` are in GiB."""
    storages = {"local": storage("import"), "local-lvm": storage("images", kind="lvmthin")}
    bridges = {"vmbr0": Interface("bridge", (range(1, 4095),))}
    return replace(Host(name, True, Figures(cpus, memory * GIB, used * GIB), storages, bridges), **changes)


EMPTY = Snapshot(
    release=(9, 1),
    quorate=True,
    firewall_is_on=True,
    filters_arp=True,
    hosts=tuple(map(host, ["pve1", "pve2", "pve3"])),
    guests={},
    pools=frozenset({access.PARENT_POOL}),
    groups=frozenset({access.CONTROLLER_GROUP}),
    ledgers={},
    storages={"local": {}, "local-lvm": {}},
    ledger=None,
    configs={},
    free_vmids=frozenset(range(101000, 110000)),
)


def plan(acme, snapshot=EMPTY, *earlier):
    return kind_of(acme.site).plan(acme, snapshot, PlanContext(earlier))


def warnings(made, code):
    return [str(finding) for finding in made.warnings if finding.code == code]


def applied(made, before=EMPTY):
    """Returns the site after this plan, as its tenant sees it. A VM that it had stays on its host."""
    name = made.tenant.name
    guests = {vmid: guest for vmid, guest in before.guests.items() if guest.pool != access.pool_id(name)}
    for vm in made.vms:
        where = before.guests[vm.vmid].host if vm.vmid in before.guests else vm.host
        guests[vm.vmid] = Guest(vm.vmid, where, access.pool_id(name), "running", vm.size.cpu, vm.size.memory)
    ledger = made.ledger.model_copy(update={"ca": "f" * 32})
    return replace(
        before,
        guests=guests,
        ledger=ledger,
        ledgers={**before.ledgers, name: ledger},
        configs={
            vm.vmid: VmConfig(access.mark(name), vm.size.cpu, vm.size.memory, vm.size.disk) for vm in made.vms
        },
        free_vmids=EMPTY.free_vmids - guests.keys(),
    )


def seen_by(name, site):
    """Returns the same site, as another tenant sees it."""
    own = {vmid: guest for vmid, guest in site.guests.items() if guest.pool == access.pool_id(name)}
    configs = {
        vmid: VmConfig(access.mark(name), each.cpus, each.memory, 20 * GIB) for vmid, each in own.items()
    }
    return replace(site, ledger=site.ledgers.get(name), configs=configs)


def without_vm(vmid, site):
    guests, configs = (
        {key: each for key, each in known.items() if key != vmid} for known in (site.guests, site.configs)
    )
    return replace(site, guests=guests, configs=configs, free_vmids=site.free_vmids | {vmid})
