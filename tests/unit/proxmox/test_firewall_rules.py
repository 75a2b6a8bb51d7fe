"""The planned rules, judged by the simulator's own reading of Proxmox's firewall."""

from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets
from tests.support.firewalls import Vm
from tests.support.fleets import EMPTY, host, plan, warnings

NODE, WORKER, VIP, BALANCER, GATEWAY = (f"127.64.1.{slot}" for slot in (3, 10, 2, 170, 1))
NEIGHBOUR, PROXMOX, PRIVATE, RESOLVER, PUBLIC = (
    "127.64.2.3",
    "127.0.0.1",
    "192.168.7.7",
    "10.0.0.53",
    "203.0.113.9",
)


def isolated(folder, operators=None, site=None, **fields):
    settings = {"firewall": {"isolate": True, **(operators or {})}, **(site or {})}
    return fleets.tenant(folder, settings, fleets.ISOLATED["top"], pools={"a": {}}, **fields)


def test_without_rules_there_is_no_firewall(tmp_path):
    assert plan(fleets.tenant(tmp_path)).firewalls == {}


def test_an_isolated_tenant_reaches_itself_its_resolver_and_the_internet(tmp_path):
    vm = Vm(plan(isolated(tmp_path)))
    assert vm.reaches(WORKER, 8472, "udp")
    assert vm.reaches(RESOLVER, 53, "udp")
    assert vm.reaches(PUBLIC, 8443)
    closed = [NEIGHBOUR, PROXMOX, PRIVATE, RESOLVER, GATEWAY, "169.254.7.7", "224.0.0.251", "255.255.255.255"]
    assert [address for address in closed if vm.reaches(address, 22) or vm.reaches(address, 67, "udp")] == []
    assert not vm.reaches("fe80::1", 8006, source="fe80::2")


def test_it_admits_its_apis_and_load_balancers_but_no_neighbour(tmp_path):
    vm = Vm(plan(isolated(tmp_path)))
    assert [port for port in (22, 2379, 6443, 10250, 30080, 50000) if vm.admits(PUBLIC, port)] == [
        6443,
        50000,
    ]
    assert vm.admits(PUBLIC, 80, dest=BALANCER)
    assert not vm.admits(NEIGHBOUR, 6443)
    assert not vm.admits(NEIGHBOUR, 80, dest=BALANCER)


def test_a_vm_sends_only_from_its_own_address_the_load_balancers_and_if_it_may_hold_it_the_vip(tmp_path):
    made = plan(isolated(tmp_path))
    claimed = [NODE, WORKER, VIP, BALANCER, GATEWAY, NEIGHBOUR, "127.64.1.159", "127.64.1.192"]
    assert [each for each in claimed if Vm(made).reaches(PUBLIC, 443, source=each)] == [NODE, VIP, BALANCER]
    assert [each for each in claimed if Vm(made, 101010).reaches(PUBLIC, 443, source=each)] == [
        WORKER,
        BALANCER,
    ]


def test_a_tenants_lists_replace_the_defaults(tmp_path):
    rules = {
        "ingress": [{"cidr": "203.0.113.0/24", "ports": [80, "30000-32767"]}],
        "egress": [{"cidr": ["198.51.100.1"], "protocol": "UDP", "ports": 514}],
    }
    vm = Vm(plan(isolated(tmp_path, {"admins": "10.9.0.0/24"}, firewall=rules)))
    assert [port for port in (80, 81, 6443, 30080, 50000) if vm.admits(PUBLIC, port)] == [80, 30080]
    assert not vm.admits("198.51.100.1", 80, dest=BALANCER)
    assert vm.admits("10.9.0.4", 50000)
    assert vm.reaches("198.51.100.1", 514, "udp")
    assert not vm.reaches("198.51.100.1", 514)


NETWORKS = st.sampled_from(["0.0.0.0/0", "127.0.0.0/8", "0.0.0.0/1", "192.0.0.0/4", "127.64.0.0/16", PUBLIC])
OPENING = st.fixed_dictionaries(
    {"cidr": st.lists(NETWORKS, min_size=1, max_size=3)},
    optional={"ports": st.sampled_from([22, 8006, "1-65535"]), "protocol": st.sampled_from(["tcp", "udp"])},
)
SERVER = st.sampled_from([NEIGHBOUR, PROXMOX, PRIVATE, PUBLIC, "pve.example.com"])
WISHES = st.fixed_dictionaries(
    {
        "firewall": st.fixed_dictionaries(
            {}, optional=dict.fromkeys(["ingress", "egress"], st.lists(OPENING, max_size=3))
        )
    },
    optional={
        "proxy": st.builds(dict, https=SERVER.map("http://{}:8006".format)),
        "registryMirrors": st.builds(lambda name: {"*": [f"https://{name}:22"]}, SERVER),
        "ntp": st.lists(SERVER, max_size=1),
        "dns": st.sampled_from([[NEIGHBOUR], [PROXMOX], [PUBLIC, RESOLVER], [RESOLVER]]),
    },
)


