"""Plans of an OpenStack tenant, from snapshots that are written by hand."""

import re
from dataclasses import replace

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.health.readiness import Workload
from tenantry.sites.cloud.plan.marks import MarkError
from tenantry.sites.openstack import state
from tenantry.sites.openstack.diagnose import network_drift, setup
from tenantry.sites.openstack.diagnose.controller_logs import diagnose_log
from tenantry.sites.openstack.plan import collections, firewall, quotas
from tenantry.sites.openstack.plan.record import Record
from tenantry.sites.openstack.plan.snapshot import Contents, Item
from tenantry.sites.openstack.state_repairs import repairs_for
from tenantry.sites.plans import PlanContext
from tenantry.sites.state import StoredResource
from tests.support.openstack_fleets import SERVICES, marked, plan, port, record_of, server

WITHOUT_OCTAVIA = SERVICES[:-1]
LISTENER = {"pools": {"web": {}}, "listeners": {"www": {"ports": [{"port": 443, "pools": ["web"]}]}}}


def test_without_octavia_the_endpoint_is_a_vip_and_stays_one(tmp_path):
    first = plan(tmp_path, services=WITHOUT_OCTAVIA)
    assert first.cluster.private_vip and first.floating_ips == ["acme-api", "acme-cp-1"]
    assert plan(tmp_path, [record_of(first)]).load_balancers == ()
    with pytest.raises(RefusalError, match="octavia cannot change from false to true"):
        plan(tmp_path, [record_of(first)], site={"octavia": True})
    with pytest.raises(FileError, match=r"listeners\.www.*its endpoint is a VIP"):
        plan(tmp_path, [record_of(first)], **LISTENER)


def test_a_catalog_that_has_lost_octavia_does_not_move_the_endpoint(tmp_path):
    with pytest.raises(RefusalError, match="the catalog has no Octavia"):
        plan(tmp_path, [record_of(plan(tmp_path))], services=WITHOUT_OCTAVIA)


def test_the_longest_record_fits_in_a_description_and_reads_back(tmp_path):
    planned = plan(
        tmp_path, podSubnet="172.128.128.0/17", serviceSubnet="192.168.128.0/17", rotation="x" * 60
    )
    longest = {"tenant": "t" * 22, "site": "s" * 22, "id": 99999, "ca": "a" * 32, "current_ca": "b" * 32}
    record = replace(
        planned.record, mark=replace(planned.record.mark, serial=10**9, **longest), generation=10**4
    )
    assert len(str(record)) <= 255

    def read(text):
        return Record.of(Item(collections.SECURITY_GROUPS, {"id": "1", "description": text}))

    assert read(str(record)) == record
    with pytest.raises(MarkError, match="A newer Tenantry"):
        read(str(record).replace("tenantry/1", "tenantry/3"))
    with pytest.raises(MarkError, match="changed by hand"):
        read(str(record)[:-20])


def test_a_rotation_names_new_credentials_once(tmp_path):
    before = record_of(plan(tmp_path))
    assert plan(tmp_path, [before], context=PlanContext(rotates=True)).record.generation == 1
    assert plan(tmp_path, [before], site={"roles": ["other"]}).record.generation == 1
    after = record_of(plan(tmp_path, [before], rotation="2027"))
    assert plan(tmp_path, [after], rotation="2027").credentials == {"provisioner": "acme-provisioner-1"}


def test_a_node_keeps_its_address_without_its_server_or_without_its_port(tmp_path):
    items = [port("acme-web-2", "10.0.1.1"), server("acme-cp-1", address="10.0.1.2")]
    machines = plan(tmp_path, items, pools={"web": {"count": 2}}).cluster.machines
    assert [str(each.private_address) for each in machines] == ["10.0.1.2", "10.0.1.3", "10.0.1.1"]


