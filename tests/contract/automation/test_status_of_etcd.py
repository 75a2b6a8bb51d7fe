"""`status` does not take a Ready control-plane Node for a healthy member of etcd."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tenantry.automation.engine.runner import Runner
from tenantry.clients.kubernetes import health
from tenantry.clients.talos.node import Service
from tenantry.fleet.health.readiness import ExpectedNode
from tenantry.sites.proxmox.plan import ledger


@pytest.mark.parametrize(
    ("left", "faults"), [("acme-cp-4", []), ("acme-cp-2", ["etcd on acme-cp-2 is not healthy"])]
)
def test_each_of_several_members_is_asked(live, monkeypatch, left, faults):
    def node(name, _):
        return SimpleNamespace(etcd=lambda: Service("Finished" if name == left else "Running", name != left))

    recorded = ledger.decode(live.admin("GET", "/pools", poolid="tenantry/acme")[0]["comment"], "acme")
    members = {f"acme-cp-{number}": live.address(1, 2 + number) for number in (1, 2, 3)}
    stored = SimpleNamespace(
        is_empty=False,
        is_bootstrapped=True,
        is_hosted=False,
        ca=recorded.ca,
        serial=recorded.serial,
        endpoint="",
        admin_credential=lambda _: "a kubeconfig",
        nodes=[ExpectedNode(name, address, True, True) for name, address in members.items()],
        # The roster never forgets a member that was removed.
        control_plane=members | {"acme-cp-4": live.address(1, 6)},
        secrets=SimpleNamespace(node=node),
    )
    monkeypatch.setattr(Runner, "stored", lambda *_: stored)
    monkeypatch.setattr(
        health, "health_checker", lambda *_: nullcontext(SimpleNamespace(problems=lambda *_: []))
    )
    monkeypatch.setattr("tenantry.automation.cli.commands.status.management_kubeconfig", lambda _: None)
    (view,) = json.loads(live.tenantry("status", "acme", "--json", expect=None).stdout)["tenants"]
    assert (view["state"], view["faults"]) == ("NotReady" if faults else "Ready", faults)