@given(wishes=WISHES)
def test_no_tenant_file_lifts_the_isolation_or_stops_the_cluster_from_booting(tmp_path_factory, wishes):
    try:
        vm = Vm(plan(isolated(tmp_path_factory.getbasetemp() / "wishes", **wishes)))
    except FileError:
        assume(False)
    doors = [(port, protocol) for port in (22, 53, 123, 443, 6443, 8006) for protocol in ("tcp", "udp")]
    assert not [
        (far, door) for far in (NEIGHBOUR, PROXMOX, PRIVATE) for door in doors if vm.reaches(far, *door)
    ]
    assert not [door for door in doors if vm.admits(NEIGHBOUR, *door)]
    images = 8006 if "proxy" in wishes else 22 if "registryMirrors" in wishes else 443
    assert all(
        vm.reaches(*each)
        for each in [(VIP, 6443), (RESOLVER, 53, "udp"), (PUBLIC, 123, "udp"), (PUBLIC, images)]
    )
    assert all(vm.admits(*each) for each in [(WORKER, 50001), (PRIVATE, 50000), (PRIVATE, 6443)])


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"firewall": {"isolate": False}}, "firewall.isolate: only the operator may set this"),
        (
            {"firewall": {"egress": [{"cidr": "127.64.2.0/24"}]}},
            "egress[0].cidr: 127.64.2.0/24 would stay closed",
        ),
        (
            {"firewall": {"ingress": [{"cidr": NEIGHBOUR}]}},
            "ingress[0].cidr: 127.64.2.3/32 would stay closed",
        ),
        ({"proxy": {"https": f"http://{PROXMOX}:8006"}}, "proxy: the nodes could not reach 127.0.0.1"),
        ({"dns": [PRIVATE]}, "dns: the nodes could not reach 192.168.7.7"),
        ({"dns": []}, "dns: an isolated tenant cannot use the hosts' name servers"),
        ({"firewall": {"egress": [{"cidr": PUBLIC, "port": 1}]}}, "unknown key; did you mean 'ports'?"),
        ({"firewall": {"egress": [{"cidr": PUBLIC, "ports": "9-1"}]}}, "'9-1' is not a port or a range"),
        ({"firewall": {"egress": [{"cidr": PUBLIC, "ports": [*range(1, 17)]}]}}, "split it"),
    ],
)
def test_what_would_have_no_effect_is_refused(tmp_path, fields, fault):
    with pytest.raises(FileError) as raised:
        isolated(tmp_path, **fields)
    assert fault in str(raised.value)


def test_isolation_needs_to_know_the_name_servers(tmp_path):
    with pytest.raises(FileError, match=r"firewall\.isolate: .* add `dns"):
        load_fleet(fleets.write(tmp_path, site=fleets.ISOLATED["site"]))


def test_a_tenant_may_use_its_gateway_for_dns_and_nothing_else(tmp_path):
    vm = Vm(plan(isolated(tmp_path, dns=[GATEWAY])))
    assert (vm.reaches(GATEWAY, 53, "udp"), vm.reaches(GATEWAY, 8006)) == (True, False)


def test_the_operator_makes_exceptions_for_all_or_for_one(tmp_path):
    grants = {"tenants": {"acme": {"firewall": {"ingress": [{"cidr": "127.64.2.0/24", "ports": 5432}]}}}}
    vm = Vm(plan(isolated(tmp_path, {"egress": [{"cidr": PRIVATE, "ports": 443}]}, grants)))
    assert (vm.reaches(PRIVATE, 443), vm.reaches(PRIVATE, 22)) == (True, False)
    assert (vm.admits(NEIGHBOUR, 5432), vm.admits(NEIGHBOUR, 6443)) == (True, False)


def test_many_granted_subnets_still_fit_proxmoxs_limits(tmp_path):
    grants = {f"t{n}": {"network": {"subnet": f"198.18.{2 * n}.0/24"}} for n in range(100)}
    vm = Vm(plan(isolated(tmp_path, site={"tenants": grants})))
    assert [n for n in range(200) if vm.reaches(f"198.18.{n}.9", 22)] == list(range(1, 200, 2))