def test_a_flavor_without_a_disk_gets_a_boot_volume_which_cannot_grow(tmp_path):
    (new,) = plan(tmp_path, controlPlane={"cpu": 4, "disk": "30Gi"}).servers
    assert (new.flavor_id, new.boot_volume) == ("diskless", 30)
    (new,) = plan(tmp_path, services=SERVICES[:3], controlPlane={"cpu": 4}).servers
    assert (new.flavor_id, new.boot_volume) == ("large", 0)
    with pytest.raises(RefusalError, match="cannot grow its boot volume of 30Gi"):
        plan(tmp_path, [server("acme-cp-1", "diskless", boot_volume="30")], controlPlane={"disk": "60Gi"})


def test_a_pool_that_no_flavor_holds_is_told_the_largest(tmp_path):
    with pytest.raises(RefusalError, match=r"with 64 CPUs.*its largest is large"):
        plan(tmp_path, controlPlane={"cpu": 64})


def test_an_upgrade_fetches_an_image_only_for_a_new_server(tmp_path):
    items = [server("acme-cp-1", image="old"), marked(collections.IMAGES, "old")]
    assert plan(tmp_path, items).images == {"old": ""}
    _, url = plan(tmp_path, items, pools={"web": {}}).images.values()
    assert url.endswith("/v1.12.6/openstack-amd64.qcow2")


def test_quotas_have_room_to_replace_every_node_and_to_shrink(tmp_path):
    live = [server(f"acme-old-{number}", "large") for number in (1, 2)]
    planned = plan(tmp_path, live, pools={"web": {"count": 1}})
    assert quotas.quotas_of(planned)["compute"]["cores"] == 2 * 4
    assert quotas.peak_of(planned)["compute"]["cores"] == 4 + 16


def test_the_firewall_lets_nodes_reach_their_api_and_guards_a_listener(tmp_path):
    rules = {"ingress": [{"cidr": "127.8.0.0/24", "ports": "400-500"}], "egress": []}
    planned = plan(tmp_path, site={"adminNetworks": ["127.7.0.0/24"]}, firewall=rules, **LISTENER)
    texts = firewall.rules_of(planned.tenant, "octavia", "127.6.0.1", ["127.6.0.2"])
    assert {"tcp 6443 to 127.6.0.1/32", "tcp 50000 from 127.7.0.0/24", "any to 10.0.0.0/16"} <= {*texts}
    to_api = {each.split()[-1] for each in texts if "6443 from" in each}
    assert to_api == {"127.7.0.0/24", "10.0.0.0/16", "127.6.0.2/32"}
    assert "any to 0.0.0.0/0" not in texts and [str(firewall.Rule.parse(each)) for each in texts] == texts
    sources = {
        each.port: each.sources for balancer in planned.load_balancers for each in balancer.forwardings
    }
    assert sources == {
        6443: ("10.0.0.0/16", "127.7.0.0/24"),
        50000: ("127.7.0.0/24",),
        443: ("127.8.0.0/24",),
    }


def test_narrowed_admin_networks_are_warned_of_once_or_where_they_cannot_guard_the_api(tmp_path):
    options = {
        "site": {"adminNetworks": ["127.7.0.0/24"]},
        "fleet": {"management": {"kubeconfig": {"env": "K"}}},
    }
    first = plan(tmp_path, **options)
    assert [each.code for each in first.warnings] == ["firewall-narrowed"]
    rows = [
        {"protocol": None, "port_range_min": None, "port_range_max": None, **firewall.Rule.parse(each).body}
        for each in firewall.rules_of(first.tenant, "octavia")
    ]
    group = marked(collections.SECURITY_GROUPS, "acme-nodes", security_group_rules=rows)
    assert plan(tmp_path, [group], **options).warnings == ()
    (found,) = plan(tmp_path, services=WITHOUT_OCTAVIA, **options).warnings
    assert re.search(r"fleet.yaml:\d+.*adminNetworks.*does not guard port 6443", str(found))


