"""The plan of a Hetzner tenant, from its files and a snapshot of its project."""

import random
from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.values import GIB
from tenantry.fleet.windows.holding import hold
from tenantry.fleet.windows.in_force import InForce
from tenantry.sites.cloud.plan import marks
from tenantry.sites.cloud.plan.marks import MarkError
from tenantry.sites.hetzner.plan import labels
from tenantry.sites.hetzner.plan.labels import mark_in
from tests.support import hetzner_fleets as hetzner
from tests.support.hetzner_fleets import CATALOG, EMPTY, applied, image, with_server

WEB = "acme-web-1"
PUBLIC = {"public": {"ports": [{"port": 443, "targetPort": 30443, "pools": ["web"]}]}}


@pytest.fixture
def plan(tmp_path):
    def plan(snapshot=EMPTY, web=None, purpose="apply", **fields):
        pools = {"pools": {"web": web}} if web is not None else {}
        return hetzner.plan(hetzner.tenant(tmp_path, **pools | fields), snapshot, purpose=purpose)

    return plan


@pytest.fixture
def refusal(plan):
    def refusal(*arguments, **fields):
        with pytest.raises(RefusalError) as caught:
            plan(*arguments, **fields)
        (found,) = caught.value.findings
        return f"{found.code}: {found.message}"

    return refusal


def server(made, name=WEB):
    return next(each for each in made.servers if each.name == name)


def with_types(snapshot, *types):
    offered = {**CATALOG.server_types, **{each.name: each for each in types}}
    return replace(snapshot, catalog=replace(CATALOG, server_types=offered))


def rules(made):
    every = made.firewall.rules_with({each.name: each.name for each in made.load_balancers})
    return [
        " ".join(filter(None, [each.direction, each.protocol, each.port, *each.networks])) for each in every
    ]


def test_a_new_tenant_has_no_public_address_yet(plan):
    made = plan()
    (machine,) = made.cluster.machines
    assert (made.is_new, made.new_machines) == (True, {"acme-cp-1": "fsn1"})
    assert machine.address == made.cluster.api_address == UNALLOCATED
    assert (str(machine.inner_address), machine.platform) == ("127.64.1.1", "hcloud")
    assert machine.private_link == "eth1"
    assert made.cluster.never_bootstrapped
    assert not made.cluster.uses_kubespan


def test_a_second_plan_declares_the_same(plan):
    fields = {"pools": {"web": {"count": 12}, "far": {"location": "hil"}}, "listeners": PUBLIC}
    first = plan(**fields)
    second = plan(applied(first), **fields)
    assert (second.new_machines, second.effects, second.warnings, second.is_new) == ({}, (), (), False)
    assert second.site_settings == first.site_settings
    assert second.cluster.without_given_addresses().machines == first.cluster.machines
    assert second.cluster.allocated_machines == list(second.cluster.machines)
    assert (second.cluster.recorded_ca, second.cluster.recorded_serial) == (hetzner.CA, 1)


@pytest.mark.parametrize(
    ("web", "site", "chosen"),
    [
        ({}, {}, "cx23"),
        ({"cpu": 3}, {}, "cx33"),
        ({"memory": "9Gi"}, {}, "ccx33"),
        ({"disk": "41Gi"}, {}, "cx33"),
        ({"location": "hil"}, {}, "cpx22"),
        ({}, {"serverTypes": ["cpx22", "ccx33"]}, "cpx22"),
        ({"serverType": "cax11"}, {}, "cax11"),
    ],
)
def test_a_pool_gets_the_cheapest_type_that_fits_or_the_one_it_names(plan, web, site, chosen):
    assert server(plan(web=web, site=site)).machine.size.model == chosen


def test_a_type_that_is_being_retired_is_chosen_last_and_warned_of(plan):
    ending = with_types(EMPTY, replace(CATALOG.server_types["cx23"], retirements={"fsn1": "2027-03-01"}))
    assert server(plan(ending, {})).machine.size.model == "cx33"
    (warned,) = plan(ending, {"serverType": "cx23", "count": 3}).warnings
    assert "no new cx23 in fsn1 from 2027-03-01" in warned.message


def test_a_live_server_keeps_its_type_while_it_fits(plan):
    live = with_types(applied(plan(web={})), hetzner.server_type("cheap", 2, 4, 40, "0.99"))
    made = plan(live, {"count": 2})
    assert [each.machine.size.model for each in made.servers] == ["cx23", "cx23", "cheap"]
    assert made.warnings == ()


