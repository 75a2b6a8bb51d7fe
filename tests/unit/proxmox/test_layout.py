"""Where a tenant's addresses go, wherever its gateway is and whatever the operator has chosen."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tenantry.fleet.errors import FileError, TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites.proxmox.plan.layout import LayoutError, layout_for
from tenantry.sites.proxmox.settings import ProxmoxSettings
from tests.support import fleets
from tests.support.firewalls import Vm
from tests.support.fleets import EMPTY, applied, host, plan

LAN = {"cidr": "127.64.0.0/24", "prefix": 27, "gateway": "127.64.0.1"}
PUBLIC = "203.0.113.9"


def at(offset):
    return f"127.64.1.{offset}"


def granting(network=None, **grant):
    site = {"tenants": {"acme": {"network": grant}}, **fleets.ISOLATED["site"]}
    return {**site, "network": network} if network else site


def acme(folder, site, **fields):
    return fleets.tenant(folder, site, fleets.ISOLATED["top"], **{"pools": {"a": {}}, **fields})


def layout_with(**grant):
    return layout_for(ProxmoxSettings.model_validate({**fleets.SITE, **granting(**grant)}), "acme", 1)


OFFSET = st.integers(1, 254)


@given(
    gateway=OFFSET | st.integers(1, 12),
    vip=st.none() | OFFSET,
    balancers=st.none() | st.tuples(OFFSET, st.integers(0, 20)),
)
def test_no_address_has_two_uses_and_no_slot_moves(gateway, vip, balancers):
    chosen = balancers and f"{at(balancers[0])}-{at(min(sum(balancers), 254))}"
    try:
        layout = layout_with(gateway=at(gateway), vip=vip and at(vip), loadBalancers=chosen)
    except LayoutError:
        assert vip or balancers
        assume(False)
    slots = [*layout.slots(control_plane=True), *layout.slots(control_plane=False)]
    first, last = map(int, layout.load_balancers)
    used = [layout.vip, *map(IPv4Address, range(first, last + 1)), *map(layout.address, slots)]
    assert len({layout.gateway, *used}) == len(used) + 1
    assert all(map(layout.owns, used))
    assert not layout.owns(layout.gateway)
    assert all(str(layout.address(slot)) == at(slot) and layout.has_slot(slot) for slot in slots)


@pytest.mark.parametrize(
    ("network", "number", "gateway", "vip", "nodes"),
    [
        ({**fleets.SITE["network"], "gatewayOffset": 254}, 1, at(254), at(2), [at(3), at(10)]),
        ({**fleets.SITE["network"], "gatewayOffset": 2}, 1, at(2), at(1), [at(3), at(10)]),
        ({**fleets.SITE["network"], "gatewayOffset": 3}, 1, at(3), at(2), [at(4), at(10)]),
        ({"cidr": at("0/24"), "prefix": 27, "gateway": at(254)}, 7, at(254), at(226), [at(227), at(234)]),
        ({"cidr": at("0/24"), "prefix": 27, "gateway": at(42)}, 1, at(42), at(34), [at(35), at(43)]),
    ],
)
def test_a_gateway_in_the_block_is_passed_over_and_stays_closed(
    tmp_path, network, number, gateway, vip, nodes
):
    made = plan(acme(tmp_path, granting(network), id=number))
    assert (str(made.layout.gateway), str(made.cluster.api_address)) == (gateway, vip)
    assert [str(vm.machine.address) for vm in made.vms] == nodes
    vm = Vm(made, made.vms[1].vmid)
    assert vm.reaches(vip, 6443)
    assert not (vm.reaches(gateway, 22) or vm.reaches(PUBLIC, 443, source=gateway))


def test_a_host_may_be_the_gateway_in_the_block(tmp_path):
    site = replace(EMPTY, hosts=(host("pve1", addresses=frozenset([IPv4Address(at(254))])),))
    assert fleets.warnings(plan(acme(tmp_path, granting(gateway=at(254))), site), "not-isolated") == []


def test_a_static_machine_cannot_have_the_gateway(tmp_path):
    with pytest.raises(FileError, match=r"127\.64\.1\.254 is the gateway"):
        acme(tmp_path, granting(gateway=at(254)), pools={"metal": {"addresses": [at(254)]}})


def test_a_flat_lan_may_be_on_one_vlan(tmp_path):
    layout = plan(acme(tmp_path, granting({**LAN, "vlan": 20}))).layout
    assert (str(layout.segment), layout.has_own_segment) == ("VLAN 20 on vmbr0", False)


CHOSEN = {"vip": "127.64.0.10", "loadBalancers": "127.64.0.200-127.64.0.209"}


def test_chosen_addresses_outside_the_block_are_the_tenants_own(tmp_path):
    made = plan(acme(tmp_path, granting(LAN, **CHOSEN)))
    assert made.cluster.endpoint == "https://127.64.0.10:6443"
    assert "-".join(map(str, made.cluster.load_balancers)) == CHOSEN["loadBalancers"]
    node, worker = Vm(made), Vm(made, 101010)
    claimed = [f"127.64.0.{each}" for each in (10, 11, 34, 52, 200, 209, 210)]
    assert [each for each in claimed if node.reaches(PUBLIC, 443, source=each)] == [
        "127.64.0.10",
        "127.64.0.200",
        "127.64.0.209",
    ]
    assert (worker.reaches("127.64.0.10", 6443), worker.reaches("127.64.0.11", 6443)) == (True, False)
    assert worker.admits(PUBLIC, 80, dest="127.64.0.200")


def test_a_chosen_address_clashes_with_a_neighbours_block_in_the_files_and_on_the_site(tmp_path):
    tenants = {"acme": fleets.ACME, "globex": {"id": 6, "site": "dc1"}}
    fleet = load_fleet(fleets.write(tmp_path, tenants, granting(LAN, **CHOSEN), **fleets.ISOLATED["top"]))
    first, second = fleet.tenants["acme"], fleet.tenants["globex"]
    assert "addresses 127.64.0.200-127.64.0.209 would be shared with" in str(first.clashes[0])
    with pytest.raises(RefusalError, match="tenant acme is live, and has the addresses"):
        plan(second, replace(EMPTY, ledgers={"acme": plan(first).ledger}))


def test_a_live_tenant_is_not_given_load_balancers_in_a_neighbours_block(tmp_path):
    globex = plan(acme(tmp_path / "other", granting(LAN), id=6)).ledger.with_fields(tenant="globex", nodes={})
    live = applied(plan(acme(tmp_path, granting(LAN))), replace(EMPTY, ledgers={"globex": globex}))
    with pytest.raises(RefusalError, match="tenant globex is live, and has the addresses"):
        plan(acme(tmp_path, granting(LAN, loadBalancers=CHOSEN["loadBalancers"])), live)


def test_a_live_tenant_keeps_its_vip_and_may_get_other_load_balancers(tmp_path):
    live = applied(plan(acme(tmp_path, granting(), loadBalancer=True)))

    def after(**grant):
        return plan(acme(tmp_path, granting(**grant), loadBalancer=True), live)

    assert after(vip=at(2)).effects == ()
    with pytest.raises(RefusalError, match=r"vip cannot change from 127\.64\.1\.2 to 127\.64\.1\.250"):
        after(vip=at(250))
    with pytest.raises(
        RefusalError, match=r"127\.64\.1\.10 would be for load balancers, but acme-a-1 has it"
    ):
        after(loadBalancers=f"{at(10)}-{at(20)}")
    (effect,) = after(loadBalancers=f"{at(11)}-{at(20)}").effects
    assert effect == (f"a load balancer whose address is outside {at(11)}-{at(20)} gets another", True)


@pytest.mark.parametrize(
    ("grant", "fault"),
    [
        ({"vip": "127.64.2.9"}, "`vip` must lie in 127.64.1.1-127.64.1.254"),
        ({"vip": at(255)}, "`vip` must lie in"),
        ({"vip": at(1)}, "`vip` would hand out the gateway"),
        ({"loadBalancers": f"{at(2)}-{at(9)}"}, "`loadBalancers` holds the VIP"),
        ({"loadBalancers": f"{at(3)}-{at(9)}"}, "leave room for 0 of these nodes"),
        ({"loadBalancers": f"{at(90)}-{at(80)}"}, f"write {at(80)}-{at(90)}"),
    ],
)
def test_addresses_that_cannot_work_are_refused(tmp_path, grant, fault):
    with pytest.raises(TenantryError) as raised:
        acme(tmp_path, granting(**grant))
    assert fault in str(raised.value)
