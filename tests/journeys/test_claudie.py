"""A Claudie manifest with three locations, eight static machines and three load balancers comes up."""

import json
import re
import shutil

import pytest
import yaml

from tenantry.sandbox.faults import Fault
from tests.support import cloudflare
from tests.support.site import REPOSITORY, eventually, taint_keys

pytestmark = pytest.mark.long

SERVERS = {
    "shop-cp-1": "hel1",
    "shop-web-eu-1": "hel1",
    "shop-web-us-1": "hil",
    "shop-web-asia-1": "sin",
}


@pytest.mark.minutes(5)
def test_it_fails_once_for_machines_that_never_register_and_then_comes_up(hetzner, tmp_path):
    with cloudflare.serving() as dns:
        site, machines = hetzner, imported(hetzner, tmp_path, dns)
        for address in machines:
            site.sandbox.add_machine(address)
            site.sandbox.inject(Fault(machine=address, effect="cut-off"))
        one_failure_names_all_eight(site, machines)
        site.sandbox.clear_faults()
        site.tenantry("up")
        every_node_is_as_the_manifest_says(site, machines)
        each_load_balancer_has_its_pool_and_its_name(site, dns)
        with site.no_writes():
            assert site.changes("preview", "--refresh") == []
        site.tenantry("destroy", "shop", "--yes")
        assert (site.leftovers(1), dns.records) == ({}, {})
    assert cloudflare.TOKEN not in "".join(site.transcript)


def imported(site, folder, dns):
    """Imports the sample, points what it wrote at the sandbox, and returns the static machines' addresses."""
    sample = (REPOSITORY / "tests/support/claudie.yaml").read_text()
    manifest = re.sub(r"203\.0\.113\.(\d+)", lambda found: site.address(5, int(found[1])), sample)
    (folder / "shop.yaml").write_text(manifest)
    site.tenantry("import", "claudie", folder / "shop.yaml", "--fleet", folder / "stacks", "--site", "dc1")
    written = yaml.safe_load((folder / "stacks/fleet.yaml").read_text())
    with site.editing() as fleet:
        fleet["sites"]["dc1"] |= {key: written["sites"]["dc1"][key] for key in ("locations", "tenants")}
        fleet["dnsZones"] = {name: zone | {"endpoint": dns.url} for name, zone in written["dnsZones"].items()}
    shutil.copy(folder / "stacks/tenants/shop.yaml", site.fleet / "tenants")
    site.env["CLOUDFLARE_TOKEN_EXAMPLE_COM"] = cloudflare.TOKEN
    return re.findall(r"endpoint: ([\d.]+)", manifest)


def one_failure_names_all_eight(site, machines):
    failure = site.tenantry("up", "--timeout=100s", expect=1).stderr.rpartition("\nshop: ")[2]
    assert failure.count("within 100 s") == 1, failure
    named = re.findall(r"- Node shop-\w+-([-\d]+) has its config, but has not registered", failure)
    assert sorted(each.replace("-", ".") for each in named) == machines, failure
    assert len(failure.strip().splitlines()) == 1 + 8


def every_node_is_as_the_manifest_says(site, machines):
    cluster, servers = site.cluster("shop"), site.servers("shop")
    nodes = cluster.nodes()
    assert {name: each["location"]["name"] for name, each in servers.items()} == SERVERS
    assert {each["spec"]["providerID"] for each in nodes.values()} == {
        *(f"hcloud://{each['id']}" for each in servers.values()),
        *(f"static://shop/{address}" for address in machines),
    }
    assert nodes["shop-web-eu-1"]["metadata"]["labels"]["release"] == "1.10"
    assert nodes["shop-web-asia-1"]["metadata"]["annotations"]["example.com/tags"] == '["web", "asia"]'
    databases = {name for name in nodes if "database" in name}
    eventually(
        lambda: (
            {name for name, each in cluster.nodes().items() if "example.com/database" in taint_keys(each)}
            == databases
        )
    )


def each_load_balancer_has_its_pool_and_its_name(site, dns):
    names = {each["id"]: name for name, each in site.servers("shop").items()}
    by_address = {
        each["public_net"]["ipv4"]["ip"]: (
            [names[one["server"]["id"]] for target in each["targets"] for one in target["targets"]],
            [(service["listen_port"], service["destination_port"]) for service in each["services"]],
        )
        for each in site.listed("shop", "load_balancers").values()
    }
    addresses = {label: dns.lookup(f"{label}.shop.example.com")[0] for label in ("api", "eu", "us", "asia")}
    assert {label: by_address[address] for label, address in addresses.items()} == {
        "api": (["shop-cp-1"], [(6443, 6443)]),
        "eu": (["shop-web-eu-1"], [(8080, 30080), (8443, 30443)]),
        "us": (["shop-web-us-1"], [(8443, 30443)]),
        "asia": (["shop-web-asia-1"], [(8443, 30443)]),
    }
    resources = json.loads(site.exported_state("shop"))["deployment"]["resources"]
    assert resources[0]["outputs"]["listeners"] == {
        f"lb-{each}": addresses[each] for each in ("eu", "us", "asia")
    }