def test_a_live_server_keeps_a_type_that_the_catalog_has_dropped(plan):
    live = applied(plan(web={"serverType": "cx33"}))
    offered = {name: each for name, each in CATALOG.server_types.items() if name != "cx33"}
    made = plan(replace(live, catalog=replace(CATALOG, server_types=offered)), {"serverType": "cx33"})
    assert (server(made).machine.size.model, made.price.monthly) == ("cx33", made.price.today)


def test_a_resize_keeps_the_disk_so_that_it_can_be_undone(plan):
    small = applied(plan(web={}))
    grown = plan(small, {"cpu": 4})
    assert (server(grown).machine.size.model, server(grown).machine.size.disk) == ("cx33", 40 * GIB)
    assert (grown.new_machines, grown.effects) == ({}, ())
    (warned,) = plan(applied(grown), {}).warnings
    assert "`serverType: cx23` would resize" in warned.message
    assert server(plan(applied(grown), {"serverType": "cx23"})).machine == server(plan(small, {})).machine


def test_a_type_that_is_no_longer_granted_is_changed_only_in_a_window(tmp_path):
    before = hetzner.tenant(tmp_path)
    live, in_force = applied(hetzner.plan(before)), InForce.of(before)
    after = hetzner.tenant(tmp_path, site={"serverTypes": ["cx33"]})
    plans = [hetzner.plan(each, live) for each in (after, hold(after, in_force).tenant)]
    assert [each.servers[0].machine.size.model for each in plans] == ["cx33", "cx23"]


def test_a_disk_that_must_grow_is_announced(plan):
    (effect,) = plan(applied(plan(web={})), {"disk": "60Gi"}).effects
    assert effect.text.startswith("the disk of acme-web-1 grows from 40Gi to 80Gi")


@pytest.mark.parametrize(
    ("web", "expected"),
    [
        ({"serverType": "cx99"}, "Hetzner has no server type cx99"),
        (
            {"serverType": "cpx11"},
            "retired cpx11 in fsn1 on 2026-01-01, which pool web names; name another, such as cx23",
        ),
        ({"serverType": "cx23", "location": "hil"}, "hil does not have cx23"),
        ({"serverType": "cx23", "memory": "8Gi"}, "asks for `memory: 8Gi`, but cx23 has 4Gi"),
        ({"cpu": 9, "count": 3}, "fsn1 has no x86 server type with 9 cores"),
    ],
)
def test_a_type_that_cannot_be_had_is_named_once(refusal, web, expected):
    assert expected in refusal(web=web)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"web": {"location": "nbg1"}}, "acme-web-1 cannot move from fsn1 to nbg1"),
        ({"web": {"serverType": "cax11"}}, "from x86 to cax11, which is arm"),
        ({"web": {"serverType": "cx23"}}, "disk of 40Gi is smaller than its own of 80Gi"),
        ({"id": 2}, "id cannot change from 1 to 2"),
        ({"site": {"network": "127.65.0.0/16"}}, "network cannot change"),
        ({"podSubnet": "10.200.0.0/16"}, "podSubnet cannot change"),
        ({"controlPlane": {"location": "hil"}, "retired": ["acme-cp-1"]}, "from eu-central to us-west"),
    ],
)
def test_an_unsafe_edit_is_refused(plan, refusal, fields, expected):
    found = refusal(applied(plan(web={"cpu": 4})), **fields)
    assert found.startswith("cannot-change")
    assert expected in found


def test_retiring_a_node_moves_it_as_the_refusal_says(plan):
    live = applied(plan(web={}))
    made = plan(live, {"location": "nbg1"}, retired=[WEB])
    (leaving,) = made.cluster.leaving
    assert made.new_machines == {"acme-web-2": "nbg1"}
    assert leaving.machine == server(plan(live, {})).machine
    assert server(made, "acme-web-2").machine.inner_address != leaving.machine.inner_address


def test_a_name_taken_out_of_retired_does_not_replace_the_control_plane(plan, refusal):
    assert "acme-cp-1 would replace acme-cp-2" in refusal(applied(plan(retired=["acme-cp-1"])))