def test_on_a_flat_lan_the_rest_of_the_lan_gets_in_but_is_not_reached(tmp_path):
    network = {"cidr": "127.64.1.0/24", "prefix": 27, "gateway": GATEWAY}
    vm = Vm(plan(isolated(tmp_path, site={"network": network})))
    assert (vm.admits("127.64.1.100", 50000), vm.reaches("127.64.1.100", 50000)) == (True, False)


def test_a_management_cluster_that_is_a_tenant_must_be_named_and_then_gets_through(tmp_path):
    def fleet(**operators):
        tenants = {"acme": fleets.ACME, "hub": {"id": 2, "site": "dc1", "ccm": False}}
        settings = {"firewall": {"isolate": True, **operators}}
        return load_fleet(fleets.write(tmp_path, tenants, settings, **fleets.ISOLATED["top"]))

    hub = plan(fleet(managementTenant="hub").tenant("hub"))
    site = replace(EMPTY, ledgers={"hub": hub.ledger}, management_address=IPv4Address("127.64.2.2"))
    with pytest.raises(RefusalError, match="managementTenant: hub"):
        plan(fleet().tenant("acme"), site)
    acme = Vm(plan(fleet(managementTenant="hub").tenant("acme"), site))
    assert (acme.admits(NEIGHBOUR, 6443), acme.admits(NEIGHBOUR, 10250), acme.reaches(NEIGHBOUR, 6443)) == (
        True,
        False,
        False,
    )
    assert [Vm(hub, 102003).reaches(*each) for each in [(VIP, 6443), (PROXMOX, 1), (PROXMOX, 22)]] == [
        True,
        True,
        False,
    ]


def test_what_comes_through_its_own_gateway_is_no_neighbours(tmp_path):
    assert Vm(plan(isolated(tmp_path))).admits(GATEWAY, 50000)


@given(number=st.integers(1, 7), address=st.integers(2, 254).map("127.64.1.{}".format))
def test_no_id_on_a_flat_lan_takes_in_a_host(tmp_path_factory, number, address):
    network = {"cidr": "127.64.1.0/24", "prefix": 27, "gateway": GATEWAY}
    acme = isolated(tmp_path_factory.getbasetemp() / "flat", site={"network": network}, id=number)
    with suppress(RefusalError):
        vm = Vm(
            plan(acme, replace(EMPTY, hosts=(host("pve1", addresses=frozenset([IPv4Address(address)])),))),
            100003 + 1000 * number,
        )
        assert not (vm.reaches(address, 8006) or vm.reaches(PUBLIC, 443, source=address))


def test_nor_the_fleets_name_server(tmp_path):
    with pytest.raises(FileError, match=r"holds 127\.64\.1\.53, which is the dns server"):
        fleets.tenant(tmp_path, top={"defaults": {"dns": ["127.64.1.53"]}})


@pytest.mark.parametrize(
    ("opening", "is_a_gap"), [({}, True), ({"ports": "1-100"}, True), ({"ports": 53}, False)]
)
def test_an_exception_that_opens_a_host_is_a_gap(tmp_path, opening, is_a_gap):
    site = replace(EMPTY, hosts=(host("pve1", addresses=frozenset([IPv4Address(PRIVATE)])),))
    made = plan(isolated(tmp_path, {"egress": [{"cidr": "0.0.0.0/0", **opening}]}), site)
    assert ["opens host pve1" in each for each in warnings(made, "not-isolated")] == [True] * is_a_gap


def test_a_management_tenant_whose_ledger_is_unreadable_is_not_shut_out(tmp_path):
    with pytest.raises(RefusalError, match="the rules would shut it out"):
        plan(
            isolated(tmp_path, {"managementTenant": "hub"}), replace(EMPTY, pools=frozenset({"tenantry/hub"}))
        )


def test_the_plan_says_when_the_rules_would_not_isolate(tmp_path):
    exposed = host("pve1", addresses=frozenset(map(IPv4Address, [PRIVATE, PUBLIC])))
    switch, hosts = warnings(
        plan(isolated(tmp_path), replace(EMPTY, firewall_is_on=False, hosts=(exposed,))), "not-isolated"
    )
    assert "the datacenter firewall is off" in switch
    assert f"tenants can reach the hosts at {PUBLIC};" in hosts
