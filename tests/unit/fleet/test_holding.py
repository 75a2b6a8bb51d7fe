"""Which part of an edit is applied outside a window, and which waits."""

import itertools

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.tenant_file import ControlPlane, Pool, TenantFile
from tenantry.fleet.schema.values import GIB
from tenantry.fleet.windows import holding, in_force
from tenantry.fleet.windows.holding import hold
from tenantry.fleet.windows.in_force import InForce
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tests.support import fleets

ENVIRONMENT = {"machine": {"env": {"A": "b"}}}
SYSCTL = {"machine": {"sysctls": {"vm.swappiness": "1"}}}
FLAG = {"cluster": {"apiServer": {"extraArgs": {"feature-gates": "New=true"}}}}
THREE = {"pools": {"web": {"count": 3}}}


@pytest.fixture
def tenant(tmp_path):
    folders = itertools.count()
    return lambda **fields: fleets.tenant(tmp_path / str(next(folders)), **fields)


def stored(tenant):
    return InForce.decode(InForce.of(tenant).encode())


def specs(tenant):
    cluster = fleets.plan(tenant).cluster
    return {each.name: NodeSpec.of(cluster, each) for each in cluster.machines}


@pytest.mark.parametrize(
    ("edit", "waiting"),
    [
        ({"talos": "1.12.7"}, "talos: from 1.12.6 to 1.12.7"),
        ({"top": {"defaults": {"kubernetes": "1.34.4"}}}, "kubernetes: from 1.34.3 to 1.34.4"),
        ({"extensions": ["siderolabs/zfs"]}, "extensions: from [] to [siderolabs/zfs]"),
        ({"proxy": {"http": "http://127.0.0.1:3128"}}, "proxy"),
        ({"patches": [ENVIRONMENT]}, "patches"),
        ({"top": {"defaults": {"patches": [ENVIRONMENT]}}}, "patches"),
        ({"controlPlane": {"cpu": 4}}, "controlPlane.cpu: from 2 to 4"),
        ({"pools": {"web": {"count": 3, "memory": "8Gi"}}}, "pools.web.memory: from 4Gi to 8Gi"),
        ({"pools": {"web": {"count": 3, "kernelArgs": ["a=b"]}}}, "pools.web.kernelArgs: from [] to [a=b]"),
        ({"pools": {"web": {"count": 3, "patches": [ENVIRONMENT]}}}, "pools.web.patches"),
        ({"retired": ["acme-web-2"]}, "retired: acme-web-2 is replaced"),
        ({"site": {"cpuType": "x86-64-v3"}}, "sites.dc1.cpuType: from the default to x86-64-v3"),
        (
            {"site": {"network": fleets.SITE["network"] | {"mtu": 1400}}},
            "sites.dc1.network.mtu: from the default to 1400",
        ),
        ({"pools": {"web": {"count": 3, "machine": "q35"}}}, "pools.web.machine: from i440fx to q35"),
        (
            {
                "site": {"dataDisks": ["local-lvm"]},
                "pools": {"web": {"count": 3, "disks": [{"name": "data", "size": "10Gi"}]}},
            },
            "pools.web.disks: from [] to [data 10Gi]",
        ),
    ],
)
def test_what_reboots_or_replaces_a_node_waits_however_often_it_is_held(tenant, edit, waiting):
    before, after = tenant(**THREE), tenant(**THREE | edit)
    assert any(each.disrupts for each in effects(specs(before), specs(after)))
    held = hold(after, stored(before))
    assert (held.waiting, specs(held.tenant)) == ((waiting,), specs(before))
    assert hold(after, InForce.decode(held.in_force.encode())).waiting == (waiting,)


def test_the_rest_of_an_edit_goes_at_once_and_new_nodes_get_the_settings_in_force(tenant):
    rest = {"dns": ["127.0.0.53"], "patches": [SYSCTL], "tags": {"owner": "a"}}
    web, added = {"count": 4, "labels": {"a": "b"}}, {"db": {"memory": "16Gi"}}
    after = tenant(talos="1.12.7", pools={"web": web | {"memory": "8Gi"}, **added}, **rest)
    held = hold(after, stored(tenant(**THREE)))
    assert specs(held.tenant) == specs(tenant(pools={"web": web, **added}, **rest))
    assert len(held.waiting) == 2


@pytest.mark.parametrize(
    "edit",
    [
        {"talos": "v1.12.6"},
        {"pools": {"web": {"count": 3, "memory": "4096Mi", "hosts": ["pve1"]}}},
        {"pools": {"web": {"count": 1}}},
        {"pools": {}},
        {"pools": {"web": {"count": 2}}, "retired": ["acme-web-1"]},
        {"patches": [FLAG]},
    ],
)
def test_nothing_waits_for_an_edit_that_reboots_and_replaces_no_node(tenant, edit):
    after = tenant(**THREE | edit)
    held = hold(after, stored(tenant(**THREE)))
    assert (held.waiting, specs(held.tenant)) == ((), specs(after))


