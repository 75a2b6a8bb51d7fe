"""What holds for every kind of site. A new kind adds a fixture here that is named KIND_site."""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
import yaml

from tenantry.fleet.errors import FileError, TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.loading.tenant_prerequisites import prerequisites_of
from tenantry.fleet.plan.cluster import UNALLOCATED
from tenantry.fleet.plan.machine_config import patches, value_at
from tenantry.sites import kind_names, kind_of
from tenantry.sites.credentials import are_per_tenant
from tenantry.sites.plans import PlanContext
from tests.support import cloudstack_tenant, fleets, openstack_sandbox
from tests.support.hetzner_projects import make_live
from tests.support.kubevirt_tenant import KubeVirtTenant, use_kubeconfigs
from tests.support.openstack_site import OpenStackSite


@dataclass(frozen=True)
class SiteUnderTest:
    """Is site dc1 of a fleet, with acme and globex live on it, and a file for newcomer, which is not."""

    fleet: Path
    # Fails the test if the site is written to inside it.
    no_writes: Callable[[], AbstractContextManager] = nullcontext
    # Makes every request fail inside it. None for a site without an API.
    outage: Callable[[], AbstractContextManager] | None = None
    # An address that a static machine of newcomer may have, and the site's fields that grant it.
    # None for a kind that takes no such machine.
    static_address: str | None = None
    static_grant: Mapping[str, object] = field(default_factory=dict)

    def edited(self, folder, name, **fields):
        """Returns the site with a copy of the fleet, in which a tenant has these fields and may be hosted."""
        shutil.copytree(self.fleet, copy := folder / "edited")
        fleet, file = (
            yaml.safe_load((copy / each).read_text()) for each in ("fleet.yaml", f"tenants/{name}.yaml")
        )
        fleet["management"] = {
            "kubeconfig": {"env": "MANAGEMENT_KUBECONFIG"},
            "hosting": fleets.HOSTING,
            **fleet.get("management", {}),
        }
        fleet["sites"]["dc1"] |= self.static_grant
        (copy / "fleet.yaml").write_text(yaml.safe_dump(fleet))
        (copy / f"tenants/{name}.yaml").write_text(yaml.safe_dump(file | fields))
        return replace(self, fleet=copy)

    def tenant(self, name):
        return load_fleet(self.fleet).tenant(name)

    def plan(self, name, *others):
        tenant = self.tenant(name)
        kind = kind_of(tenant.site)
        return kind.plan(tenant, kind.observe(tenant, to_write=True), PlanContext(others))


@pytest.fixture
def proxmox_site(live):
    live.read_without_http()
    live.write_tenant("newcomer", id=3)
    return SiteUnderTest(
        live.fleet, live.no_writes, lambda: live.fault(request=".", status=503), live.address(3, 200)
    )


@pytest.fixture
def cloudstack_site(cloudstack):
    cloudstack_tenant.make_live(cloudstack, "acme", id=1, pools={"general": {"count": 1}})
    cloudstack_tenant.make_live(cloudstack, "globex", id=2)
    cloudstack.write_tenant("newcomer", id=3)
    return SiteUnderTest(
        cloudstack.fleet, cloudstack.no_writes, lambda: cloudstack.fault(request=".", status=401)
    )


@pytest.fixture
def hetzner_site(hetzner):
    make_live(hetzner, "acme", id=1, pools={"general": {"count": 1}})
    make_live(hetzner, "globex", id=2)
    hetzner.write_tenant("newcomer", id=3)
    address = hetzner.address(3, 200)
    grant = {"discovery": "http://127.0.0.1:2", "tenants": {"newcomer": {"static": [f"{address}/32"]}}}
    return SiteUnderTest(
        hetzner.fleet, hetzner.no_writes, lambda: hetzner.fault(request=".", status=403), address, grant
    )