def test_the_control_plane_may_shrink_while_a_member_is_healed(plan):
    live = with_server(applied(plan(controlPlane={"count": 5})), "acme-cp-2")
    made = plan(live, controlPlane={"count": 3})
    assert ([*made.new_machines], len(made.cluster.leaving)) == (["acme-cp-2"], 2)


def test_a_server_that_never_started_may_still_move(plan):
    held = applied(plan(web={}), stage="held")
    made = plan(held, {"location": "nbg1"}, podSubnet="10.200.0.0/16")
    assert (made.new_machines[WEB], server(made).machine.address) == ("nbg1", UNALLOCATED)


@pytest.mark.parametrize("stage", ["held", "retired", None])
def test_a_successor_has_the_same_addresses_and_another_identity(plan, stage):
    live = applied(plan(web={"count": 2}))
    before = server(plan(live, {"count": 2})).machine
    tags = live.servers_of("acme")[WEB].labels | {marks.STAGE: stage}
    made = plan(with_server(live, WEB, **({"labels": tags} if stage else {})), {"count": 2})
    assert made.new_machines == {WEB: "fsn1"}
    assert (before.identity, server(made).machine) == ("1", replace(before, identity="2"))
    assert (len(made.effects), made.cluster.leaving) == (1 if stage else 0, ())


def test_no_edit_moves_a_node_or_overfills_a_group(plan):
    chance, snapshot, before = random.Random(1), EMPTY, {}
    for _ in range(12):
        pools = {name: {"count": chance.randrange(24)} for name in chance.sample("abc", 2)}
        made = plan(snapshot, pools=pools)
        after = {each.name: (each.machine.inner_address, each.placement_group) for each in made.servers}
        assert all(after[name] == before[name] for name in after.keys() & before.keys())
        at_peak = [*(before | after).values(), (made.load_balancers[0].private_address, None)]
        addresses, groups = zip(*at_peak, strict=True)
        assert len(set(addresses)) == len(addresses)
        assert max(map(groups.count, groups)) <= 10
        snapshot, before = applied(made), after


def test_a_full_network_is_refused(refusal):
    assert "no address left" in refusal(web={"count": 126}, site={"network": "127.64.0.0/24"})


def test_another_zone_or_a_static_machine_brings_kubespan(plan):
    site = {"tenants": {"acme": {"static": ["127.9.0.0/28"]}}}
    for web, is_meshed in (
        ({"location": "nbg1"}, False),
        ({"location": "hil"}, True),
        ({"addresses": ["127.9.0.1"]}, True),
    ):
        made = plan(web=web, site=site)
        assert made.cluster.uses_kubespan == ("in udp 51820 0.0.0.0/0" in rules(made)) == is_meshed
        assert (made.cluster.machines[-1].private_address is None) == is_meshed


def test_another_zone_needs_a_discovery_service(plan):
    with pytest.raises(FileError, match=r"acme.yaml:\d+: pools.web.location: .*`discovery`"):
        plan(web={"location": "hil"}, site={"discovery": None})


def test_the_firewall_opens_the_apis_to_admins_and_what_the_file_lists(plan):
    ingress = [{"cidr": "127.5.0.0/16", "ports": [80, "8000-8099"]}, {"cidr": "127.6.0.1"}]
    assert rules(plan(site={"adminNetworks": ["127.4.0.0/24"]}, firewall={"ingress": ingress})) == [
        "in tcp 50000 127.4.0.0/24",
        "in tcp 6443 127.4.0.0/24",
        "in tcp 80 127.5.0.0/16",
        "in tcp 8000-8099 127.5.0.0/16",
        "in tcp 1-65535 127.6.0.1/32",
        "in udp 1-65535 127.6.0.1/32",
        "in icmp 127.6.0.1/32",
    ]


def test_closed_egress_leaves_what_a_node_needs(plan):
    made = plan(web={"location": "hil"}, dns=["127.0.0.53"], firewall={"egress": []})
    assert [each for each in rules(made) if each.startswith("out")] == [
        "out udp 53 127.0.0.53/32",
        "out tcp 53 127.0.0.53/32",
        "out udp 123 0.0.0.0/0",
        "out tcp 443 0.0.0.0/0",
        "out tcp 2 127.0.0.1/32",
        "out udp 51820 0.0.0.0/0",
        "out tcp 6443 acme-api/32",
    ]