@pytest.mark.parametrize(("provider", "guarded"), [("amphora", {6443: True, 50000: False}), ("ovn", {})])
def test_only_a_load_balancer_that_proxies_is_told_who_may_connect(tmp_path, provider, guarded):
    """The provider ovn refuses a listener that has `allowed_cidrs`."""
    planned = plan(tmp_path, site={"adminNetworks": ["127.7.0.0/24"], "loadBalancerProvider": provider})
    (api,) = planned.load_balancers
    assert {
        each.port: each.admits_router for each in api.forwardings if each.sources or each.admits_router
    } == guarded
    assert {"tcp 6443 from 127.7.0.0/24", "tcp 50000 from 127.7.0.0/24"} <= {
        *firewall.rules_of(planned.tenant, "octavia")
    }


def test_a_node_that_does_not_answer_names_admin_networks_only_if_they_are_narrowed(tmp_path):
    failure = "acme-cp-1 does not answer on 10.0.1.1 via 127.6.0.1:50000: EOF"
    (remedy,) = setup.remedies(plan(tmp_path, site={"adminNetworks": ["127.7.0.0/24"]}).tenant, failure)
    assert "`adminNetworks` (127.7.0.0/24)" in remedy
    assert setup.remedies(plan(tmp_path).tenant, failure) == []


def test_a_router_whose_address_the_api_shuts_out_is_drift(tmp_path):
    tenant = plan(tmp_path, site={"adminNetworks": ["127.7.0.0/24"]}).tenant
    gateway = {"external_fixed_ips": [{"ip_address": "::1"}, {"ip_address": "127.6.0.2"}]}
    items = (
        marked(collections.ROUTERS, "acme", external_gateway_info=gateway),
        marked(collections.LISTENERS, "acme-api-tcp-6443", allowed_cidrs=["127.7.0.0/24", "10.0.0.0/16"]),
        marked(collections.LISTENERS, "acme-api-tcp-50000", allowed_cidrs=None),
    )
    assert [each for each in network_drift.find(tenant, Contents("acme", items)) if "listener" in each] == [
        "listener acme-api-tcp-6443 shuts out 127.6.0.2/32",
        "listener acme-api-tcp-50000 lets in more than 127.7.0.0/24",
    ]


def test_of_two_objects_with_one_mark_the_one_in_use_counts():
    idle, used = (marked(collections.NETWORKS, "acme") for _ in range(2))
    contents = Contents("acme", (idle, used, marked(collections.SUBNETS, "acme", network_id=used.id)))
    assert (contents.is_twin(idle), contents.is_twin(used)) == (True, False)


def test_an_object_that_has_lost_its_mark_gets_no_twin(tmp_path):
    with pytest.raises(RefusalError, match="network set --description 'tenantry/1 acme acme' 7"):
        plan(tmp_path, [Item(collections.NETWORKS, {"id": "7", "name": "acme"})])


def test_the_plugins_resources_are_imported_again_if_its_login_is_gone(tmp_path):
    credential, network = (
        marked(collections.CREDENTIALS, "acme-provisioner-0"),
        marked(collections.NETWORKS, "acme"),
    )
    stored = [
        StoredResource("provider", state.PROVIDER, True, inputs={"applicationCredentialId": credential.id}),
        StoredResource("login", state.CREDENTIAL, True, outputs={"credential_id": credential.id}),
        StoredResource("network", "openstack:networking/network:Network", True, network.id),
    ]
    items = [record_of(plan(tmp_path)), network]
    whole, revoked = (repairs_for(plan(tmp_path, each), stored) for each in ([*items, credential], items))
    assert (whole.forget, whole.refresh, revoked.forget, revoked.refresh) == ([], [], ["network"], ["login"])


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (
            'Post "https://keystone.test/v3/auth/tokens": dial tcp: lookup keystone.test: i/o timeout',
            "name-not-resolved",
        ),
        ("Failed to GetOpenStackProvider: Authentication failed", "login-refused"),
        ('Get "https://127.0.0.9:6443/api/v1/nodes": connection refused', "controller-log"),
    ],
)
def test_a_controllers_log_is_judged_by_its_requests_to_the_cloud(tmp_path, line, code):
    controller = Workload("management", "Deployment", "tenantry-acme", "csi-controller")
    assert diagnose_log(plan(tmp_path).tenant, controller, [line, "starting"]).code == code
