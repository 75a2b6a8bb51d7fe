"""Generates tenants that exist in the files, the simulator and the records, but run nothing.

Each has a pool with a ledger, three VMs, a storage, two users with tokens and ACLs, and two paused
Deployments. Its record leads to a live tenant's API, so its watch and its health check have their real cost.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, cast
from unittest.mock import patch

import lightkube
import yaml
from lightkube.resources.apps_v1 import Deployment

from benchmarks import rig
from tenantry.automation.reconcile import single_pass
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites.proxmox.api import inventory
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.layout import layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tests.support.site import Site, started

# The first blocks of a site hold the sandbox's own addresses. Live tenants may have these ids.
LIVE_IDS = 4, 5
# What Proxmox's user.cfg has room for, as docs/performance.md works it out.
_MOST_ON_A_SITE = 700


class GeneratedFleet:
    """Adds tenants to each of its sites in turn."""

    def __init__(self, site: Site, sites: dict[str, Site]) -> None:
        self.site, self.sites = site, sites
        self.ledgers: dict[str, Ledger] = {}
        self.records: dict[str, TenantRecord] = {}

    def grow_to(self, count: int, live: str) -> None:
        """Adds tenants that are modelled on a live one, until there are so many with the live ones."""
        assert count <= _MOST_ON_A_SITE * len(self.sites), "no real site holds so many"
        places = {}
        for number in range(len(list(self.site.fleet.glob("tenants/*.yaml"))), count):
            row, column = divmod(number, len(self.sites))
            site, tenant_id = places[f"g{number}"] = list(self.sites)[column], max(LIVE_IDS) + 1 + row
            self.site.write_tenant(f"g{number}", site=site, id=tenant_id, pools=rig.POOLS)
        with patch.dict(os.environ, self.site.env):
            assessor = single_pass.assessor_for(load_fleet(self.site.fleet))
            sites = cast(Mapping[str, ProxmoxSettings], assessor.desired.fleet.sites)
            model = inventory.read(sites["dc1"]).ledgers[live]
            for name, (site, tenant_id) in places.items():
                self.ledgers[name] = _ledger(model, sites[site], name, tenant_id)
                self.records[name] = _record(assessor, live, site, self.ledgers[name])
                assessor.stores.records.put(self.records[name])
        self.as_root(list(places), lambda name: _definitions(self.ledgers[name]))
        self.as_root(list(places), lambda name: _starts(self.ledgers[name]))
        _deployments(self.site, live, list(places))

    def as_root(self, names: Sequence[str], commands: Callable[[str], Iterable[Sequence[object]]]) -> None:
        """Runs each tenant's commands on its site."""

        def run_on(where: str, site: Site) -> None:
            own = [name for name in names if self.records[name].site == where]
            for first in range(0, len(own), 100):
                lines = (line for name in own[first : first + 100] for line in commands(name))
                site.sandbox.as_root("\n".join(shlex.join(map(str, line)) for line in lines))

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run_on, self.sites, self.sites.values()))


@contextmanager
def on_sites(site: Site, count: int) -> Iterator[GeneratedFleet]:
    """Starts further sandboxes until the fleet has so many sites, each with addresses for 1,000 tenants."""
    with ExitStack() as sandboxes:
        sites = {"dc1": site}
        for number in range(2, count + 1):
            sites[f"dc{number}"] = sandboxes.enter_context(
                started(site.root / f"dc{number}", "--no-management")
            )
        with site.editing() as fleet:
            for name, each in sites.items():
                settings = yaml.safe_load((each.fleet / "fleet.yaml").read_text())["sites"]["dc1"]
                settings["network"]["prefix"] = 26
                variable = f"{name.upper()}_TOKEN"
                site.env[variable] = each.env["PROXMOX_VE_API_TOKEN"]
                (site.fleet / f"{name}.pem").write_text(each.sandbox.folder.authority.read_text())
                fleet["sites"][name] = settings | {"token": {"env": variable}, "caFile": f"{name}.pem"}
        yield GeneratedFleet(site, sites)


def _ledger(model: Ledger, site: ProxmoxSettings, name: str, number: int) -> Ledger:
    layout = layout_for(site, name, number)
    addresses = f"{layout.first}-{layout.last}/{layout.subnet.prefixlen}"
    fields = {
        "tenant": name,
        "fixed": model.fixed | {"id": str(number), "vmids": str(layout.first_vmid), "addresses": addresses},
        "volumes": site.volumes_for(name),
        "nodes": {node.replace(model.tenant, name): entry for node, entry in model.nodes.items()},
    }
    return model.model_copy(update=fields)


def _record(assessor: Assessor, live: str, site: str, ledger: Ledger) -> TenantRecord:
    name, model, cipher = ledger.tenant, assessor.record_of(live), assessor.stores.cipher
    inputs = assessor.desired.inputs_of(name)
    assert model.applied and model.attempt and cipher and inputs
    applied = model.applied.with_fields(
        inputs=inputs,
        site_record=digest(ledger.encode()),
        stamp="",
        # The comment keeps any cache from taking two of them for one.
        kubeconfig=cipher.encrypt_text(f"{assessor.kubeconfig(model)}# {name}\n", name),
    )
    attempt = model.attempt.with_fields(goal=inputs.whole)
    return model.with_fields(
        tenant=name, site=site, id=int(ledger.fixed["id"]), applied=applied, attempt=attempt
    )


def _definitions(ledger: Ledger) -> Iterator[Sequence[object]]:
    name, pool = ledger.tenant, access.pool_id(ledger.tenant)
    yield "pveum", "pool", "add", pool, "--comment", ledger.encode()
    backing = (word for key, value in (ledger.volumes or {}).items() for word in (f"--{key}", value))
    yield "pvesh", "create", "/storage", "--storage", access.storage_id(name), *backing
    for node, vmid in ledger.vmids.items():
        cores, memory, _ = ledger.nodes[node].size or (0, 0, 0)
        options = "--vmid", vmid, "--name", node, "--pool", pool, "--cores", cores, "--memory", memory
        yield "pvesh", "create", f"/nodes/{ledger.nodes[node].host}/qemu", *options
    for identity in (access.identity(name, controller) for controller in access.CONTROLLERS):
        token = identity.token(ledger.token_generation)
        yield "pveum", "user", "add", identity.user, "--groups", access.CONTROLLER_GROUP
        yield "pveum", "user", "token", "add", *token.split("!")
        for right in identity.rights:
            yield shlex.split(access.grant_command(right, "--users", identity.user, "--tokens", token))


def _starts(ledger: Ledger) -> Iterator[Sequence[object]]:
    for node, vmid in ledger.vmids.items():
        yield "pvesh", "create", f"/nodes/{ledger.nodes[node].host}/qemu/{vmid}/status/start"


def _deployments(site: Site, live: str, names: Sequence[str]) -> None:
    client = lightkube.Client(lightkube.KubeConfig.from_file(site.env["MANAGEMENT_KUBECONFIG"]), "default")
    models = [each.to_dict() for each in client.list(Deployment, namespace=management_namespace(live))]

    def copy_for(name: str) -> None:
        for model in models:
            metadata = {"name": f"{name}-{model['metadata']['name']}"}
            copy: Any = Deployment.from_dict({"metadata": metadata, "spec": model["spec"] | {"paused": True}})
            client.create(copy)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(copy_for, names))
    client.close()