def test_a_listener_at_home_needs_no_rule_and_one_abroad_lets_only_its_load_balancer_in(plan):
    home, abroad = (plan(web={"location": each}, listeners=PUBLIC) for each in ("nbg1", "hil"))
    assert (
        home.load_balancers[1].selector
        == "tenantry/tenant=acme,tenantry/stage=started,tenantry/pool in (web)"
    )
    assert home.load_balancers[1].private_address in home.cluster.subnet
    assert rules(home) == rules(plan())
    assert (abroad.load_balancers[1].location, abroad.load_balancers[1].private_address) == ("hil", None)
    assert rules(abroad)[-1] == "in tcp 30443 acme-listener-public/32"


def test_a_listener_that_hetzner_cannot_give_is_refused(plan, refusal):
    both = {"public": {"ports": [{"port": 443, "pools": ["web", "far"]}]}}
    assert "one network zone" in refusal(pools={"web": {}, "far": {"location": "hil"}}, listeners=both)
    assert "26 nodes, and lb11 takes 25" in refusal(web={"count": 26}, listeners=PUBLIC)
    assert "no load balancer type lb99" in refusal(site={"loadBalancerType": "lb99"})
    live = applied(plan(web={}, listeners=PUBLIC))
    assert "another key" in refusal(live, {"location": "hil"}, retired=[WEB], listeners=PUBLIC)


def test_removing_a_listener_is_disruptive(plan):
    (effect,) = plan(applied(plan(web={}, listeners=PUBLIC)), {}).effects
    assert (effect.disrupts, effect.text.startswith("listener public is removed")) == (True, True)


def test_the_nearest_snapshot_is_chosen(plan, refusal):
    exact = labels.schematic_label(Schematic(()).id)
    images = [image(7, schematic=exact), image(8), image(9, "1.12.1"), image(10, "1.12.7"), image(11, "junk")]
    for first, chosen in ((0, 7), (1, 8), (2, 9)):
        assert plan(replace(EMPTY, images=tuple(images[first:]))).servers[0].image == chosen
    newer = replace(EMPTY, images=tuple(images[3:]))
    assert "no x86 snapshot with the label tenantry/talos=1.12.6" in refusal(newer)
    assert plan(newer, site={"tenants": {"acme": {"image": 11}}}).servers[0].image == 11
    assert "no snapshot 12" in refusal(newer, site={"tenants": {"acme": {"image": 12}}})
    assert "needs a disk of 80Gi" in refusal(replace(EMPTY, images=(image(1, disk=80),)))
    assert server(plan(web={"serverType": "cax11"})).image == 2


def test_a_live_tenant_needs_no_snapshot(plan):
    assert plan(replace(applied(plan()), images=())).new_machines == {}


def test_what_is_not_the_tenants_is_refused(plan, refusal):
    live = applied(plan(web={}))
    theirs = replace(live, network=replace(live.network, labels=marks.owned_by("globex")))
    assert refusal(theirs).startswith("token-shared: its token opens the project of globex")
    assert "unmarked: the network" in refusal(replace(live, network=replace(live.network, labels={})))
    stranger = with_server(live, WEB, labels={})
    assert "unmarked: the server acme-web-1" in refusal(stranger, {})
    assert plan(stranger).cluster.leaving == ()


@pytest.mark.parametrize("kind", ["servers", "primary_ips", "load_balancers"])
def test_a_renamed_object_is_not_taken_for_unwanted(plan, refusal, kind):
    live = applied(plan())
    (only,) = getattr(live, kind)
    found = refusal(replace(live, **{kind: (replace(only, name="acme-old-1"),)}))
    assert f"{only.name} (id {only.id}) is now called acme-old-1" in found


def test_a_copy_of_a_server_or_another_address_is_refused(plan, refusal):
    live = applied(plan(web={}))
    copy = replace(live.servers[1], id=1, name="experiment")
    assert "but not a node's name" in refusal(replace(live, servers=(*live.servers, copy)), {})
    assert "in place of the primary IP" in refusal(
        with_server(live, WEB, address=IPv4Address("127.0.0.9")), {}
    )


def test_what_was_deleted_by_hand_calls_for_a_repair_of_the_state(plan):
    live = applied(plan())
    assert [plan(each).may_need_repairs for each in (EMPTY, live, replace(live, firewalls=()))] == [
        False,
        False,
        True,
    ]


