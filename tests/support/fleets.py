"""Fleets and snapshots for tests that reach no site. The addresses here are never dialled."""

from dataclasses import replace

import yaml

from fleet.loading import load_fleet
from fleet.sites.proxmox import access
from fleet.sites.proxmox.snapshot import Host, HostStorage, Snapshot, Vm, VmConfig

SITE = {
    "kind": "proxmox",
    "endpoint": "https://127.0.0.1:1",
    "token": {"env": "DC1_TOKEN"},
    "volumes": {"type": "zfspool", "pool": "tank/{tenant}"},
    "network": {"cidr": "127.64.0.0/16", "vlanBase": 1000},
}
ACME = {"id": 1, "site": "dc1"}


def write(folder, tenants=None, site=None, **top):
    """A tenant is its fields, or its file's bytes."""
    fleet = {
        "apiVersion": "tenantry/v1",
        "management": {"kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"}},
        "sites": {"dc1": {**SITE, **(site or {})}},
        **top,
    }
    (folder / "tenants").mkdir(parents=True, exist_ok=True)
    (folder / "fleet.yaml").write_text(yaml.safe_dump(fleet))
    for name, content in ({"acme": ACME} if tenants is None else tenants).items():
        raw = content if isinstance(content, bytes) else yaml.safe_dump(content, sort_keys=False).encode()
        (folder / "tenants" / f"{name}.yaml").write_bytes(raw)
    return folder


def tenant(folder, site=None, top=None, **fields):
    return load_fleet(write(folder, {"acme": {**ACME, **fields}}, site, **(top or {}))).tenant("acme")


def host(name, **changes):
    storages = {
        "local": HostStorage(True, False, frozenset({"import"})),
        "local-lvm": HostStorage(True, False, frozenset({"images"})),
    }
    return replace(Host(name, True, 2**38, storages), **changes)


EMPTY = Snapshot(tuple(map(host, ["pve1", "pve2", "pve3"])), None, {}, frozenset(range(101000, 102000)), {})


def plan(acme, snapshot=EMPTY):
    return acme.site.plan(acme, snapshot)


def applied(made):
    """The site after this plan."""

    def live(vm):
        config = VmConfig(access.mark("acme"), vm.size.cpu, vm.size.memory, vm.size.disk)
        return Vm(vm.vmid, vm.host, access.pool_id("acme"), "running", config)

    vms = {vm.vmid: live(vm) for vm in made.vms}
    ledger = made.ledger.model_copy(update={"ca": "f" * 32})
    return replace(EMPTY, ledger=ledger, vms=vms, free_vmids=EMPTY.free_vmids - vms.keys())