@pytest.fixture(scope="module")
def openstack_site(openstack_services, tmp_path_factory):
    """The real services are slow, and no test here writes to them, so all share one site."""
    with openstack_sandbox.lent(openstack_services) as cloud:
        with pytest.MonkeyPatch.context() as patch:
            site = OpenStackSite(cloud, tmp_path_factory.mktemp("openstack-fleet"), patch)
            site.make_live("acme", id=1, pools={"general": {"count": 1}})
            site.make_live("globex", id=2)
        site.write_tenant("newcomer", id=3)
        yield SiteUnderTest(site.fleet, site.no_writes, lambda: site.fault(request=".", status=403))


@pytest.fixture(scope="module")
def live_kubevirt(shared_kubevirt, tmp_path_factory):
    """No test here writes to the host cluster, so all share its tenants."""
    with shared_kubevirt.lent(keep_in=tmp_path_factory.mktemp("kubevirt-sandbox")) as site:
        with pytest.MonkeyPatch.context() as patch:
            for number, name in enumerate(["acme", "globex"], 1):
                KubeVirtTenant(site, patch, name, number).make_live()
        site.write_tenant("newcomer", id=3, pools={"general": {"count": 1}})
        yield site


@pytest.fixture
def kubevirt_site(live_kubevirt, monkeypatch):
    site = live_kubevirt
    use_kubeconfigs(site, monkeypatch)
    return SiteUnderTest(site.fleet, site.no_writes, lambda: site.fault(request=".", status=403))


@pytest.fixture
def static_site(tmp_path):
    (tmp_path / "fleet/tenants").mkdir(parents=True)
    allotments = {}
    for number, name in enumerate(["acme", "globex", "newcomer"], 1):
        network = f"127.1.{number}"
        allotments[name] = {
            "subnet": f"{network}.0/24",
            "machines": f"{network}.10-{network}.99",
            "vip": f"{network}.2",
            "link": "enp1s0",
        }
        file = {"id": number, "site": "dc1", "controlPlane": {"addresses": [f"{network}.10"]}}
        (tmp_path / f"fleet/tenants/{name}.yaml").write_text(yaml.safe_dump(file))
    fleet = {"apiVersion": "tenantry/v1", "sites": {"dc1": {"kind": "static", "tenants": allotments}}}
    (tmp_path / "fleet/fleet.yaml").write_text(yaml.safe_dump(fleet))
    return SiteUnderTest(tmp_path / "fleet", static_address="127.1.3.11")


# Their simulators are real programs.
MARKS = {"kubevirt": [pytest.mark.engine], "openstack": [pytest.mark.engine]}


@pytest.fixture(params=[pytest.param(each, marks=MARKS.get(each, ())) for each in kind_names()])
def site(request):
    return request.getfixturevalue(f"{request.param}_site")


@pytest.fixture
def acme(site):
    return site.tenant("acme")


@pytest.fixture
def kind(acme):
    return kind_of(acme.site)


def addresses(plan):
    """A hosted endpoint is not the site's, and only then has a machine behind NAT an address of its own."""
    cluster = plan.cluster
    if cluster.tenant.is_hosted:
        return [each.address for each in cluster.machines]
    return [cluster.api_address, *(each.address for each in cluster.machines if not each.is_behind_nat)]


def test_a_plan_writes_nothing_and_follows_from_the_snapshot_alone(site, acme, kind):
    with site.no_writes():
        snapshot = kind.observe(acme, to_write=True)
    with (site.outage or nullcontext)():
        first, second = (kind.plan(acme, snapshot, PlanContext()) for _ in range(2))
    assert first == second
    assert (first.is_new, first.new_machines) == (False, {})


def test_no_two_machines_or_endpoints_share_an_address(site):
    acme = site.plan("acme")
    live, new = [acme, site.plan("globex", acme)], site.plan("newcomer", acme)
    taken = [address for plan in live for address in addresses(plan)]
    if new.cluster.site_gives_addresses:
        assert set(addresses(new)) == {UNALLOCATED}
    else:
        taken += addresses(new)
    assert UNALLOCATED not in taken
    assert len(taken) == len(set(taken)) >= (2 if acme.cluster.machines[0].is_behind_nat else 4)