def test_the_mark_keeps_its_stored_form(plan):
    stored = applied(plan()).network.labels
    assert stored == {
        "tenantry/format": "1",
        "tenantry/tenant": "acme",
        "tenantry/id": "1",
        "tenantry/site": "dc1",
        "tenantry/contract": "v1.12",
        "tenantry/pod-subnet": "10.244.0.0-16",
        "tenantry/service-subnet": "10.96.0.0-12",
        "tenantry/cni": "flannel",
        "tenantry/ca": hetzner.CA,
        "tenantry/serial": "1",
        "tenantry/bootstrapped": "true",
    }
    assert mark_in(stored).labels() == stored
    with pytest.raises(MarkError, match="A newer Tenantry"):
        mark_in(stored | {marks.FORMAT: "3"})
    with pytest.raises(MarkError, match="tenantry/id is missing"):
        mark_in({key: value for key, value in stored.items() if key != "tenantry/id"})


def test_a_deleted_network_does_not_make_a_live_cluster_new(plan):
    made = plan(replace(applied(plan()), network=None))
    assert (made.is_new, made.cluster.never_bootstrapped, made.new_machines) == (False, False, {})
    assert (made.cluster.recorded_ca, made.cluster.recorded_serial) == (hetzner.CA, 1)


def test_the_quota_counts_the_type_that_is_chosen(plan, refusal):
    fields = {"web": {"cpu": 5}, "site": {"quota": {"cpu": 8}}}
    assert "(ccx33, cx23) have 10 of `cpu` together, but the quota in fleet.yaml is 8" in refusal(**fields)
    assert plan(purpose="restore", **fields).total("cpu") == 10


def test_the_quota_counts_a_pool_at_its_max_and_the_price_as_it_runs(plan, refusal):
    web = {"cpu": 5, "min": 0, "max": 2}
    assert "have 18 of `cpu`" in refusal(web=web, quota={"cpu": 12})
    assert plan(web=web).price == plan().price


@pytest.mark.parametrize(
    ("limit", "value", "peak"),
    [("servers", 2, 3), ("cores", 5, 6), ("primaryIps", 2, 3), ("loadBalancers", 1, 2)],
)
def test_a_limit_counts_what_is_yet_to_leave(plan, refusal, limit, value, peak):
    live = applied(plan(web={}))
    found = refusal(live, {}, retired=[WEB], listeners=PUBLIC, site={"projectLimits": {limit: value}})
    assert f"to {peak}, but `projectLimits.{limit}` is {value}" in found
    assert plan(live, site={"projectLimits": {limit: 0}}).cluster.leaving


def test_a_config_too_large_for_user_data_is_refused_unless_it_compresses(plan, refusal):
    def patches(text):
        return [{"cluster": {"inlineManifests": [{"name": "large", "contents": text}]}}]

    chance = random.Random(1)
    noise = " ".join(chance.randbytes(4).hex() for _ in range(6000))
    assert refusal(controlPlane={"patches": patches(noise)}).startswith("user-data-too-large")
    assert plan(controlPlane={"patches": patches("a: b\n" * 12_000)}).new_machines


def test_a_protected_server_is_not_drained_in_vain(plan, refusal):
    live = with_server(applied(plan(web={})), WEB, is_protected=True)
    assert plan(live, {}).cluster.leaving == ()
    assert refusal(live).startswith("server-protected: acme-web-1")


def test_the_management_cluster_has_no_controllers(plan):
    live = applied(plan())
    with pytest.raises(FileError, match="ccm: false"):
        plan(replace(live, management_address=live.load_balancers[0].address))
    assert plan(replace(live, management_address=IPv4Address("127.0.0.1"))).tenant.has_ccm


def test_the_price_is_that_of_servers_addresses_and_load_balancers(plan):
    first = plan()
    assert str(first.price).startswith("8.88 EUR a month (+8.88 from today's 0.00), without VAT")
    assert "8.88 EUR a month (as today)" in str(plan(applied(first)).price)
    larger = plan(applied(first), {"cpu": 4, "count": 2}, listeners=PUBLIC)
    assert larger.price.as_json() == {
        "currency": "EUR",
        "monthly": "25.25",
        "today": "8.88",
        "change": "16.37",
    }
    assert "(-16.37 from today's 25.25)" in str(plan(applied(larger)).price)


def test_a_missing_price_is_named(plan):
    made = plan(replace(EMPTY, catalog=replace(CATALOG, primary_ip_prices={})))
    assert str(made.price).endswith("Hetzner lists no price for primary IPs in fsn1")