def test_a_patch_that_may_rely_on_a_new_version_waits_with_it(tenant):
    held = hold(tenant(kubernetes="1.35.0", patches=[FLAG]), stored(tenant()))
    assert (held.waiting[1:], held.tenant.settings.patches) == (("patches",), [])
    assert hold(
        tenant(controlPlane={"cpu": 4}, patches=[FLAG]), stored(tenant())
    ).tenant.settings.patches == [FLAG]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (THREE, {"pools": {"web": {"count": 2}}, "retired": ["acme-web-1", "acme-web-2"]}),
        (THREE | {"retired": ["acme-web-1"]}, THREE),
        (THREE, {"pools": {"renamed": {"count": 3}}}),
        (THREE | {"retired": ["acme-web-1"]}, {"pools": {"renamed": {"count": 3}}}),
        (
            {"pools": {"a": {"addresses": ["127.64.1.201"]}}},
            {"pools": {"a": {"addresses": ["127.64.1.202"]}}},
        ),
        (
            {"pools": {"a": {"addresses": ["127.64.1.201"]}, "b": {"addresses": []}}},
            {"pools": {"a": {"addresses": []}, "b": {"addresses": ["127.64.1.201"]}}},
        ),
    ],
)
def test_no_node_leaves_for_another_to_take_its_place(tenant, before, after):
    first = hold(tenant(**after), stored(tenant(**before)))
    second = hold(tenant(**after), first.in_force)
    assert specs(first.tenant) == specs(second.tenant) == specs(tenant(**before))
    assert first.waiting == second.waiting != ()


def with_networks(tenant, used, granted, **networks):
    site = {"networks": networks, "tenants": {"acme": {"networks": granted}}}
    return tenant(site=site, pools={"web": {"networks": used}})


def test_an_edit_to_a_network_waits_only_if_it_is_used_and_its_rules_never_do(tenant):
    one, two = ({"cidr": f"127.{65 + n}.0.0/16", "vlanBase": 2000 + 1000 * n} for n in range(2))
    before = stored(with_networks(tenant, ["one"], "one", one=one, two=two))
    rules = {"firewall": {"egress": [{"cidr": "127.0.0.9/32"}]}}
    unused = with_networks(tenant, ["one"], ["one", "two"], one=one | rules, two=two | {"mtu": 1400})
    assert hold(unused, before).waiting == ()

    after = with_networks(tenant, ["one"], {"one": {"vlan": 7}}, one=one | rules | {"mtu": 1400})
    held = hold(after, before)
    assert held.waiting == ("sites.dc1.networks.one", "sites.dc1.tenants.acme.networks.one")
    network, grant = held.tenant.site.networks["one"], held.tenant.site.grant("acme").networks["one"]
    assert (network.mtu, grant.vlan, network.firewall) == (None, None, after.site.networks["one"].firewall)


def test_more_nodes_wait_if_they_fit_the_quota_only_with_sizes_that_wait(tenant):
    site = {"quota": {"memory": "20Gi"}}
    before = tenant(site=site, pools={"web": {"count": 2, "memory": "8Gi"}})
    held = hold(tenant(site=site, pools={"web": {"count": 4, "memory": "2Gi"}, "db": {}}), stored(before))
    assert held.tenant.total("memory") == 20 * GIB
    assert held.waiting[1:] == ("pools.db: its new nodes join", "pools.web.count: from 2 to 4")


def test_a_field_that_nobody_has_classed_waits(tenant, monkeypatch):
    for module in (holding, in_force):
        monkeypatch.setattr(module, "IMMEDIATE_FIELDS", module.IMMEDIATE_FIELDS - {"ntp"})
    held = hold(tenant(ntp=["b.example.com"]), stored(tenant(ntp=["a.example.com"])))
    assert held.tenant.settings.ntp == ["a.example.com"]


def test_each_immediate_field_exists():
    assert TenantFile.model_fields.keys() >= in_force.IMMEDIATE_FIELDS
    assert {*Pool.model_fields, *ControlPlane.model_fields} >= in_force.IMMEDIATE_POOL_FIELDS


def test_a_number_keeps_its_spelling(tmp_path):
    text = b"id: 1\nsite: dc1\npools: {web: {labels: {version: 1.10}}}\n"
    acme = load_fleet(fleets.write(tmp_path, {"acme": text})).tenant("acme")
    assert stored(acme).applied_to(acme).pools["web"].labels == {"version": "1.10"}


def test_the_stored_format_stays_readable_and_a_newer_one_is_refused(tenant):
    text = (
        '{"format": 1, "tenant": {"controlPlane": {"memory": "6Gi"}, "pools": {}}, '
        '"defaults": {"talos": "1.12.5"}, "site": {}}'
    )
    acme = InForce.decode(text).applied_to(tenant())
    assert (str(acme.settings.talos), acme.pools["cp"].memory) == ("1.12.5", 6 * GIB)
    with pytest.raises(TenantryError, match="newer Tenantry"):
        InForce.decode('{"format": 2}')


def test_a_secret_is_stored_as_its_reference(tenant, monkeypatch):
    monkeypatch.setenv("TOKEN", "planted-0123456789")
    grant = {"secrets": {"token": {"env": "TOKEN", "tenants": "all"}}}
    text = InForce.of(tenant(top=grant, patches=[{"machine": {"env": {"A": {"$secret": "token"}}}}])).encode()
    assert '{"$secret": "token"}' in text
    assert "planted" not in text


def test_a_disk_that_waits_to_grow_is_named_with_both_sizes(tenant):
    def with_disk(size):
        disk = {"name": "data", "size": size, "storage": "local-lvm"}
        return tenant(site={"dataDisks": ["local-lvm"]}, pools={"web": {"disks": [disk]}})

    assert hold(with_disk("30Gi"), stored(with_disk("20Gi"))).waiting == (
        "pools.web.disks: from [data 20Gi on local-lvm] to [data 30Gi on local-lvm]",
    )
