"""What the files alone show to be wrong with a KubeVirt site or tenant."""

import pytest

from tenantry.fleet.errors import FileError
from tests.support import kubevirt_fleets as kubevirt


def problems(folder, **fields):
    with pytest.raises(FileError) as refusal:
        kubevirt.tenant(folder, **fields)
    return {each.field: each.message for each in refusal.value.findings}


def test_a_tenant_is_hosted_with_both_controllers_unless_it_says_otherwise(tmp_path):
    acme = kubevirt.tenant(tmp_path)
    assert (acme.is_hosted, acme.has_ccm, acme.has_csi, [*acme.pools]) == (True, True, True, ["general"])


def test_talos_own_ranges_are_refused_with_others_that_work(tmp_path):
    found = problems(tmp_path, defaults={})
    assert found.keys() == {"podSubnet", "serviceSubnet"}
    assert all(f"such as {kubevirt.RANGES[field]}" in message for field, message in found.items())


@pytest.mark.parametrize("field", ["podSubnet", "serviceSubnet"])
@pytest.mark.parametrize("hosts", ["10.244.0.0/16", "10.96.0.0/12", "172.20.0.0/16"])
def test_neither_range_may_overlap_any_of_the_host_clusters(tmp_path, field, hosts):
    site = {"hostCluster": kubevirt.SITE["hostCluster"] | {"networks": ["172.20.0.0/16"]}}
    inside = hosts.partition("/")[0] + "/20"
    assert (
        f"{inside} overlaps {hosts} of the host cluster"
        in problems(tmp_path, site=site, **{field: inside})[field]
    )


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"controlPlane": {"hosted": False}}, "controlPlane.hosted", "another address at each start"),
        ({"pools": {"metal": {"addresses": ["127.70.2.1"]}}}, "pools.metal.addresses", "use `count`"),
        (
            {"listeners": {"web": {"ports": [{"port": 80, "pools": ["general"]}]}}},
            "listeners",
            "LoadBalancer",
        ),
        ({"loadBalancer": True}, "loadBalancer", "MetalLB does not work"),
        ({"firewall": {"egress": []}}, "firewall", "NetworkPolicies"),
        ({"pools": {"general": {"serverType": "large"}}}, "pools.general.serverType", ""),
        ({"csi": True, "site": {"volumeClasses": []}}, "csi", "grants it no `volumeClasses`"),
    ],
)
def test_what_the_site_would_ignore_is_refused(tmp_path, fields, field, words):
    assert words in problems(tmp_path, **fields)[field]


@pytest.mark.parametrize(
    ("site", "field"),
    [
        ({"reachable": ["10.244.3.0/24"]}, "reachable"),
        (
            {"talosService": {"type": "ClusterIP", "sourceRanges": ["127.0.0.0/8"]}},
            "talosService.sourceRanges",
        ),
        ({"hostCluster": kubevirt.SITE["hostCluster"] | {"networks": ["0.0.0.0/0"]}}, "hostCluster.networks"),
        ({"serverTypes": ["large"]}, "serverTypes"),
    ],
)
def test_a_sites_setting_that_cannot_work_is_refused(tmp_path, site, field):
    (found,) = problems(tmp_path, site=site)
    assert found.startswith(f"sites.dc1.{field}")


def test_a_tenants_grant_replaces_the_sites_classes_and_the_parts_of_the_allowance_that_it_names(tmp_path):
    grant = {"volumeClasses": [], "allowance": {"loadBalancers": 0}}
    acme = kubevirt.tenant(tmp_path, {"allowance": {"volumes": 7}, "tenants": {"acme": grant}})
    allowance = acme.site.allowance_of("acme")
    assert (acme.has_csi, allowance.load_balancers, allowance.volumes) == (False, 0, 7)
    assert acme.site.offers_csi("globex")