@pytest.mark.parametrize("name", ["acme", "newcomer"])
def test_each_node_has_its_own_address_in_the_tenants_subnet_from_the_first_plan(site, name):
    cluster = site.plan(name).cluster
    inner = [each.inner_address for each in cluster.machines if not each.has_changing_address]
    assert all(each.route.node == each.name for each in cluster.machines if each.has_changing_address)
    # An endpoint that the site does not give is a VIP, which the nodes hold on that subnet.
    inner += [] if cluster.site_gives_addresses else [cluster.api_address]
    assert len(inner) == len(set(inner))
    assert all(address in cluster.subnet for address in inner)


def test_the_same_tenant_twice_would_clash_but_neighbours_do_not(site, acme, kind):
    def overlap(one, other):
        return any(
            ours.space == theirs.space and ours.first <= theirs.last and theirs.first <= ours.last
            for ours in kind.claims(one)
            for theirs in kind.claims(other)
            if ours.group is None or ours.group != theirs.group
        )

    assert overlap(acme, acme)
    assert not overlap(acme, site.tenant("globex"))


def test_the_record_and_the_inventory_agree_on_who_is_live(site, acme, kind):
    tenants = [site.tenant(name) for name in ("acme", "globex", "newcomer")]
    with site.no_writes():
        reads = [(tenant, kind.tenant_inventory(tenant)) for tenant in tenants]
        recorded = {tenant.name for tenant in tenants if kind.record(tenant, to_write=False)}
        in_bulk = kind.inventory(acme.site)
    assert recorded == ({"acme", "globex"} if reads[0][1].knows_its_tenants else set())
    assert in_bulk.tenants.keys() == (recorded if in_bulk.knows_its_tenants else set())
    for tenant, inventory in reads:
        assert inventory.tenants.keys() <= recorded
        assert (tenant.name in inventory.tenants) == (tenant.name in recorded)
        assert tenant.name not in recorded or inventory.drift(tenant) == []


def test_reports_write_nothing_and_cover_every_tenant(site, acme, kind):
    tenants = [acme, site.tenant("newcomer")]
    with site.no_writes():
        diagnosis, audit = kind.diagnose(acme.site, tenants), kind.audit(acme.site, tenants)
    for report in (diagnosis, audit):
        assert report.tenants.keys() == {"acme", "newcomer"}
        found = [*report.findings, *(each for tenant in report.tenants.values() for each in tenant.findings)]
        assert [each for each in found if each.severity == "failed"] == []
    assert all(each.findings for each in audit.tenants.values())


def test_an_outage_is_never_taken_for_absence_or_for_health(site, acme, kind):
    if site.outage is None:
        assert not kind.tenant_inventory(acme).knows_its_tenants
        assert not site.plan("newcomer").is_new
        return
    with site.outage(), site.no_writes():
        for read in (kind.observe, kind.record):
            with pytest.raises(TenantryError):
                read(acme, to_write=True)
        with pytest.raises(TenantryError):
            kind.tenant_inventory(acme)
        for report in (kind.diagnose(acme.site, [acme]), kind.audit(acme.site, [acme])):
            assert "failed" in [each.severity for each in report.findings]
            assert "ok" not in [each.severity for each in report.tenants["acme"].findings]


def test_an_empty_state_makes_no_clean_up_delete_a_live_tenants_things(site, acme, kind):
    plan, said = site.plan("acme"), []
    with site.no_writes():
        kind.wait_for_tasks(acme, said.append)
        assert kind.leftovers(acme, plan) == kind.leftovers(acme, None) == []
    assert said == []


