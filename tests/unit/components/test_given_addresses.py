"""What the program makes of a site that gives addresses and takes user data, under Pulumi's mocks."""

from dataclasses import replace

import pulumi
import pytest
import yaml

from tenantry.clients.talos.config import new_secrets
from tenantry.components import checks
from tenantry.components.addresses import AddressedPlan
from tenantry.components.boot_configs import boot_config
from tenantry.components.component import RootComponent
from tenantry.components.planned_cluster import PlannedCluster
from tenantry.components.run_options import RunOptions
from tenantry.components.secret_values import SecretValues
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.windows.holding import hold
from tenantry.fleet.windows.in_force import InForce
from tests.support import fleets
from tests.support import hetzner_fleets as hetzner
from tests.support.mocked_stack import Stack, previewed

ZONE = {"kind": "cloudflare", "endpoint": "http://127.0.0.1:1", "token": {"env": "DNS_TOKEN"}}


def acme(folder, fields=None, **top):
    return load_fleet(hetzner.write(folder, {"acme": {**fleets.ACME, **(fields or {})}}, **top)).tenant(
        "acme"
    )


def test_a_preview_calls_an_address_unknown_until_the_site_has_given_it(tmp_path):
    small, large = (
        acme(tmp_path / name, {"ccm": False, **fields}, dnsZones={"k8s.example.com": ZONE})
        for name, fields in {"small": {}, "large": {"pools": {"web": {}}}}.items()
    )
    known, inputs = previewed(hetzner.plan(small))
    assert known == {}
    assert "0.0.0.0" not in str([inputs["DnsRecord"], inputs["Software"]])

    live = hetzner.applied(hetzner.plan(small))
    known, inputs = previewed(hetzner.plan(small, live))
    assert known["endpoint"] == f"https://{live.load_balancers[0].address}:6443"
    node = known["nodes"]["acme-cp-1"]
    assert node["address"] == str(live.servers[0].address)
    assert node["private_address"] == str(live.servers[0].private_address)
    assert node.keys() == {"pool", "address", "private_address", "location", "serverType"}
    assert inputs["DnsRecord"]["address"] == str(live.load_balancers[0].address)
    assert "0.0.0.0" not in str(inputs["Software"])

    assert previewed(hetzner.plan(large, live))[0].keys() == {"endpoint"}


def test_nodes_that_share_an_address_are_told_apart_in_the_outputs_and_the_talosconfig(tmp_path):
    tenant = acme(tmp_path, {"ccm": False, "controlPlane": {"count": 3}})
    plan = hetzner.plan(tenant, hetzner.applied(hetzner.plan(tenant)))
    public, private = plan.cluster.api_address, [str(each.private_address) for each in plan.cluster.machines]
    machines = tuple(replace(each, address=public, is_behind_nat=True) for each in plan.cluster.machines)
    known, inputs = previewed(replace(plan, cluster=replace(plan.cluster, machines=machines)))
    assert [(each["address"], each["private_address"]) for each in known["nodes"].values()] == [
        (str(public), each) for each in private
    ]
    assert (inputs["Talosconfig"]["endpoints"], inputs["Talosconfig"]["node"]) == ([str(public)], private[0])
    assert inputs["Software"]["observed"]["addresses"] == [f"{each} via {public}" for each in private]


@pytest.mark.usefixtures("programs")
def test_a_recovered_state_has_an_empty_address_for_a_node_that_is_yet_to_be_made(tmp_path):
    live = hetzner.applied(hetzner.plan(acme(tmp_path / "small", {"ccm": False})))
    plan = hetzner.plan(acme(tmp_path / "large", {"ccm": False, "pools": {"web": {}}}), live)
    nodes = {}

    async def program():
        with checks.skipped():
            nodes.update(await PlannedCluster(plan, RunOptions()).nodes.future())

    secrets = {"bundle": new_secrets(plan.cluster.contract).text, "fingerprint": hetzner.CA}
    Stack(Secrets=secrets, Roster={"entries": {}}).run(program, preview=False)
    assert [each["address"] for each in nodes.values()] == [str(live.servers[0].address), ""]


@pytest.mark.usefixtures("programs")
def test_a_server_added_outside_a_window_boots_with_a_secret_that_only_the_state_still_has(tmp_path):
    patch = {"machine": {"env": {"LICENCE": {"$secret": "licence"}}}}
    grants = {"licence": {"env": "LICENCE", "tenants": ["acme"]}}
    before = acme(tmp_path / "before", {"patches": [patch]}, secrets=grants)
    held = hold(acme(tmp_path / "after", {"pools": {"web": {}}}), InForce.of(before)).tenant
    cluster = hetzner.plan(held, hetzner.applied(hetzner.plan(held))).cluster
    bundle, configs = new_secrets(cluster.contract).text, []

    async def program():
        values = SecretValues(cluster, [], RootComponent("tenantry:index:TenantCluster", "acme", None))
        config = boot_config(AddressedPlan(cluster, None), pulumi.Output.secret(bundle), values, "acme-web-1")
        assert await config.is_secret()
        configs.extend(yaml.safe_load_all(await config.future()))

    Stack(SecretValues={"values": {"licence": "kept"}}).run(program, preview=False)
    assert configs[0]["machine"]["env"] == {"LICENCE": "kept"}
    assert [each["name"] for each in configs if each.get("kind") == "DHCPv4Config"] == ["eth1"]
