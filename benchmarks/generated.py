"""Generates tenants that exist in the files, the simulator and the records, but run nothing.

Each has a pool with a ledger, three VMs, a storage, two users with tokens and ACLs, and two paused
Deployments. Its record sends the health check to the one live tenant, so the check has its real cost.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest.mock import patch

import lightkube
from lightkube.resources.apps_v1 import Deployment

from benchmarks import rig
from tenantry.automation.reconcile import single_pass
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites.proxmox.api import inventory
from tenantry.sites.proxmox.plan import access
from tenantry.sites.proxmox.plan.layout import layout_for
from tenantry.sites.proxmox.plan.ledger import Ledger
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tests.support.site import Site


def add(site: Site, live: str, numbers: Sequence[int]) -> None:
    """Adds a tenant for each id, modelled on the live one."""
    names = {f"g{number}": number for number in numbers}
    for name, number in names.items():
        site.write_tenant(name, id=number, pools=rig.POOLS)
    with patch.dict(os.environ, site.env):
        assessor = single_pass.assessor_for(load_fleet(site.fleet))
        settings = assessor.desired.fleet.sites["dc1"]
        assert isinstance(settings, ProxmoxSettings)
        model = inventory.read(settings).ledgers[live]
        ledgers = [_ledger(model, settings, name, number) for name, number in names.items()]
        for ledger in ledgers:
            _record(assessor, live, ledger)
    for commands in (_definitions, _starts):
        for first in range(0, len(ledgers), 100):
            batch = ledgers[first : first + 100]
            site.sandbox.as_root(
                "\n".join(shlex.join(map(str, line)) for each in batch for line in commands(each))
            )
    _deployments(site, live, list(names))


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


def _record(assessor: Assessor, live: str, ledger: Ledger) -> None:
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
    assessor.stores.records.put(
        model.with_fields(tenant=name, id=int(ledger.fixed["id"]), applied=applied, attempt=attempt)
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