def test_a_neighbours_machine_is_never_touched(site, acme, kind):
    (theirs,) = site.plan("globex").cluster.machines
    machines = kind.machines(acme)
    with pytest.raises(TenantryError):
        machines.handle_of(theirs.name)
    for operation in (machines.stop, machines.start):
        with site.no_writes(), pytest.raises(TenantryError):
            operation(theirs.handle)
    # A tenant's own credential cannot even see it, and to delete what is not there succeeds.
    with site.no_writes(), nullcontext() if are_per_tenant(acme.site) else pytest.raises(TenantryError):
        machines.delete(theirs.handle, print)


def test_its_own_resources_are_among_the_types_that_it_declares(kind):
    assert {each.type_token for each in kind.provider_resources()} <= kind.resource_types.keys()


def test_the_operator_is_told_what_to_provide(acme, kind):
    assert kind.setup_script(acme.site).startswith("#")
    assert kind.prerequisites(acme)


def workers(site):
    """Returns a pool of each sort that the site takes."""
    makes_machines = bool(site.tenant("acme").virtual_pools)
    return {
        **({"made": {}} if makes_machines else {}),
        **({"metal": {"addresses": [site.static_address]}} if site.static_address else {}),
    }


@pytest.mark.parametrize("hosting", [{}, {"controlPlane": {"hosted": True}}], ids=["default", "hosted"])
@pytest.mark.parametrize("controllers", [{"csi": False}, {"ccm": False}], ids=["ccm", "no ccm"])
def test_a_kubelet_waits_for_a_cloud_controller_exactly_when_one_will_clear_its_taint(
    site, kind, tmp_path, hosting, controllers
):
    cluster = (
        site.edited(tmp_path, "newcomer", pools=workers(site), **hosting, **controllers)
        .plan("newcomer")
        .cluster
    )
    runs_a_ccm = bool(kind.controllers(cluster.tenant).workloads)

    assert runs_a_ccm == (cluster.tenant.site.has_controllers and "ccm" not in controllers)
    assert {each.pool for each in cluster.machines} >= workers(site).keys()
    for machine in cluster.machines:
        documents = [*map(json.loads, patches(cluster, machine))]
        # From this, Talos gives the kubelet `--cloud-provider=external`.
        is_external = any(value_at(each, "cluster.externalCloudProvider.enabled") for each in documents)
        # No CCM knows a static machine. The gate waits for the taint to go where `under_ccm` says so.
        assert (
            is_external
            == machine.under_ccm
            == (runs_a_ccm and machine.pool not in cluster.tenant.static_pools)
        )


def test_a_kind_takes_static_machines_only_if_these_tests_give_it_one(site, tmp_path):
    edited = site.edited(
        tmp_path, "newcomer", csi=False, pools={"metal": {"addresses": [site.static_address or "127.1.3.11"]}}
    )

    with nullcontext() if site.static_address else pytest.raises(FileError, match=r"pools\.metal\.addresses"):
        assert edited.tenant("newcomer").static_pools.keys() >= {"metal"}


@pytest.mark.parametrize("has_workers", [True, False])
def test_a_hosted_tenant_gets_no_control_plane_machine_and_no_endpoint_from_its_site(
    site, kind, tmp_path, has_workers
):
    pools = workers(site) if has_workers else {}
    hosted = site.edited(
        tmp_path, "newcomer", controlPlane={"hosted": True, "count": 3}, csi=False, pools=pools
    )

    with site.no_writes():
        cluster = hosted.plan("newcomer").cluster

    assert sorted(each.pool for each in cluster.machines) == sorted(pools)
    assert (cluster.api_address, cluster.private_vip, cluster.recorded_as_hosted) == (UNALLOCATED, None, None)
    assert [each.topic for each in prerequisites_of(cluster.tenant) if "8132" in each.text] == [
        "Hosted endpoint"
    ]


def test_the_sites_record_says_whether_a_live_tenant_is_hosted_whatever_its_file_says(
    site, acme, kind, tmp_path
):
    hosted = site.edited(tmp_path, "acme", controlPlane={"hosted": True})
    has_record = kind.record(acme, to_write=False) is not None

    assert hosted.plan("acme").cluster.recorded_as_hosted is (acme.is_hosted if has_record else None)
