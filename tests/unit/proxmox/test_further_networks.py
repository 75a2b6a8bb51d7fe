"""A pool's further NICs: who may have one, what it reaches, and what may change on a live cluster."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.errors import FileError, TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites.proxmox.diagnose.setup import tenant_prerequisites
from tests.support import fleets
from tests.support.firewalls import Vm
from tests.support.fleets import EMPTY, applied, host, plan, warnings

# Documentation and benchmark ranges, which the default of `blocked` does not cover.
OWN_VLAN = {"cidr": "198.18.0.0/16", "vlanBase": 2000}
SHARED = {"cidr": "198.18.0.0/16", "vlan": 30}
PEER, SERVER, NEIGHBOUR, PUBLIC = "198.18.1.11", "198.18.1.250", "198.18.2.10", "203.0.113.9"
POOLS = {"db": {"count": 2, "networks": ["storage"]}}
WORKER = 101010


def site_with(network, grants=None, isolate=True):
    tenants = grants or {"acme": {"networks": ["storage"]}}
    return {"networks": {"storage": network}, "tenants": tenants, "firewall": {"isolate": isolate}}


def acme(folder, network=OWN_VLAN, grants=None, isolate=True, **fields):
    site = site_with(network, grants, isolate)
    return fleets.tenant(folder, site, fleets.ISOLATED["top"], **{"pools": POOLS, **fields})


def with_host_at(address):
    return replace(EMPTY, hosts=(host("pve1", addresses=frozenset([IPv4Address(address)])),))


def test_stored_clusters_depend_on_these_values(tmp_path):
    made = plan(acme(tmp_path))
    assert [str(link.address) for vm in made.vms for link in vm.machine.extra_links] == [
        "198.18.1.10/24",
        "198.18.1.11/24",
    ]
    assert made.ledger.networks == {"storage": "vmbr0 2001 198.18.1.0-198.18.1.255/24 own"}
    assert made.firewalls[101003].inputs().keys() == {"options", "sources", "rules"}


def test_on_its_own_vlan_a_nic_reaches_its_subnet_and_nothing_that_the_first_does(tmp_path):
    nic = Vm(plan(acme(tmp_path)), WORKER, nic=1)
    far = [PEER, SERVER, NEIGHBOUR, PUBLIC, "127.64.1.3"]
    assert [each for each in far if nic.reaches(each, 2049)] == [PEER, SERVER]
    assert [each for each in far if nic.admits(each, 50000)] == [PEER, SERVER]


def test_each_nic_sends_only_from_its_own_address(tmp_path):
    made = plan(acme(tmp_path))
    claimed = ["198.18.1.10", PEER, "127.64.1.10", "127.64.1.170"]
    assert [each for each in claimed if Vm(made, WORKER, 1).reaches(SERVER, 1, source=each)] == claimed[:1]
    assert [each for each in claimed if Vm(made, WORKER).reaches(PUBLIC, 1, source=each)] == claimed[2:]


def test_no_router_leads_to_a_further_network(tmp_path):
    made = plan(acme(tmp_path, pools={}))
    assert not Vm(made).reaches(NEIGHBOUR, 2049)


@pytest.mark.parametrize(
    ("isolate", "rules", "reached"),
    [
        (True, {}, [(PEER, 22), (PEER, 2049)]),
        (True, {"egress": [{"cidr": SERVER, "ports": 2049}]}, [(PEER, 22), (PEER, 2049), (SERVER, 2049)]),
        (False, {"egress": []}, [(PEER, 22), (PEER, 2049)]),
        (False, {"ingress": []}, [(far, port) for far in (PEER, SERVER, NEIGHBOUR) for port in (22, 2049)]),
    ],
)
def test_on_a_shared_segment_the_operator_says_what_is_open(tmp_path, isolate, rules, reached):
    wishes = {"egress": [{"cidr": "0.0.0.0/0"}], "ingress": [{"cidr": "0.0.0.0/0"}]}
    nic = Vm(plan(acme(tmp_path, {**SHARED, "firewall": rules}, isolate=isolate, firewall=wishes)), WORKER, 1)
    doors = [(far, port) for far in (PEER, SERVER, NEIGHBOUR) for port in (22, 2049)]
    assert [door for door in doors if nic.reaches(*door)] == reached


def test_a_host_that_the_nic_can_log_in_to_is_a_gap_until_the_rules_are_narrowed(tmp_path):
    (gap,) = warnings(plan(acme(tmp_path), with_host_at(SERVER)), "not-isolated")
    assert "network storage opens host pve1" in gap
    assert "`networks.storage.firewall.egress`" in gap
    narrow = {**OWN_VLAN, "firewall": {"egress": [{"cidr": SERVER, "ports": 6789}]}}
    assert warnings(plan(acme(tmp_path, narrow), with_host_at(SERVER)), "not-isolated") == []


def test_no_node_takes_a_hosts_address(tmp_path):
    with pytest.raises(RefusalError, match=r"198\.18\.1\.11 is meant for acme-db-2, but host pve1 has it"):
        plan(acme(tmp_path), with_host_at(PEER))
    live = replace(applied(plan(acme(tmp_path))), hosts=with_host_at(PEER).hosts)
    assert "has an address in the tenant's range" in warnings(plan(acme(tmp_path), live), "not-isolated")[0]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"grants": {"globex": {"networks": "storage"}}}, "pools.db.networks[0]: this tenant is not granted"),
        ({"grants": {"acme": {"networks": ["storge"]}}}, "no network storge; did you mean 'storage'?"),
        ({"network": {"cidr": "127.64.0.0/20"}}, "networks.storage.cidr: 127.64.0.0/20 overlaps"),
        ({"network": {**OWN_VLAN, "gateway": SERVER}}, "unknown key"),
        ({"podSubnet": "198.18.0.0/16"}, "podSubnet: 198.18.0.0/16 overlaps network storage"),
        (
            {"network": {**SHARED, "prefix": 27}, "pools": {**POOLS, "web": {"count": 9}}},
            "on network storage, has room for 10 workers, not 11",
        ),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, changes, fault):
    with pytest.raises(TenantryError) as raised:
        acme(tmp_path, **changes)
    assert fault in str(raised.value)


@pytest.mark.parametrize(
    ("network", "grant", "shared"),
    [
        (OWN_VLAN, {"vlan": 2001}, "VLAN 2001 on vmbr0"),
        (OWN_VLAN, {"vlan": 1001}, "VLAN 1001 on vmbr0"),
        (SHARED, {"vlan": 1001}, "VLAN 1001 on vmbr0"),
        (SHARED, {"range": "198.18.1.64-198.18.1.95"}, "addresses 198.18.1.64-198.18.1.95"),
        (SHARED, {}, None),
    ],
)
def test_two_tenants_clash_in_the_files_and_on_the_site(tmp_path, network, grant, shared):
    grants = {"acme": {"networks": ["storage"]}, "globex": {"networks": {"storage": grant}}}
    tenants = {name: {"id": number, "site": "dc1", "pools": POOLS} for number, name in enumerate(grants, 1)}
    fleet = load_fleet(fleets.write(tmp_path, tenants, site_with(network, grants), **fleets.ISOLATED["top"]))
    globex, site = (
        fleet.tenants["globex"],
        replace(EMPTY, ledgers={"acme": plan(fleet.tenants["acme"]).ledger}),
    )
    assert [shared in str(each) for each in globex.clashes] == [True] * bool(shared)
    if shared and (network, grant) != (SHARED, {"vlan": 1001}):
        with pytest.raises(RefusalError, match=f"tenant acme is live, and has (the )?{shared}"):
            plan(globex, site)


def test_a_network_in_use_cannot_move_until_it_is_taken_off_the_pools(tmp_path):
    live, moved = applied(plan(acme(tmp_path))), {**OWN_VLAN, "vlanBase": 3000}
    with pytest.raises(RefusalError, match=r"network storage cannot change from .* VLAN 2001 .* VLAN 3001"):
        plan(acme(tmp_path, moved), live)
    live = applied(plan(acme(tmp_path, moved, pools={"db": {"count": 2}}), live), live)
    assert "3001" in plan(acme(tmp_path, moved), live).ledger.networks["storage"]


def test_a_node_beyond_a_small_block_is_refused_until_it_is_replaced(tmp_path):
    small = {**SHARED, "prefix": 27}
    made = plan(acme(tmp_path, small, pools={"db": {"count": 1}}))
    nodes = {**made.ledger.nodes, "acme-db-1": made.ledger.nodes["acme-db-1"].model_copy(update={"slot": 40})}
    live = applied(replace(made, ledger=made.ledger.with_fields(nodes=nodes), vms=made.vms[:1]))
    pools = {"db": {"networks": ["storage"]}}
    with pytest.raises(RefusalError, match="acme-db-1 has offset 40"):
        plan(acme(tmp_path, small, pools=pools), live)
    (link,) = plan(acme(tmp_path, small, pools=pools, retired=["acme-db-1"]), live).vms[1].machine.extra_links
    assert str(link.address) == "198.18.0.42/16"


@pytest.mark.parametrize(
    ("site", "values", "fields"),
    [
        (fleets.ISOLATED["site"], {"routingMode": "native"}, ["cilium.values.routingMode"]),
        (fleets.ISOLATED["site"], {"enableIPv4Masquerade": False}, ["cilium.values.enableIPv4Masquerade"]),
        (fleets.ISOLATED["site"], {"routingMode": "tunnel", "bpf": {"masquerade": True}}, []),
        ({}, {"routingMode": "native"}, []),
    ],
)
def test_pod_addresses_that_the_firewall_would_drop_are_warned_of(tmp_path, site, values, fields):
    tenants = {"acme": {**fleets.ACME, "cni": "cilium", "cilium": {"values": values}}}
    found = find_warnings(load_fleet(fleets.write(tmp_path, tenants, site, **fleets.ISOLATED["top"])))
    assert [(each.file.name, each.field) for each in found] == [("acme.yaml", field) for field in fields]


def test_a_network_that_is_not_granted_is_answered_alike_whether_or_not_the_site_has_it(tmp_path):
    messages = set()
    for name in ("storage", "absent"):
        with pytest.raises(FileError) as raised:
            acme(tmp_path, grants={"globex": {}}, pools={"db": {"networks": [name]}})
        messages.add(raised.value.findings[0].message.replace(name, "NAME"))
    (message,) = messages
    assert "list it as `sites.dc1.tenants.acme.networks` in fleet.yaml" in message


def test_the_operator_is_told_to_keep_a_router_out_of_its_dhcp(tmp_path):
    (network,) = (each for each in tenant_prerequisites(acme(tmp_path)) if each.topic == "Network storage")
    assert "DHCP there must offer neither those nor a router" in network.text
